//! Calls a runner's control API, over mutual TLS. Both backends' runners are reached in this way.

use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Bytes;
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use playpen_api::{text::one_line, urls::server_url};
use playpen_https::Connector;
use playpen_protocol::{
    Bind, Bound, CLAIM_PATH, IDENTITY_PATH, Identity, SnapshotTrust,
    control_plane::{self, AdminLogin},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::control::RunnerControl;
use crate::{
    backend::{BackendError, BackendResult},
    model::{Kind, Pinned, Pod, PublicIdentity},
    pki::Pki,
};

/// Bounds what is repeated of a runner's refusal.
const MAX_REFUSAL_CHARS: usize = 400;

pub(crate) struct RunnerClient {
    pub pki: Arc<Pki>,
    pub snapshot_trust: SnapshotTrust,
}

#[async_trait]
impl RunnerControl for RunnerClient {
    async fn identify(&self, pod: &Pod, host: &str) -> BackendResult<Pinned> {
        let (pod_uid, certificate, identity) = match pod.kind {
            Kind::Machine { .. } => {
                let Identity { pod_uid, certificate, public_key, .. } = self.ask_identity(pod).await?;
                (pod_uid, certificate, PublicIdentity::Machine(public_key))
            }
            Kind::ControlPlane { .. } => {
                let control_plane::Identity { pod_uid, certificate, cluster, .. } =
                    self.ask_identity(pod).await?;
                let kubeconfig =
                    cluster.kubeconfig(&server_url(host, pod.host_port.unwrap_or_default()), None);
                (
                    pod_uid,
                    certificate,
                    PublicIdentity::ControlPlane { kubeconfig, guest_server: cluster.guest_server },
                )
            }
        };
        if pod_uid != pod.meta.uid {
            return Err(BackendError::Failed("another pod answers at its address".into()));
        }
        playpen_https::parse_certificates(&certificate).map_err(BackendError::from_error)?;
        Ok(Pinned { certificate, identity })
    }

    async fn bind_machine(&self, pod: &Pod, bind: &Bind) -> BackendResult<Bound> {
        let mut bind = bind.clone();
        bind.snapshot_trust = Some(self.snapshot_trust.clone());
        let mut body = json!(bind);
        // A claim outlasts an upgrade, and a runner of 0.1.0 refuses a bind without this, though it never reads it.
        body["endpointHost"] = "".into();
        self.bind(pod, body).await
    }

    async fn bind_control_plane(&self, pod: &Pod, bind: &control_plane::Bind) -> BackendResult<AdminLogin> {
        self.bind(pod, json!(bind)).await
    }
}

impl RunnerClient {
    async fn ask_identity<T: DeserializeOwned>(&self, pod: &Pod) -> BackendResult<T> {
        let connector =
            Connector::first_contact(Some(&self.pki.leaves().client)).map_err(BackendError::from_error)?;
        call(pod, &connector, Method::GET, IDENTITY_PATH, String::new()).await
    }

    async fn bind<T: DeserializeOwned>(&self, pod: &Pod, body: Value) -> BackendResult<T> {
        let pinned =
            pod.pinned.as_ref().ok_or_else(|| BackendError::Failed("its identity is not pinned".into()))?;
        let connector = Connector::pinned(&pinned.certificate, Some(&self.pki.leaves().client));
        call(pod, &connector.map_err(BackendError::from_error)?, Method::PUT, CLAIM_PATH, body.to_string())
            .await
    }
}

async fn call<T: DeserializeOwned>(
    pod: &Pod,
    connector: &Connector,
    method: Method,
    path: &str,
    body: String,
) -> BackendResult<T> {
    let address = pod.control_address.ok_or_else(|| BackendError::Failed("its pod has no address".into()))?;
    let stream = TcpStream::connect(address)
        .await
        .map_err(|error| BackendError::Failed(format!("{address}: {error}")))?;
    let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
    let request = request.body(Bytes::from(body)).map_err(BackendError::from_error)?;
    let answer = connector.send(stream, request).await.map_err(BackendError::from_error)?;
    if !answer.status().is_success() {
        let text: String = String::from_utf8_lossy(answer.body()).chars().take(MAX_REFUSAL_CHARS).collect();
        return Err(match answer.status() {
            StatusCode::UNPROCESSABLE_ENTITY => BackendError::Impossible(one_line(&text, MAX_REFUSAL_CHARS)),
            status => BackendError::Failed(format!("it answered {status}: {text:?}")),
        });
    }
    // serde's message could repeat a part of the answer, which holds a password.
    serde_json::from_slice(answer.body())
        .map_err(|_| BackendError::Failed("its answer is not what a runner sends".into()))
}
