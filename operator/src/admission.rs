//! The one step between an alloc request and the allocator: it checks the request, chooses its pool, and checks that the
//! caller may use that pool and that the pool could ever hold the claim.

use std::sync::Arc;

use async_trait::async_trait;
use playpen_api::{AllocRequest, Cause, Invalid, ResourceType, runner::MAX_MEMBERS};

use crate::{
    Config, Refusal, RefusalKind,
    allocator::{AdmittedAlloc, Lifetimes, NewClaim, check_size},
    index::Indexes,
    model::{ClaimSpec, Contents, Kind, Pool},
    tenants::Caller,
};

/// Knows which pools each token is for.
#[async_trait]
pub(crate) trait TokenScopes: Send + Sync {
    async fn includes(&self, token: &Caller, pool: &str) -> Result<bool, Refusal>;
}

pub(crate) struct Admission {
    pub indexes: Arc<Indexes>,
    pub config: Arc<Config>,
    pub scopes: Arc<dyn TokenScopes>,
}

impl Admission {
    /// Refuses at once only what is wrong whatever the pools are. Any other refusal is left in the result, since the key
    /// may hold a claim from when they were otherwise.
    pub async fn admit<'a>(
        &self,
        caller: &'a Caller,
        request: &'a AllocRequest,
    ) -> Result<AdmittedAlloc<'a>, Refusal> {
        check_fields(request)?;
        Lifetimes::of(&self.config).check(request.ttl_seconds)?;
        Ok(AdmittedAlloc {
            caller,
            request,
            name: request.idempotency_key.digest(&caller.name),
            new_claim: self.new_claim(caller, request).await,
        })
    }

    async fn new_claim(&self, caller: &Caller, request: &AllocRequest) -> Result<NewClaim, Refusal> {
        let pools = self.indexes.pools.all();
        let pool = choose_pool(&pools, request)?;
        check_contents(pool, request)?;
        self.check_access(caller, pool).await?;
        let contents = match pool.kind {
            Kind::Machine { architecture } => Contents::Machines {
                architecture,
                count: request.count.and_then(|count| count.try_into().ok()).unwrap_or(1),
                client_key: request.wire_guard_public_key.ok_or_else(key_is_missing)?,
            },
            Kind::ControlPlane { architecture, version } => Contents::ControlPlane { architecture, version },
        };
        let spec = ClaimSpec {
            caller: caller.name.clone(),
            pool: pool.name.clone(),
            ttl_seconds: request.ttl_seconds,
            contents,
        };
        check_size(pool, spec.size(), self.indexes.inventory.node_count(), &self.config)?;
        Ok(NewClaim { pool: pool.clone(), spec })
    }

    /// An administrator has chosen a token's pools, so their `access` does not apply to it.
    async fn check_access(&self, caller: &Caller, pool: &Pool) -> Result<(), Refusal> {
        let name = &pool.name;
        let is_listed = pool.spec.access.as_ref().is_none_or(|access| {
            access.users.contains(&caller.name)
                || caller.groups.iter().any(|group| access.groups.contains(group))
        });
        let message = match caller.token {
            Some(_) if !self.scopes.includes(caller, name).await? => {
                format!("this token is not for pool {name}; name one of its pools in the request")
            }
            None if !is_listed => format!(
                "user {:?} may not use pool {name}; an administrator can add you to its spec.access",
                caller.name
            ),
            _ => return Ok(()),
        };
        Err(RefusalKind::Forbidden.because(message).with(Cause::PoolNotAllowed))
    }
}

