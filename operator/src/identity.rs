//! Signs tokens that tell a service which claim it is talking to, and publishes what it needs to check them.
//!
//! They are JWTs in the shape of OpenID Connect's ID tokens, which is what cloud providers' federation expects.

use std::time::Duration;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::Uri;
use jiff::Timestamp;
use playpen_api::{IdentityRequest, IdentityToken};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::model::{Claim, after};

pub(crate) const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
pub(crate) const KEYS_PATH: &str = "/.well-known/jwks.json";

/// How far behind a service's clock may be.
const CLOCK_SKEW_SECONDS: i64 = 30;

pub(crate) struct Issuer {
    url: String,
    key: EcdsaKeyPair,
    /// The public key, as a JWK.
    public: Value,
}

/// The path of an issuer's URL, without a final slash. `None` if an issuer cannot have that URL.
pub(crate) fn path_of(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok().filter(|_| !url.contains(['?', '#', '@']))?;
    let is_plain = uri.path().chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c));
    let is_web =
        matches!(uri.scheme_str(), Some("https" | "http")) && uri.host().is_some_and(|host| !host.is_empty());
    (is_plain && is_web).then(|| uri.path().trim_end_matches('/').to_owned())
}

/// A new signing key as it is stored: PKCS #8 in base64.
pub(crate) fn generate_key() -> Result<String, &'static str> {
    let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
    key.map(|key| BASE64_STANDARD.encode(key)).map_err(|_| "the system has no randomness for a key")
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Issuer {
    pub fn new(url: &str, stored_key: &str) -> Result<Self, &'static str> {
        let read = |der: Vec<u8>| {
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &der, &SystemRandom::new()).ok()
        };
        let key = BASE64_STANDARD.decode(stored_key.trim()).ok().and_then(read);
        let key = key.ok_or("it holds no P-256 key; delete it to make a new one")?;
        // The point is one byte of format, and then its two coordinates.
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let x = encode(x);
        let y = encode(y);
        // RFC 7638 fixes this text to the byte.
        let id = encode(Sha256::digest(format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#)));
        let public =
            json!({"kty": "EC", "crv": "P-256", "x": x, "y": y, "kid": id, "use": "sig", "alg": "ES256"});
        Ok(Self { url: url.to_owned(), key, public })
    }

    pub fn path(&self) -> String {
        path_of(&self.url).unwrap_or_default()
    }

    pub fn discovery(&self) -> Value {
        json!({
            "issuer": self.url,
            "jwks_uri": format!("{}{KEYS_PATH}", self.url.trim_end_matches('/')),
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256"],
            "claims_supported": ["iss", "sub", "aud", "exp", "nbf", "iat", "jti", "claim", "claim_uid", "owner", "pool"],
        })
    }

    pub fn keys(&self) -> Value {
        json!({"keys": [self.public]})
    }

    /// `None` if the system has no randomness.
    pub fn sign(&self, claim: &Claim, request: &IdentityRequest, now: Timestamp) -> Option<IdentityToken> {
        let seconds = request.ttl_seconds.unwrap_or(IdentityRequest::DEFAULT_SECONDS);
        let end = after(now, Duration::from_secs(seconds.into()))
            .min(claim.status.expires_at.unwrap_or(Timestamp::MAX));
        let pool = &claim.spec.pool;
        let owner = &claim.spec.caller;
        let header = json!({"alg": "ES256", "typ": "JWT", "kid": self.public["kid"]});
        let payload = json!({
            "iss": self.url,
            // Trust policies match this, some only exactly, so it has nothing that differs from claim to claim.
            "sub": format!("pool:{pool}:owner:{owner}"),
            "aud": request.audience,
            "exp": end.as_second(),
            "nbf": now.as_second() - CLOCK_SKEW_SECONDS,
            "iat": now.as_second(),
            "jti": uuid::Uuid::new_v4().to_string(),
            "claim": claim.meta.name,
            "claim_uid": claim.meta.uid,
            "owner": owner,
            "pool": pool,
        });
        let signed = format!("{}.{}", encode(header.to_string()), encode(payload.to_string()));
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).ok()?;
        let token = format!("{signed}.{}", encode(signature));
        Some(IdentityToken::new(token.into(), Timestamp::from_second(end.as_second()).unwrap_or(end)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_is_a_web_address_with_at_most_a_plain_path() {
        let paths = ["https://a.example", "https://a.example/", "http://[::1]:8080/ci/playpen/"].map(path_of);
        assert_eq!(paths.map(Option::unwrap), ["", "", "/ci/playpen"]);
        for url in [
            "",
            "a.example",
            "ftp://a",
            "https://a?b",
            "https://a#b",
            "https://u@a",
            "https://a/{b}",
            "https://a/:b",
        ] {
            assert_eq!(path_of(url), None, "{url}");
        }
    }
}
