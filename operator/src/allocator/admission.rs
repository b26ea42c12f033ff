//! Checks a request against what this server offers, and normalises it.

use std::time::Duration;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use playpen_api::{AllocRequest, Cause, Invalid, ResourceType, claim::ClaimSpec, runner::MAX_MEMBERS};

use super::Allocator;
use crate::{
    Refusal,
    model::{Pool, after},
    tenants::Caller,
};

/// The pool that a request asks for: the one that it names, or else a built-in one. A control plane may come from
/// any pool that is open to everybody, and is the newest that suits.
fn choose<'a>(pools: &'a [Pool], request: &AllocRequest) -> Result<&'a Pool, Invalid> {
    let asked_version = request.kubernetes_version.as_deref();
    let has_version = |pool: &&Pool| {
        asked_version
            .is_none_or(|asked| pool.kubernetes_version.is_some_and(|version| version.satisfies(asked)))
    };
    let of_type = pools.iter().filter(|pool| pool.resource_type() == request.resource_type);
    let built_in = of_type.clone().filter(|pool| pool.is_built_in());
    let pool = match (&request.pool, request.resource_type) {
        (Some(name), _) => pools
            .iter()
            .find(|pool| pool.name == *name)
            .ok_or_else(|| not_configured(name, pools.iter().map(|pool| pool.name.clone())).at("pool"))?,
        (None, ResourceType::ControlPlane) => {
            let open = of_type.filter(|pool| pool.spec.access.is_none());
            let versions = open.clone().filter_map(|pool| Some(pool.kubernetes_version?.to_string()));
            open.filter(has_version)
                .max_by_key(|pool| {
                    (
                        Some(pool.architecture) == request.architecture,
                        pool.kubernetes_version,
                        pool.is_built_in(),
                    )
                })
                .ok_or_else(|| match asked_version.filter(|_| versions.clone().next().is_some()) {
                    Some(asked) => not_configured(asked, versions).at("kubernetesVersion"),
                    None => Invalid::new(
                        "no control plane is configured for everybody; name a pool that you may use, or an administrator can set --control-plane-versions",
                    )
                    .at("resourceType"),
                })?
        }
        (None, _) => {
            let asked = request.architecture.unwrap_or_default();
            let found = built_in.clone().find(|pool| pool.architecture == asked);
            found
                .ok_or_else(|| not_configured(asked.as_str(), built_in.map(Pool::noun)).at("architecture"))?
        }
    };
    let holds = |field, what: &str| Err(Invalid::new(format!("pool {} holds {what}", pool.name)).at(field));
    match request.architecture {
        _ if pool.resource_type() != request.resource_type => {
            holds("resourceType", &format!("{}s; use {}", pool.noun(), pool.resource_type()))
        }
        _ if !has_version(&pool) => holds("kubernetesVersion", &format!("{}s", pool.noun())),
        Some(asked) if asked != pool.architecture => {
            holds("architecture", &format!("{} machines, not {asked}", pool.architecture))
        }
        _ => Ok(pool),
    }
}

fn not_configured(asked: &str, configured: impl Iterator<Item = String>) -> Invalid {
    let configured = configured.collect::<Vec<_>>().join(" or ");
    Invalid::new(format!("{} is not configured; use {configured}", Invalid::quote(asked)))
}

/// The request in the form in which it is stored, and in which repeats are compared.
fn normalise(caller: &str, request: &AllocRequest, pool: &Pool) -> ClaimSpec {
    let mut spec =
        ClaimSpec::new(caller.to_owned(), pool.resource_type(), pool.name.clone(), pool.architecture);
    (spec.wire_guard_public_key, spec.ttl_seconds) = (request.wire_guard_public_key, request.ttl_seconds);
    spec.count = request.count.and_then(|count| count.try_into().ok()).filter(|count| *count > 1);
    spec.kubernetes_version = pool.kubernetes_version;
    spec
}