fn check_fields(request: &AllocRequest) -> Result<(), Invalid> {
    let count = request.count.unwrap_or(1);
    let has_key = request.wire_guard_public_key.is_some();
    if request.resource_type == ResourceType::ControlPlane {
        Invalid::unless(!has_key, "wireGuardPublicKey", "a control plane has no tunnel; leave it out")?;
        return Invalid::unless(count == 1, "count", "a claim holds one control plane; use a key for each");
    }
    let remedy = "a runner has none; leave it out, or set resourceType to controlPlane";
    Invalid::unless(request.kubernetes_version.is_none(), "kubernetesVersion", remedy)?;
    if !has_key {
        return Err(key_is_missing());
    }
    let remedy = format!("a claim holds from 1 to {MAX_MEMBERS} machines");
    Invalid::unless((1..=MAX_MEMBERS.into()).contains(&count), "count", &remedy)
}

fn key_is_missing() -> Invalid {
    Invalid::new("a runner needs one; make it with `wg genkey | tee private.key | wg pubkey`")
        .at("wireGuardPublicKey")
}

fn choose_pool<'a>(pools: &'a [Pool], request: &AllocRequest) -> Result<&'a Pool, Invalid> {
    match (&request.pool, request.resource_type) {
        (Some(name), _) => {
            let named = pools.iter().find(|pool| pool.name == *name);
            named.ok_or_else(|| not_configured(name, pools.iter().map(|pool| pool.name.clone())).at("pool"))
        }
        (None, ResourceType::ControlPlane) => choose_control_plane(pools, request),
        (None, _) => {
            let architecture = request.architecture.unwrap_or_default();
            let built_in =
                pools.iter().filter(|pool| pool.is_built_in() && matches!(pool.kind, Kind::Machine { .. }));
            let found = built_in.clone().find(|pool| pool.kind == Kind::Machine { architecture });
            let kinds = built_in.map(|pool| pool.kind.to_string());
            found.ok_or_else(|| not_configured(architecture.as_str(), kinds).at("architecture"))
        }
    }
}

/// The newest that suits, of the pools that are open to everybody.
fn choose_control_plane<'a>(pools: &'a [Pool], request: &AllocRequest) -> Result<&'a Pool, Invalid> {
    let open = Vec::from_iter(pools.iter().filter_map(|pool| match pool.kind {
        Kind::ControlPlane { architecture, version } if pool.spec.access.is_none() => {
            Some((pool, architecture, version))
        }
        _ => None,
    }));
    let asked = request.kubernetes_version.as_deref();
    let suitable = open.iter().filter(|(pool, ..)| pool.kind.has_version(asked));
    let best = suitable.max_by_key(|&&(pool, architecture, version)| {
        (Some(architecture) == request.architecture, version, pool.is_built_in())
    });
    match (best, asked) {
        (Some((pool, ..)), _) => Ok(pool),
        (None, Some(asked)) if !open.is_empty() => {
            Err(not_configured(asked, open.iter().map(|(.., version)| version.to_string())).at("kubernetesVersion"))
        }
        _ => Err(Invalid::new(
            "no control plane is configured for everybody; name a pool that you may use, or an administrator can set \
             --control-plane-versions",
        )
        .at("resourceType")),
    }
}

/// Refuses a request that asks for something else than its pool holds.
fn check_contents(Pool { name, kind, .. }: &Pool, request: &AllocRequest) -> Result<(), Invalid> {
    let holds = |field, what: String| Err(Invalid::new(format!("pool {name} holds {what}")).at(field));
    if kind.resource_type() != request.resource_type {
        return holds("resourceType", format!("{kind}s; use {}", kind.resource_type()));
    }
    if !kind.has_version(request.kubernetes_version.as_deref()) {
        return holds("kubernetesVersion", format!("{kind}s"));
    }
    match request.architecture.filter(|asked| *asked != kind.architecture()) {
        Some(asked) => holds("architecture", format!("{} machines, not {asked}", kind.architecture())),
        None => Ok(()),
    }
}

fn not_configured(asked: &str, configured: impl Iterator<Item = String>) -> Invalid {
    let configured = configured.collect::<Vec<_>>().join(" or ");
    Invalid::new(format!("{} is not configured; use {configured}", Invalid::quote(asked)))
}
