//! The Kubernetes backend: machines are pods, claims are custom resources, and the API is aggregated.

mod api_service;
mod authorizer;
mod backend;
mod claim_feed;
mod devices;
mod events;
mod front_proxy;
mod gate;
mod insiders;
mod leadership;
mod misfit;
mod nodes;
mod notes;
mod observe;
mod pod_template;
mod secrets;
#[cfg(test)]
mod tests;
mod tokens;
mod watches;

use std::sync::Arc;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, CustomResourceExt, Resource};
use playpen_api::claim::Claim;
use playpen_https::Authority;

use crate::{
    Config, Error, KubernetesConfig,
    backend::Fault,
    operator::Platform,
    pki::{AUTHORITY_NAME, Pki},
    runners::Runners,
    store::CALL_TIMEOUT,
};

pub(crate) async fn platform(
    config: &Config,
    cluster: KubernetesConfig,
    client: Client,
) -> Result<Platform, Error> {
    let owner = owner(&client).await?;
    let secrets = secrets::Secrets::new(&client, &cluster, owner.clone());
    let authority = secrets.authority(&Authority::generate(AUTHORITY_NAME)?).await?;
    let issuer = match &config.identity_issuer {
        Some(url) => Some(secrets.issuer(url).await?),
        None => None,
    };
    let service = format!("{}.{}.svc", cluster.service_name, cluster.namespace);
    let pki = Arc::new(Pki::new(authority, vec![format!("{service}.cluster.local"), service])?);
    let runners = Runners { pki: pki.clone(), settings: config.runner.clone() };
    let (probe_addr, address_types) = (Some(cluster.probe_addr), cluster.endpoint_address_types.clone());
    let nodes = Arc::new(nodes::Nodes::default());
    let gate = Box::new(gate::ClusterGate::new(
        client.clone(),
        cluster.namespace.clone(),
        secrets,
        pki.clone(),
        nodes.clone(),
    ));
    let backend =
        Arc::new(backend::Kubernetes::new(client, &config.runner_namespace, cluster, runners, owner, nodes));
    Ok(Platform { backend, gate, pki, issuer, probe_addr, address_types })
}

/// The definition of claims owns everything else that the operator makes. An uninstall removes it, and
/// so leaves no pod behind, with no finalizer that could hold a namespace up.
async fn owner(client: &Client) -> Result<OwnerReference, Error> {
    let name = Claim::crd_name();
    let definition = in_time(Api::<CustomResourceDefinition>::all(client.clone()).get_metadata(name)).await;
    let owner =
        definition.map_err(describe).and_then(|found| found.owner_ref(&()).ok_or("it has no UID".into()));
    owner.map_err(|cause| {
        Error::Cluster(format!("cannot read the definition {name}: {cause}; install Playpen's chart"))
    })
}

/// Gives a deadline to a call that does not go through the store.
async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| Err(kube::Error::Service(format!("no answer in {CALL_TIMEOUT:?}").into()));
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(late)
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
