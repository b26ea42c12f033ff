//! The one step between an alloc request and the allocator: it checks the request, chooses its pools, and checks that the
//! caller may use them and that they could ever hold the claim.

mod pools;

use std::sync::Arc;

use async_trait::async_trait;
use playpen_api::{
    AllocRequest, Cause, Invalid, ResourceType,
    claim::Origin,
    lab::{Layout, MachinePlan},
    runner::MAX_MEMBERS,
};
use ring::hmac;
use serde_json::json;

use crate::{
    Config, Refusal, RefusalKind,
    allocator::{AdmittedAlloc, AdmittedLab, Lifetimes, NewClaim, check_size},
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
    /// The same on every replica, and known to nobody who can only read claims.
    pub digest_key: hmac::Key,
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
        let name = request.idempotency_key.digest(&caller.name);
        let lab = self.lay_out(request, &name)?;
        let new_claim = self.new_claim(caller, request, lab.as_ref()).await;
        Ok(AdmittedAlloc { caller, request, name, lab, new_claim })
    }

    fn lay_out(&self, request: &AllocRequest, claim: &str) -> Result<Option<AdmittedLab>, Invalid> {
        let Some(lab) = request.lab() else { return Ok(None) };
        let layout = Layout::of(&lab, &self.config.runner)?;
        let count = layout.machines.len();
        let agrees = request.count.is_none_or(|asked| asked as usize == count);
        Invalid::unless(
            agrees,
            "count",
            &format!("differs from the {count} that machines describes; leave it out"),
        )?;
        // With the claim's name, so that two digests do not show that their passwords are the same.
        let digest =
            hmac::sign(&self.digest_key, json!(["lab", claim, lab, request.pool]).to_string().as_bytes());
        Ok(Some(AdmittedLab { layout, digest: hex::encode(digest) }))
    }

    async fn new_claim(
        &self,
        caller: &Caller,
        request: &AllocRequest,
        lab: Option<&AdmittedLab>,
    ) -> Result<NewClaim, Refusal> {
        let all = self.indexes.pools.all();
        let chosen = match lab {
            Some(lab) => {
                self.place_machines(caller, &all, &lab.layout.machines, request.pool.as_ref()).await?
            }
            None => {
                let pool = pools::choose_pool(&all, request)?;
                pools::check_contents(pool, request)?;
                self.check_access(caller, pool).await?;
                vec![pool; request.count.unwrap_or(1) as usize]
            }
        };
        let first = chosen.first().ok_or_else(|| Invalid::new("cannot be 0").at("count"))?;
        let contents = match first.kind {
            Kind::Machine { .. } => Contents::Machines {
                origins: chosen
                    .iter()
                    .map(|pool| Origin::new(pool.name.clone(), pool.kind.architecture()))
                    .collect(),
                client_key: request.wire_guard_public_key.ok_or_else(key_is_missing)?,
                lab_digest: lab.map(|lab| lab.digest.clone()),
            },
            Kind::ControlPlane { architecture, version } => Contents::ControlPlane { architecture, version },
        };
        let spec = ClaimSpec {
            caller: caller.name.clone(),
            pool: first.name.clone(),
            ttl_seconds: request.ttl_seconds,
            contents,
        };
        let pools = Vec::from_iter(all.iter().filter(|pool| spec.need_of(&pool.name) > 0).cloned());
        check_size(&pools, &spec, self.indexes.inventory.node_count(), &self.config)?;
        Ok(NewClaim { pools, spec })
    }

    /// The pool of each machine. `usual` serves those that name none, unless they ask for another architecture.
    async fn place_machines<'a>(
        &self,
        caller: &Caller,
        all: &'a [Pool],
        machines: &[MachinePlan],
        usual: Option<&String>,
    ) -> Result<Vec<&'a Pool>, Refusal> {
        let usual =
            usual.map(|name| pools::named(all, name)).transpose().map_err(|error| error.at("pool"))?;
        let is_to_choose = machines.iter().any(|machine| machine.spec.pool.is_none());
        let candidates = all.iter().filter(|pool| is_to_choose && matches!(pool.kind, Kind::Machine { .. }));
        let checks = Vec::from_iter(
            candidates.map(|pool| async move { (pool, self.check_access(caller, pool).await) }),
        );
        let mut allowed = Vec::new();
        for (pool, access) in futures::future::join_all(checks).await {
            match access {
                Ok(()) => allowed.push(pool),
                Err(refusal) if refusal.kind == RefusalKind::Forbidden => {}
                Err(failure) => return Err(failure),
            }
        }
        let mut chosen: Vec<&Pool> = Vec::new();
        for (index, machine) in machines.iter().enumerate() {
            let suits =
                |pool: &&Pool| machine.spec.architecture.is_none_or(|own| own == pool.kind.architecture());
            let name = machine.spec.pool.as_ref().or(usual.filter(suits).map(|pool| &pool.name));
            let pool = match (name, chosen.last()) {
                // Machines of one entry have one shape, also in what they leave to their pool.
                (_, Some(pool)) if machines[index - 1].entry == machine.entry => pool,
                (Some(name), _) => {
                    let pool = pools::named(all, name)
                        .map_err(|error| error.at(&format!("{}.pool", machine.path())))?;
                    self.check_access(caller, pool).await?;
                    pools::check_fit(pool, machine, &self.config.runner).map(|()| pool)?
                }
                (None, _) => {
                    let copies = machines.iter().filter(|other| other.entry == machine.entry).count();
                    let wanted =
                        |pool: &Pool| copies + chosen.iter().filter(|other| other.name == pool.name).count();
                    pools::choose_smallest(&allowed, machine, &self.config.runner, wanted)?
                }
            };
            machine.check_architecture(pool.kind.architecture())?;
            chosen.push(pool);
        }
        Ok(chosen)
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
        for (field, is_empty) in
            [("networks", request.networks.is_empty()), ("machines", request.machines.is_empty())]
        {
            Invalid::unless(is_empty, field, "a control plane has none; leave it out")?;
        }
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
