//! The two halves of `POST /identities`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    IdempotencyKey, Invalid, Secret,
    messages::body::Body,
    messages::request::{KEY_FIELD, UID_FIELD, idempotency_key},
};

/// Asks for a signed token that names a claim, its owner and its pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IdentityRequest {
    /// The key of a claim that is Bound.
    pub idempotency_key: IdempotencyKey,
    /// Whom the token is for. A service accepts only tokens that name it.
    pub audience: String,
    /// How long the token lasts: at most an hour, and never longer than the claim. Defaults to 5 minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u32>,
    /// If given, a claim of the key that has another UID counts as none.
    #[serde(rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
}

impl IdentityRequest {
    /// The default of `ttl_seconds`.
    pub const DEFAULT_SECONDS: u32 = 5 * 60;

    /// A token cannot be taken back, so this bounds how long one outlives a release.
    const MAX_SECONDS: u32 = 60 * 60;

    const MAX_AUDIENCE_BYTES: usize = 512;

    /// Asks for a token of the default lifetime.
    pub fn new(idempotency_key: IdempotencyKey, audience: String) -> Self {
        Self { idempotency_key, audience, ttl_seconds: None, claim_uid: None }
    }

    /// Reads a request from its `Idempotency-Key` header, if any, and its body.
    pub fn parse(key_header: Option<&[u8]>, body: &[u8]) -> Result<Self, Invalid> {
        let body = Body::parse(body, &[KEY_FIELD, "audience", "ttlSeconds", UID_FIELD])?;
        let request = Self {
            idempotency_key: idempotency_key(key_header, &body)?,
            audience: body.required("audience", "name the service that is to accept the token")?,
            ttl_seconds: body.number("ttlSeconds", 1, Some(Self::MAX_SECONDS))?,
            claim_uid: body.text(UID_FIELD)?,
        };
        request.validate().map(|()| request)
    }

    /// Checks the audience and the lifetime.
    pub fn validate(&self) -> Result<(), Invalid> {
        let audience = &self.audience;
        let longest = Self::MAX_AUDIENCE_BYTES;
        let is_line = (1..=longest).contains(&audience.len()) && !audience.contains(char::is_control);
        Invalid::unless(is_line, "audience", &format!("must be one line of at most {longest} bytes"))?;
        let is_short = self.ttl_seconds.is_none_or(|seconds| (1..=Self::MAX_SECONDS).contains(&seconds));
        Invalid::unless(is_short, "ttlSeconds", &format!("must be from 1 to {}", Self::MAX_SECONDS))
    }
}

/// A signed token.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IdentityToken {
    /// The JWT.
    pub token: Secret,
    /// When it stops being valid.
    pub expires_at: Timestamp,
}

impl IdentityToken {
    /// An answer from its parts.
    pub fn new(token: Secret, expires_at: Timestamp) -> Self {
        Self { token, expires_at }
    }
}
