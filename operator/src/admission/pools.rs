//! Which pool serves a request, or one machine of a lab.

use playpen_api::{
    AllocRequest, Invalid, ResourceType,
    lab::{MachinePlan, Size},
    runner::RunnerSettings,
};

use crate::model::{Kind, Pool};

/// For a request that describes no machine.
pub(super) fn choose_pool<'a>(pools: &'a [Pool], request: &AllocRequest) -> Result<&'a Pool, Invalid> {
    match (&request.pool, request.resource_type) {
        (Some(name), _) => named(pools, name).map_err(|error| error.at("pool")),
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
pub(super) fn check_contents(Pool { name, kind, .. }: &Pool, request: &AllocRequest) -> Result<(), Invalid> {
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

pub(super) fn named<'a>(pools: &'a [Pool], name: &str) -> Result<&'a Pool, Invalid> {
    let found = pools.iter().find(|pool| pool.name == name);
    found.ok_or_else(|| not_configured(name, pools.iter().map(|pool| pool.name.clone())))
}

/// What a pool lends to each machine. `flags` are the settings that it starts from.
fn size_of(pool: &Pool, flags: &RunnerSettings) -> Size {
    let own = pool.spec.runner_settings(flags.clone()).size();
    // While a change is on trial, most of its pods are still of the earlier size.
    let proven = pool.proven.as_ref().map_or(own, |proven| size_of(proven, flags));
    Size {
        memory_mib: own.memory_mib.min(proven.memory_mib),
        cpus: own.cpus.min(proven.cpus),
        disk: own.disk.min(proven.disk),
    }
}

/// Refuses a machine that the pool which it names cannot make.
pub(super) fn check_fit(pool: &Pool, machine: &MachinePlan, flags: &RunnerSettings) -> Result<(), Invalid> {
    let Pool { name, kind, .. } = pool;
    let needed = machine.spec.needs();
    let lent = size_of(pool, flags);
    let (field, problem) = match (*kind, machine.spec.architecture) {
        (Kind::ControlPlane { .. }, _) => (".pool", format!("pool {name} holds {kind}s")),
        (Kind::Machine { architecture }, Some(asked)) if asked != architecture => {
            (".architecture", format!("pool {name} holds {architecture} machines, not {asked}"))
        }
        _ if !lent.holds(needed) => ("", format!("needs {needed}, and pool {name} has {lent}")),
        _ => return Ok(()),
    };
    Err(Invalid::new(problem).at(&format!("{}{field}", machine.path())))
}

/// The smallest of `allowed` that the machine fits. One that gives no size at all means the usual machine.
///
/// `wanted` says how many the claim would then have of a pool. One whose maximum is less comes last.
pub(super) fn choose_smallest<'a>(
    allowed: &[&'a Pool],
    machine: &MachinePlan,
    flags: &RunnerSettings,
    wanted: impl Fn(&Pool) -> usize,
) -> Result<&'a Pool, Invalid> {
    let kind = Kind::Machine { architecture: machine.spec.architecture.unwrap_or_default() };
    let needed = machine.spec.needs();
    let candidates = Vec::from_iter(
        allowed.iter().filter(|pool| pool.kind == kind).map(|pool| (*pool, size_of(pool, flags))),
    );
    let best = candidates.iter().filter(|(_, size)| size.holds(needed)).min_by_key(|(pool, size)| {
        let is_too_few = pool.maximum.is_some_and(|most| most < wanted(pool));
        let is_usual = pool.is_built_in() && !machine.spec.has_sizes();
        (is_too_few, !is_usual, *size, pool.target == 0, !pool.is_built_in())
    });
    let problem = match (best, candidates.iter().max_by_key(|(_, size)| *size)) {
        (Some((pool, _)), _) => return Ok(pool),
        (None, Some((largest, size))) => {
            format!(
                "needs {needed}, and no pool that you may use has that; the largest, {}, has {size}",
                largest.name
            )
        }
        (None, None) => format!("no pool that you may use holds {kind}s"),
    };
    Err(Invalid::new(problem).at(&machine.path()))
}
