//! What only an administrator asks for: the end of anybody's claim, and tokens for CI.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, Secret, messages::body::Body, names};

/// Ends anybody's claim. Its holder then gets a 410 that gives the reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RevokeRequest {
    /// The claim's name.
    pub claim: String,
    /// If given, a claim of that name that has another UID counts as none.
    #[serde(rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
    /// What its holder is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl RevokeRequest {
    const MAX_REASON_BYTES: usize = 400;

    /// A request from its parts.
    pub fn new(claim: String, claim_uid: Option<String>, reason: Option<String>) -> Self {
        Self { claim, claim_uid, reason }
    }

    /// Reads a request from its body.
    pub fn parse(body: &[u8]) -> Result<Self, Invalid> {
        let body = Body::parse(body, &["claim", "claimUID", "reason"])?;
        let hint = "use a name from GET allocs?all=true";
        let claim = body.required("claim", hint)?.to_ascii_lowercase();
        let is_digest = claim.len() == 64 && claim.bytes().all(|byte| byte.is_ascii_hexdigit());
        Invalid::unless(is_digest, "claim", &format!("is not a claim's whole name; {hint}"))?;
        let reason = body.text::<String>("reason")?;
        let longest = Self::MAX_REASON_BYTES;
        let is_line =
            reason.as_ref().is_none_or(|text| text.len() <= longest && !text.contains(char::is_control));
        Invalid::unless(is_line, "reason", &format!("must be one line of at most {longest} bytes"))?;
        Ok(Self { claim, claim_uid: body.text("claimUID")?, reason })
    }
}

/// How the name of a token's ServiceAccount begins. The operator holds such an account to its pools.
pub const TOKEN_ACCOUNT_PREFIX: &str = "playpen-token-";

/// The RBAC verb, on `pools`, by which a token's ClusterRole names its pools.
pub const USE_VERB: &str = "use";

/// Asks for a credential that expires, and that reaches only some pools.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenRequest {
    /// What it is listed and revoked by.
    pub name: String,
    /// The pools that it may claim from.
    pub pools: Vec<String>,
    /// How long it lasts.
    pub ttl_seconds: u32,
}

impl TokenRequest {
    const MAX_SECONDS: u32 = 366 * 24 * 60 * 60;
    const MAX_POOLS: usize = 64;

    /// A request that has been checked.
    pub fn new(name: String, pools: Vec<String>, ttl_seconds: u32) -> Result<Self, Invalid> {
        names::check_short(&name).map_err(|error| error.at("name"))?;
        let pools: Vec<_> = pools.iter().map(|pool| pool.trim().to_ascii_lowercase()).collect();
        let remedy = format!("must name from 1 to {} pools", Self::MAX_POOLS);
        Invalid::unless((1..=Self::MAX_POOLS).contains(&pools.len()), "pools", &remedy)?;
        pools.iter().try_for_each(|pool| names::check_short(pool)).map_err(|error| error.at("pools"))?;
        let expires = (1..=Self::MAX_SECONDS).contains(&ttl_seconds);
        Invalid::unless(expires, "ttlSeconds", "must be from 1s to 366d")?;
        Ok(Self { name, pools, ttl_seconds })
    }

    /// Reads a request from its body.
    pub fn parse(body: &[u8]) -> Result<Self, Invalid> {
        let body = Body::parse(body, &["name", "pools", "ttlSeconds"])?;
        let name = body.required("name", "a token is listed and revoked by it")?;
        Self::new(
            name,
            body.list("pools")?,
            body.number("ttlSeconds", 1, Some(Self::MAX_SECONDS))?.unwrap_or_default(),
        )
    }
}

/// A token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Token {
    /// What it is listed and revoked by.
    pub name: String,
    /// The caller that it stands for, as claims and quotas name it.
    pub user: String,
    /// The pools that it may claim from.
    pub pools: Vec<String>,
    /// When it stops working.
    pub expires_at: Timestamp,
}

impl Token {
    /// The token that a request is granted.
    pub fn new(request: &TokenRequest, user: String, expires_at: Timestamp) -> Self {
        Self { name: request.name.clone(), user, pools: request.pools.clone(), expires_at }
    }
}

/// A token that has just been made. Its secret is not stored, and is never shown again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NewToken {
    /// What will be listed.
    #[serde(flatten)]
    pub token: Token,
    /// The bearer token.
    pub secret: Secret,
}

impl NewToken {
    /// An answer from its parts.
    pub fn new(token: Token, secret: Secret) -> Self {
        Self { token, secret }
    }
}
