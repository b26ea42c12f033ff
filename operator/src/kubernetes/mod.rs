//! The Kubernetes backend: machines are pods, claims are custom resources, and the API is aggregated.

mod api_service;
mod authority;
mod authorizer;
mod backend;
mod events;
mod front_proxy;
mod gate;
mod leadership;
mod observe;
mod pod_template;
mod watches;

use std::sync::Arc;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, CustomResourceExt, Resource};
use playpen_api::claim::Claim;

use crate::{
    Config, Error, KubernetesConfig, backend::Fault, model::Pool, operator::Platform, pki::Pki,
    runners::Runners,
};

pub(crate) async fn platform(
    config: &Config,
    cluster: KubernetesConfig,
    client: Client,
) -> Result<Platform, Error> {
    let owner = owner(&client).await?;
    let secret = authority::AuthoritySecret::new(&client, &cluster, owner.clone());
    let service = format!("{}.{}.svc", cluster.service_name, cluster.namespace);
    let pki =
        Arc::new(Pki::new(secret.load_or_make().await?, vec![format!("{service}.cluster.local"), service])?);
    let runners = Runners { pki: pki.clone(), settings: config.runner.clone() };
    let probe_addr = Some(cluster.probe_addr);
    let gate = gate::ClusterGate::new(client.clone(), secret, pki.clone());
    let backend = backend::Kubernetes::new(client, &config.runner_namespace, cluster, runners, owner);
    let pools = Pool::built_in(config, |pool| backend.template().hash(pool));
    Ok(Platform { backend: Arc::new(backend), gate: Box::new(gate), pki, pools, probe_addr })
}

/// The definition of claims owns everything else that the operator makes. An uninstall removes it, and
/// so leaves no pod behind, with no finalizer that could hold a namespace up.
async fn owner(client: &Client) -> Result<OwnerReference, Error> {
    let name = Claim::crd_name();
    let definition = Api::<CustomResourceDefinition>::all(client.clone()).get_metadata(name).await;
    let owner =
        definition.map_err(describe).and_then(|found| found.owner_ref(&()).ok_or("it has no UID".into()));
    owner.map_err(|cause| {
        Error::Cluster(format!("cannot read the definition {name}: {cause}; install Playpen's chart"))
    })
}

/// kube's own text for an error repeats a `Status` twice and hides a connection's causes.
fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => {
            let chain = std::iter::successors(Some(&other as &dyn std::error::Error), |error| error.source());
            chain.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

/// The fault of a write with preconditions.
fn swap_fault(error: kube::Error) -> Fault {
    match error {
        kube::Error::Api(status) if status.code == 404 || status.code == 409 => Fault::Conflict,
        other => fault(other),
    }
}

fn fault(error: kube::Error) -> Fault {
    Fault::Failed(describe(error))
}
