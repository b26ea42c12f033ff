//! The Secret in which replicas share their certificate authority.

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Api, Client, api::PostParams};
use playpen_https::Authority;

use super::describe;
use crate::{Error, KubernetesConfig, pki::AUTHORITY_NAME};

pub(super) struct AuthoritySecret {
    secrets: Api<Secret>,
    name: String,
    owner: OwnerReference,
}

impl AuthoritySecret {
    pub fn new(client: &Client, cluster: &KubernetesConfig, owner: OwnerReference) -> Self {
        let secrets = Api::namespaced(client.clone(), &cluster.namespace);
        Self { secrets, name: cluster.tls_secret_name.clone(), owner }
    }

    pub async fn load_or_make(&self) -> Result<Authority, Error> {
        self.load_or_store(&Authority::generate(AUTHORITY_NAME)?).await
    }

    /// The stored authority. If there is none, `ours` becomes it, unless another replica's comes first.
    pub async fn load_or_store(&self, ours: &Authority) -> Result<Authority, Error> {
        let failed = |cause: String| Error::Cluster(format!("cannot use the Secret {}: {cause}", self.name));
        let secret = match self.secrets.get_opt(&self.name).await {
            Ok(Some(secret)) => Ok(secret),
            Ok(None) => match self.secrets.create(&PostParams::default(), &self.holding(ours)).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    self.secrets.get(&self.name).await
                }
                created => created,
            },
            Err(error) => Err(error),
        };
        let data = secret.map_err(describe).map_err(failed)?.data.unwrap_or_default();
        let text = |key| data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0)).unwrap_or_default();
        Authority::from_pem(&text("tls.crt"), &text("tls.key"))
            .map_err(|error| failed(format!("{error}; delete it, and the operator makes a new one")))
    }

    fn holding(&self, authority: &Authority) -> Secret {
        let entries =
            [("tls.crt", authority.certificate_pem().to_owned()), ("tls.key", authority.private_key_pem())];
        Secret {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                owner_references: Some(vec![self.owner.clone()]),
                ..ObjectMeta::default()
            },
            type_: Some("kubernetes.io/tls".into()),
            data: Some(entries.map(|(key, text)| (key.into(), ByteString(text.into()))).into()),
            ..Secret::default()
        }
    }
}
