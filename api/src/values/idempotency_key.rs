//! The caller's name for a claim.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::Invalid;

/// Makes alloc safe to repeat: one key, from one caller, names at most one claim.
///
/// Only its hash is stored or logged, so `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct IdempotencyKey(String);

impl<'de> serde::Deserialize<'de> for IdempotencyKey {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl IdempotencyKey {
    /// The longest key, in bytes.
    pub const MAX_BYTES: usize = 256;

    /// A key that nobody else has.
    pub fn random() -> Self {
        Self(hex::encode(rand::random::<[u8; 16]>()))
    }

    /// The key itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The key of the control plane that goes with this key's machines: `KEY/control-plane`.
    pub fn for_control_plane(&self) -> Result<Self, Invalid> {
        let key = format!("{}/control-plane", self.0).parse();
        key.map_err(|error: Invalid| error.at("the key with /control-plane added"))
    }

    /// The SHA-256, in hex, of this key within `scope`. Scoped to a caller, it names the claim.
    pub fn digest(&self, scope: &str) -> String {
        // The length keeps ("ab", "c") apart from ("a", "bc").
        let length = (scope.len() as u64).to_be_bytes();
        hex::encode(Sha256::new().chain_update(length).chain_update(scope).chain_update(&self.0).finalize())
    }

    /// Reads the `Idempotency-Key` header, bare or quoted. A blank one counts as absent.
    pub fn from_header(value: &[u8]) -> Result<Option<Self>, Invalid> {
        let text = str::from_utf8(value).map_err(|_| Invalid::new("is not UTF-8"))?.trim();
        let unquoted = match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            // A structured header's escapes, \" and \\, are a subset of JSON's.
            Some(inner) => serde_json::from_str(text).unwrap_or_else(|_| inner.to_owned()),
            None => text.to_owned(),
        };
        if unquoted.trim().is_empty() { Ok(None) } else { unquoted.parse().map(Some) }
    }
}

impl FromStr for IdempotencyKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let key = text.trim();
        match key.len() {
            0 => Err(Invalid::new("is empty; use any text that is unique to the job")),
            1..=Self::MAX_BYTES => Ok(Self(key.to_owned())),
            length => Err(Invalid::new(format!("is {length} bytes long; the limit is {}", Self::MAX_BYTES))),
        }
    }
}

impl fmt::Debug for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IdempotencyKey(…)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> IdempotencyKey {
        text.parse().unwrap()
    }

    #[test]
    fn the_digest_never_changes_because_stored_claims_are_named_by_it() {
        assert_eq!(
            key("job-1").digest("alice"),
            "9c521e28178ad4d62f98cab0d86b741f144de23904ac13df113d639a623c065e"
        );
    }

    #[test]
    fn caller_and_key_cannot_run_into_each_other() {
        assert_ne!(key("c").digest("ab"), key("bc").digest("a"));
    }

    #[test]
    fn the_limit_counts_bytes_after_trimming() {
        assert!(format!(" {} ", "k".repeat(256)).parse::<IdempotencyKey>().is_ok());
        assert!("é".repeat(129).parse::<IdempotencyKey>().unwrap_err().to_string().contains("258 bytes"));
    }

    #[test]
    fn a_header_may_be_quoted_or_blank() {
        let read = |value: &str| IdempotencyKey::from_header(value.as_bytes()).unwrap();
        assert_eq!(read(r#" "a b" "#), Some(key("a b")));
        assert_eq!(read(r#""a\"b""#), Some(key("a\"b")));
        assert_eq!(read(r#""c:\jobs""#), Some(key(r"c:\jobs")));
        assert_eq!(read("\""), Some(key("\"")));
        assert_eq!(read("\"\""), None);
        assert_eq!(read(" "), None);
    }
}
