//! The Secrets in which replicas share their keys. The first replica to find one missing makes it.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Api, Client, api::PostParams};
use playpen_https::Authority;

use crate::{
    Error, KubernetesConfig,
    identity::{self, Issuer},
    kubernetes::calls::{describe, in_time},
};

pub(in crate::kubernetes) struct Secrets {
    api: Api<Secret>,
    authority_name: String,
    identity_name: String,
    owner: OwnerReference,
}

fn unusable(name: &str, cause: &str) -> Error {
    Error::Cluster(format!("cannot use the Secret {name}: {cause}"))
}

impl Secrets {
    pub fn new(client: &Client, cluster: &KubernetesConfig, owner: OwnerReference) -> Self {
        Self {
            api: Api::namespaced(client.clone(), &cluster.namespace),
            authority_name: cluster.tls_secret_name.clone(),
            identity_name: format!("{}-identity", cluster.service_name),
            owner,
        }
    }

    /// The stored authority. If there is none, `ours` becomes it.
    pub async fn authority(&self, ours: &Authority) -> Result<Authority, Error> {
        let entries = [("tls.crt", ours.certificate_pem().to_owned()), ("tls.key", ours.private_key_pem())];
        let [certificate, key] =
            self.load_or_store(&self.authority_name, "kubernetes.io/tls", entries).await?;
        Authority::from_pem(&certificate, &key).map_err(|error| {
            unusable(&self.authority_name, &format!("{error}; delete it, and the operator makes a new one"))
        })
    }

    pub async fn issuer(&self, url: &str) -> Result<Issuer, Error> {
        let failed = |cause| unusable(&self.identity_name, cause);
        let entries = [("key", identity::generate_key().map_err(failed)?)];
        let [key] = self.load_or_store(&self.identity_name, "Opaque", entries).await?;
        Issuer::new(url, &key).map_err(failed)
    }

    /// The stored value of each entry.
    async fn load_or_store<const N: usize>(
        &self,
        name: &str,
        kind: &str,
        entries: [(&str, String); N],
    ) -> Result<[String; N], Error> {
        let data = entries.iter().map(|(key, text)| ((*key).to_owned(), ByteString(text.clone().into())));
        let ours = Secret {
            metadata: ObjectMeta {
                name: Some(name.into()),
                owner_references: Some(vec![self.owner.clone()]),
                ..ObjectMeta::default()
            },
            type_: Some(kind.into()),
            data: Some(BTreeMap::from_iter(data)),
            ..Secret::default()
        };
        let secret = match in_time(self.api.get_opt(name)).await {
            Ok(Some(secret)) => Ok(secret),
            Ok(None) => match in_time(self.api.create(&PostParams::default(), &ours)).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    in_time(self.api.get(name)).await
                }
                created => created,
            },
            Err(error) => Err(error),
        };
        let data = secret.map_err(|error| unusable(name, &describe(error)))?.data.unwrap_or_default();
        Ok(entries.map(|(key, _)| {
            data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into()).unwrap_or_default()
        }))
    }
}
