//! Keeps the APIService's `caBundle` equal to the operator's authority, whatever an upgrade does to it.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::{ByteString, kube_aggregator::pkg::apis::apiregistration::v1::APIService};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use playpen_api::{GROUP, VERSION};
use playpen_https::Authority;
use serde_json::json;

use super::secrets::Secrets;
use crate::{
    Error,
    kubernetes::{
        calls::{describe, in_time},
        watches,
    },
};

const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Returns only if the Secret has come to hold another authority.
pub(super) async fn maintain(client: Client, secrets: &Secrets, ours: &Authority) -> Error {
    let services = Api::<APIService>::all(client);
    let name = format!("{VERSION}.{GROUP}");
    let bundle = ByteString(ours.certificate_pem().into());
    let patch = Patch::Merge(json!({"spec": {"caBundle": bundle, "insecureSkipTLSVerify": false}}));
    let mut versions = watches::object(services.clone(), &name);
    while let Some(service) = versions.next().await {
        if service
            .and_then(|service| service.spec)
            .is_none_or(|spec| spec.ca_bundle.as_ref() == Some(&bundle))
        {
            continue;
        }
        loop {
            // Replicas with different authorities would overwrite each other for ever.
            let cause = match secrets.authority(ours).await {
                Ok(stored) if stored.certificate_pem() != ours.certificate_pem() => {
                    return Error::Cluster(
                        "the TLS Secret holds a new authority, which a restart will load".into(),
                    );
                }
                Ok(_) => match in_time(services.patch_metadata(&name, &PatchParams::default(), &patch)).await
                {
                    Ok(_) => break tracing::info!(name, "filled in the APIService's caBundle"),
                    Err(kube::Error::Api(status)) if status.is_not_found() => break,
                    Err(error) => describe(error),
                },
                Err(error) => error.to_string(),
            };
            tracing::warn!(name, cause, "cannot fill in the APIService's caBundle");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
    Error::Cluster(format!("the watch of the APIService {name} ended"))
}
