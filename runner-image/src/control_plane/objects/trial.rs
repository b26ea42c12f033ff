//! Proves that a node can join, by taking a kubelet's first steps, and then removes every trace of that.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use serde_json::json;

use super::approval::REQUESTS;
use super::tokens::Token;
use crate::control_plane::api::Api;
use crate::control_plane::pki::Pki;
use crate::error::RunnerError;

const NODE: &str = "playpen-trial";

pub(in crate::control_plane) async fn join_as_a_node(admin: &Api, pki: &Pki) -> Result<(), RunnerError> {
    let token = Token::generate();
    token.add(admin, &Api::new(pki.stranger()?, None)).await?;

    let node = Api::new(pki.stranger()?, Some(token.whole()));
    let request = playpen_https::signing_request(&format!("system:node:{NODE}"), "system:nodes", &[])?;
    let request = json!({
        "metadata": {"name": NODE},
        "spec": {
            "request": BASE64_STANDARD.encode(request),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    });
    node.write(Method::POST, REQUESTS, Some(&request)).await?;
    let path = format!("{REQUESTS}/{NODE}");
    node.until(&path, |request| request["status"]["certificate"].is_string()).await?;
    admin.write(Method::DELETE, &path, None).await?;
    token.remove(admin).await
}
