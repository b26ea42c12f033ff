//! What the operator and the runner of a control plane say to each other.
//!
//! It is started with a [`Spec`] in its environment, in place of a machine's, and serves the same two routes as
//! any runner, with the types of this module.

use std::net::Ipv4Addr;

use base64::{Engine, prelude::BASE64_STANDARD};
use playpen_api::{ControlPlane, Endpoint, KubernetesVersion, Secret, urls::server_url};
use serde::{Deserialize, Serialize};

/// The variable that holds the [`Spec`], as JSON.
pub const SPEC_VARIABLE: &str = "PLAYPEN_CONTROL_PLANE_SPEC";

/// The API server's port in its pod, and on the gateway's address of the guests' link.
pub const API_SERVER_PORT: u16 = 6443;

/// A name that every API server's certificate has, whatever address it is reached at.
pub const API_SERVER_NAME: &str = "kubernetes";

/// Everything that a control plane needs in order to start. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Spec {
    /// The version that its programs must have.
    pub version: KubernetesVersion,
    /// The certificate, in PEM, of the only CA whose clients it obeys.
    #[serde(rename = "operatorCA")]
    pub operator_ca: String,
    /// The address at which guests know the API server.
    pub gateway: Ipv4Addr,
}

impl Spec {
    /// A spec from its parts.
    pub fn new(version: KubernetesVersion, operator_ca: String, gateway: Ipv4Addr) -> Self {
        Self { version, operator_ca, gateway }
    }
}

/// What anybody may know of a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cluster {
    /// The certificate of its own CA, in PEM.
    pub authority: String,
    /// The URL at which guests know its API server.
    pub guest_server: String,
}

impl Cluster {
    /// A cluster whose guests know it by the gateway's address.
    pub fn new(authority: String, gateway: Ipv4Addr) -> Self {
        Self { authority, guest_server: server_url(&gateway.to_string(), API_SERVER_PORT) }
    }

    /// A kubeconfig for reaching it at `server`, as `user` or else without credentials.
    pub fn kubeconfig(&self, server: &str, user: Option<&User>) -> String {
        let server = serde_json::json!(server);
        let authority = BASE64_STANDARD.encode(&self.authority);
        let login = user.map(|User { certificate, private_key }| {
            let [certificate, key] =
                [certificate, private_key.expose()].map(|pem| BASE64_STANDARD.encode(pem));
            format!(
                "users:
- name: playpen
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
            )
        });
        let (user, login) = login.map_or(("", String::new()), |login| ("    user: playpen\n", login));
        format!(
            "apiVersion: v1
kind: Config
clusters:
- name: playpen
  cluster:
    server: {server}
    tls-server-name: {API_SERVER_NAME}
    certificate-authority-data: {authority}
{login}contexts:
- name: playpen
  context:
    cluster: playpen
{user}current-context: playpen
"
        )
    }
}

/// A client of a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct User {
    /// Its certificate, in PEM.
    pub certificate: String,
    /// The key of that, in PEM.
    pub private_key: Secret,
}

impl User {
    /// A user from its parts.
    pub fn new(certificate: String, private_key: Secret) -> Self {
        Self { certificate, private_key }
    }
}

/// A control plane's public identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Identity {
    /// The UID of its pod.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    /// The certificate of its control API, in PEM. It is not from the cluster's CA, which signs what the holder likes.
    pub certificate: String,
    /// Its cluster.
    pub cluster: Cluster,
}

impl Identity {
    /// An identity from its parts.
    pub fn new(pod_uid: String, certificate: String, cluster: Cluster) -> Self {
        Self { pod_uid, certificate, cluster }
    }
}

/// Gives a control plane to a claim, for the rest of its life. Repeating it gives the same answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bind {
    /// The UID of the claim.
    #[serde(rename = "claimUID")]
    pub claim_uid: String,
}

impl Bind {
    /// A bind to this claim.
    pub fn new(claim_uid: String) -> Self {
        Self { claim_uid }
    }
}

/// The answer to a [`Bind`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AdminLogin {
    /// The cluster.
    pub cluster: Cluster,
    /// Its administrator, made for this claim.
    pub admin: User,
}

impl AdminLogin {
    /// An answer from its parts.
    pub fn new(cluster: Cluster, admin: User) -> Self {
        Self { cluster, admin }
    }

    /// What the holder of a control plane at `endpoint` is told.
    pub fn describe(&self, version: KubernetesVersion, endpoint: &Endpoint) -> ControlPlane {
        let url = server_url(&endpoint.host, endpoint.api_server_tcp_port);
        let kubeconfig = self.cluster.kubeconfig(&url, Some(&self.admin)).into();
        ControlPlane::new(version.to_string(), kubeconfig, url, self.cluster.guest_server.clone())
    }
}
