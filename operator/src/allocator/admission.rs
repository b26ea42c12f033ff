//! Checks a request against what this server offers, and normalises it.

use std::time::Duration;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use playpen_api::{AllocRequest, Cause, Invalid, ResourceType, claim::ClaimSpec};

use super::Allocator;
use crate::{
    Refusal,
    model::{Pool, after},
};

impl Allocator {
    /// The pool to draw from, and the request in the form in which repeats are compared.
    pub(super) fn admit(&self, caller: &str, request: &AllocRequest) -> Result<(&Pool, ClaimSpec), Refusal> {
        if request.resource_type != ResourceType::Runner {
            return Err(Invalid::new("no control plane is configured; this server lends runners")
                .at("resourceType")
                .into());
        }
        if request.kubernetes_version.is_some() {
            return Err(Invalid::new("a runner has none; leave it out").at("kubernetesVersion").into());
        }
        if request.count.is_some_and(|count| count != 1) {
            return Err(Invalid::new("this server lends one machine to a claim; use a key for each")
                .at("count")
                .into());
        }
        let key = request.wire_guard_public_key.ok_or_else(|| {
            Invalid::new("a runner needs one; make it with `wg genkey | tee private.key | wg pubkey`")
                .at("wireGuardPublicKey")
        })?;
        self.check_ttl(request.ttl_seconds)?;
        let pool = self.pool_for(request)?;
        let mut spec = ClaimSpec::runner(caller.to_owned(), pool.name.clone(), pool.architecture, key);
        spec.ttl_seconds = request.ttl_seconds;
        Ok((pool, spec))
    }

    fn pool_for(&self, request: &AllocRequest) -> Result<&Pool, Invalid> {
        let pool = self.pools.iter().find(|pool| match &request.pool {
            Some(name) => pool.name == *name,
            None => pool.architecture == request.architecture.unwrap_or_default(),
        });
        let Some(pool) = pool else {
            let names: Vec<_> = self.pools.iter().map(|pool| pool.name.as_str()).collect();
            let asked = Invalid::quote(request.pool.as_deref().unwrap_or_default());
            return Err(
                Invalid::new(format!("{asked} is not configured; use {}", names.join(" or "))).at("pool")
            );
        };
        match request.architecture {
            Some(asked) if asked != pool.architecture => {
                let message = format!("pool {} holds {} machines, not {asked}", pool.name, pool.architecture);
                Err(Invalid::new(message).at("architecture"))
            }
            _ => Ok(pool),
        }
    }

    pub fn check_ttl(&self, seconds: Option<u32>) -> Result<(), Refusal> {
        let limit = self.config.longest_ttl().and_then(|longest| u32::try_from(longest.as_secs()).ok());
        match (seconds, limit) {
            (Some(asked), Some(limit)) if asked > limit => {
                let message =
                    format!("{asked} is over this server's limit of {limit}; ask for less, and renew");
                Err(Refusal::from(Invalid::new(message).at("ttlSeconds")).with(Cause::TtlOverLimit { limit }))
            }
            _ => Ok(()),
        }
    }

    /// The lifetime that a claim gets. The limit may have been lowered since it asked.
    pub(super) fn ttl(&self, seconds: Option<u32>) -> Option<Duration> {
        let ttl = seconds.map(|seconds| Duration::from_secs(seconds.into())).or(self.config.ttl)?;
        Some(self.config.longest_ttl().map_or(ttl, |longest| ttl.min(longest)))
    }

    /// When a lifetime that starts now ends, in whole seconds.
    pub(super) fn expiry(&self, seconds: Option<u32>) -> Option<Timestamp> {
        let end = after(self.store.now(), self.ttl(seconds)?);
        Some(end.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil)).unwrap_or(end))
    }
}
