//! Bootstrap tokens.

use jiff::{SignedDuration, Timestamp};
use playpen_api::Secret;
use serde_json::{Value, json};

use super::kinds::{SYSTEM, object};
use crate::control_plane::api::Api;
use crate::error::RunnerError;

/// As those of kubeadm.
const LIFETIME: SignedDuration = SignedDuration::from_hours(24);

const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

pub(in crate::control_plane) struct Token {
    id: String,
    pub secret: Secret,
}

impl Token {
    pub fn generate() -> Self {
        let random = Secret::generate();
        Self { id: random.expose()[..6].into(), secret: random.expose()[6..22].to_owned().into() }
    }

    pub fn whole(&self) -> Secret {
        format!("{}.{}", self.id, self.secret.expose()).into()
    }

    fn object(&self) -> Value {
        let fields = json!({
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": self.id,
                "token-secret": self.secret,
                "expiration": format!("{:.0}", Timestamp::now() + LIFETIME),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        });
        object("v1", "Secret", Some(SYSTEM), &format!("bootstrap-token-{}", self.id), fields)
    }

    fn has_signed(&self, info: &Value) -> bool {
        info["data"][format!("jws-kubeconfig-{}", self.id)].is_string()
    }

    /// Returns once `reader` finds that it has signed `cluster-info`.
    pub async fn add(&self, admin: &Api, reader: &Api) -> Result<(), RunnerError> {
        admin.apply(&[self.object()]).await?;
        reader.until(CLUSTER_INFO, |info| self.has_signed(info)).await.map(drop)
    }

    pub async fn remove(&self, admin: &Api) -> Result<(), RunnerError> {
        admin.delete(&self.object()).await?;
        admin.until(CLUSTER_INFO, |info| !self.has_signed(info)).await.map(drop)
    }
}
