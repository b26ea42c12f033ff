//! The Kubernetes backend: machines are pods, claims are custom resources, and the API is aggregated.

mod auth;
mod backend;
mod calls;
mod claim_feed;
mod events;
mod leadership;
mod nodes;
mod notes;
mod observe;
mod pods;
#[cfg(test)]
mod tests;
mod watches;

use std::sync::Arc;

use axum::Router;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, CustomResourceExt, Resource};
use playpen_api::claim::Claim;
use playpen_https::Authority;

use self::{
    auth::{ClusterAuth, Secrets},
    backend::Kubernetes,
    calls::{describe, in_time},
    nodes::Nodes,
};
use crate::{
    Config, Error, KubernetesConfig,
    pki::{AUTHORITY_NAME, Pki},
    platform::Platform,
    runners::RunnerSpecs,
};

pub(crate) async fn platform(
    config: &Config,
    cluster: KubernetesConfig,
    client: Client,
) -> Result<Platform, Error> {
    let owner = owner(&client).await?;
    let secrets = Secrets::new(&client, &cluster, owner.clone());
    let authority = secrets.authority(&Authority::generate(AUTHORITY_NAME)?).await?;
    let issuer = match &config.identity_issuer {
        Some(url) => Some(secrets.issuer(url).await?),
        None => None,
    };
    let service = format!("{}.{}.svc", cluster.service_name, cluster.namespace);
    let pki = Arc::new(Pki::new(authority, vec![format!("{service}.cluster.local"), service])?);
    let specs = RunnerSpecs { pki: pki.clone(), settings: config.runner.clone() };
    let nodes = Arc::new(Nodes::default());
    let auth = Arc::new(ClusterAuth::new(
        client.clone(),
        cluster.namespace.clone(),
        secrets,
        pki.clone(),
        nodes.clone(),
    ));
    Ok(Platform {
        probe_addr: Some(cluster.probe_addr),
        address_types: cluster.endpoint_address_types.clone(),
        backend: Arc::new(Kubernetes::new(client, &config.runner_namespace, cluster, specs, owner, nodes)),
        scopes: auth.clone(),
        auth,
        routes: Router::new(),
        pki,
        issuer,
    })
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
