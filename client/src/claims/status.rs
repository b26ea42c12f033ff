//! What a key holds.

use std::time::Duration;

use http::Request;
use playpen_api::{Alloc, AllocList, IDEMPOTENCY_KEY_HEADER, IdempotencyKey, PublicKey};
use serde_json::json;

use crate::{Client, Result, client::parse, retry::Retry};

/// What the server knows of one key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The name by which it knows the caller, to whom the key is scoped.
    pub caller: String,
    /// The key's claim, which may be waiting or have ended.
    pub claim: Option<Alloc>,
}

impl KeyStatus {
    /// The claim, if its tunnels answer this key. A control plane's answers none.
    pub fn claim_for(&self, public_key: Option<PublicKey>) -> Option<&Alloc> {
        self.claim.as_ref().filter(|claim| claim.spec.wire_guard_public_key == public_key)
    }
}

impl Client {
    /// What the key holds. `None` if the server will not say, as other servers of this protocol do not.
    pub async fn look_up(&self, key: &IdempotencyKey) -> Result<Option<KeyStatus>> {
        // Quoted, any text fits in a header. JSON escapes every control character but the last.
        let quoted = json!(key).to_string().replace('\u{7f}', "\\u007f");
        let mut retry = Retry::default();
        let answer = loop {
            let head = Request::builder().header(IDEMPOTENCY_KEY_HEADER, quoted.as_bytes());
            let error = match self.exchange(head, "allocs?onlyKey=true", None, Duration::ZERO).await {
                Ok(answer) => break answer,
                Err(error) => error,
            };
            match self.pause(&mut retry, error).await {
                Err(error) if matches!(error.code(), Some(400 | 403..=405)) => return Ok(None),
                outcome => outcome?,
            }
        };
        let AllocList { caller, mut items, .. } = parse(&answer)?;
        Ok(caller.map(|caller| KeyStatus { caller, claim: items.pop() }))
    }
}
