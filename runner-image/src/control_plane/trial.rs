//! Proves that a node can join, by taking a kubelet's first steps, and then removes every trace of that.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use playpen_api::Secret;
use serde_json::{Value, json};

use super::api::Api;
use super::pki::Pki;
use crate::error::RunnerError;

const TOKEN_ID: &str = "trial0";
const NODE: &str = "playpen-trial";

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

pub(super) async fn join_as_a_node(admin: &Api, pki: &Pki) -> Result<(), RunnerError> {
    let secret: String = Secret::generate().expose().chars().take(16).collect();
    let token = json!({
        "metadata": {"name": format!("bootstrap-token-{TOKEN_ID}")},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": TOKEN_ID,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
        },
    });
    admin.create(SECRETS, &token).await?;
    let is_signed = |info: &Value| info["data"][format!("jws-kubeconfig-{TOKEN_ID}")].is_string();
    Api::unprivileged(pki, None)?.until(CLUSTER_INFO, is_signed).await?;

    let node = Api::unprivileged(pki, Some(format!("{TOKEN_ID}.{secret}").into()))?;
    let request = playpen_https::trial_signing_request(&format!("system:node:{NODE}"), "system:nodes");
    let request = json!({
        "metadata": {"name": NODE},
        "spec": {
            "request": BASE64_STANDARD.encode(request.map_err(|error| RunnerError::ControlPlaneUnusable(error.to_string()))?),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    });
    node.create(REQUESTS, &request).await?;
    node.until(&format!("{REQUESTS}/{NODE}"), |request| request["status"]["certificate"].is_string()).await?;

    admin.delete(&format!("{REQUESTS}/{NODE}")).await?;
    admin.delete(&format!("{SECRETS}/bootstrap-token-{TOKEN_ID}")).await?;
    admin.until(CLUSTER_INFO, |info| !is_signed(info)).await
}