impl Allocator {
    /// Refuses a request that is wrong whatever the pools are.
    pub(super) fn check(&self, request: &AllocRequest) -> Result<(), Refusal> {
        let refuse = |field, remedy: &str| Err(Invalid::new(remedy).at(field).into());
        let (count, has_key) = (request.count.unwrap_or(1), request.wire_guard_public_key.is_some());
        match request.resource_type {
            ResourceType::ControlPlane if has_key => {
                refuse("wireGuardPublicKey", "a control plane has no tunnel; leave it out")
            }
            ResourceType::ControlPlane if count != 1 => {
                refuse("count", "a claim holds one control plane; use a key for each")
            }
            ResourceType::ControlPlane => self.check_ttl(request.ttl_seconds),
            _ if request.kubernetes_version.is_some() => refuse(
                "kubernetesVersion",
                "a runner has none; leave it out, or set resourceType to controlPlane",
            ),
            _ if !has_key => refuse(
                "wireGuardPublicKey",
                "a runner needs one; make it with `wg genkey | tee private.key | wg pubkey`",
            ),
            _ if !(1..=MAX_MEMBERS.into()).contains(&count) => {
                refuse("count", &format!("a claim holds from 1 to {MAX_MEMBERS} machines"))
            }
            _ => self.check_ttl(request.ttl_seconds),
        }
    }

    /// The name of the pool that a new claim would come from.
    pub fn pool_for(&self, request: &AllocRequest) -> Option<String> {
        choose(&self.store.cache.pools(), request).ok().map(|pool| pool.name.clone())
    }

    /// The pool for a new claim, and the claim's spec.
    pub(super) fn admit(
        &self,
        caller: &Caller,
        request: &AllocRequest,
    ) -> Result<(Pool, ClaimSpec), Refusal> {
        let pools = self.store.cache.pools();
        let pool = choose(&pools, request)?;
        caller.may_use(pool)?;
        let spec = normalise(&caller.name, request, pool);
        Ok((self.pool_with_room(&spec)?, spec))
    }

    /// The fields in which a request differs from the claim that its key names. What the request leaves to the
    /// server stays as it was first chosen, so that a repeat works after the pools have changed.
    pub(super) fn differences(
        &self,
        request: &AllocRequest,
        held: &ClaimSpec,
    ) -> Result<Vec<&'static str>, Refusal> {
        let (own, pools) = ([Pool::of(held)], self.store.cache.pools());
        let pool = choose(&own, request).or_else(|_| choose(&pools, request))?;
        Ok(held.differences(&normalise(&held.caller, request, pool)))
    }

    /// The claim's pool, unless no amount of waiting would fill the claim.
    pub(super) fn pool_with_room(&self, spec: &ClaimSpec) -> Result<Pool, Refusal> {
        let (pools, kind) = (self.store.cache.pools(), (spec.architecture, spec.kubernetes_version));
        let pool = pools.iter().find(|pool| pool.name == spec.pool && pool.kind() == kind).cloned();
        let pool = pool.ok_or_else(|| Invalid::new(format!("{} has been deleted", spec.pool)).at("pool"))?;
        let Some(count) = spec.count else { return Ok(pool) };
        let nodes = self.store.cache.node_count().max(1);
        let ports = self.config.host_ports.as_ref().map(|ports| ports.len() * nodes);
        let addresses = (1..count).find(|index| self.config.runner.for_member(*index).is_err());
        let limits = [
            (pool.maximum, "its maximum"),
            (ports, "the host ports of its nodes"),
            (addresses.map(usize::from), "the addresses that are set for guests and tunnels"),
        ];
        match limits.into_iter().filter_map(|(most, cause)| Some((most?, cause))).min() {
            Some((most, cause)) if most < spec.size() => {
                let message =
                    format!("{count} can never fit: pool {} is limited to {most} by {cause}", pool.name);
                Err(Invalid::new(message).at("count").into())
            }
            _ => Ok(pool),
        }
    }

    pub fn check_ttl(&self, seconds: Option<u32>) -> Result<(), Refusal> {
        let limit = self.config.longest_ttl().and_then(|longest| u32::try_from(longest.as_secs()).ok());
        match (seconds, limit) {
            (Some(asked), Some(limit)) if asked > limit => {
                let message =
                    format!("must be from 1 to this server's limit of {limit}; ask for less, and renew");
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
