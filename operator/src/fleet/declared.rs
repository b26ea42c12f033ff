//! The pools that the flags and the declarations define.

use std::sync::Arc;

use playpen_api::{Architecture, Invalid, ResourceType, names, pool::PoolSpec};

use crate::{
    Config,
    backend::Backend,
    model::{Declaration, Kind, Pool},
};

/// A declaration, and what has been made of it.
#[derive(Clone, PartialEq)]
pub(super) struct Declared {
    pub declaration: Arc<Declaration>,
    /// Why its spec is not in use.
    pub problem: Option<Invalid>,
    /// `None` if it has never had a valid spec.
    pub pool: Option<Pool>,
    pub schedule: Option<String>,
}

/// The pools that the flags define: one for each architecture, and one for each version of Kubernetes.
pub(crate) fn built_in_pools(config: &Config) -> impl Iterator<Item = Pool> {
    let pool = |kind: Kind, target| Pool { name: kind.built_in_pool(), kind, target, ..Pool::default() };
    let machines = Architecture::ALL.map(|architecture| Pool {
        maximum: config.max_count,
        ..pool(Kind::Machine { architecture }, config.count(architecture))
    });
    let planes = &config.control_planes;
    let kinds = planes
        .versions
        .iter()
        .map(|&version| Kind::ControlPlane { architecture: planes.architecture, version });
    machines.into_iter().chain(kinds.map(move |kind| pool(kind, planes.count)))
}

/// The pool that a valid spec declares, at its minimum, unless this server cannot run it.
pub(crate) fn declare(
    name: &str,
    spec: PoolSpec,
    config: &Config,
    backend: &dyn Backend,
) -> Result<Pool, Invalid> {
    names::check_short(name).map_err(|error| error.at("metadata.name"))?;
    let is_free = built_in_pools(config).all(|pool| pool.name != name);
    Invalid::unless(is_free, "metadata.name", "is that of a built-in pool, which the flags define")?;
    let wants_webhook = spec.autoscaling.as_ref().is_some_and(|autoscaling| autoscaling.github.is_some());
    Invalid::unless(
        !wants_webhook || config.github_webhook_secret_file.is_some(),
        "spec.autoscaling.github",
        "needs the server's --github-webhook-secret-file",
    )?;
    let default_architecture = match spec.resource_type {
        ResourceType::ControlPlane => config.control_planes.architecture,
        _ => Architecture::default(),
    };
    let architecture = spec.architecture.unwrap_or(default_architecture);
    let kind = Kind::from_fields(spec.resource_type, architecture, spec.kubernetes_version);
    let pool = Pool {
        name: name.to_owned(),
        kind: kind.ok_or_else(|| {
            Invalid::new("is missing, and a control plane needs one").at("spec.kubernetesVersion")
        })?,
        target: spec.warm as usize,
        maximum: spec.maximum.map(|most| most as usize),
        spec: spec.into(),
        ..Pool::default()
    };
    backend.check_pool(&pool)?;
    Ok(backend.with_template(pool))
}
