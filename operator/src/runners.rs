//! What both backends do alike: describing a runner, and calling its control API.

use std::sync::Arc;

use axum::body::Bytes;
use http::{Method, Request, header::CONTENT_TYPE};
use playpen_api::{
    ResourceType,
    runner::{Accelerator, RunnerSettings},
};
use playpen_https::Connector;
use playpen_protocol::{CLAIM_PATH, IDENTITY_PATH, Identity, RunnerSpec, SPEC_VARIABLE, control_plane};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::net::TcpStream;

use crate::{
    backend::{Fault, Outcome},
    model::{Face, Pinned, Pod, Pool},
    pki::Pki,
};

/// Bounds what is repeated of a runner's refusal.
const MAX_REFUSAL_CHARS: usize = 400;

pub(crate) struct Runners {
    pub pki: Arc<Pki>,
    pub settings: RunnerSettings,
}

impl Runners {
    pub fn settings_of(&self, pool: &Pool) -> RunnerSettings {
        pool.spec.runner_settings(self.settings.clone())
    }

    /// The name and the value of the variable that a runner of this pool is started with.
    pub fn spec(&self, pool: &Pool, is_meant_to_emulate: bool) -> (&'static str, String) {
        let authority = self.pki.authority().certificate_pem().to_owned();
        if let Some(version) = pool.kubernetes_version {
            let spec = control_plane::Spec::new(version, authority, self.settings.guest_gateway);
            return (control_plane::SPEC_VARIABLE, json!(spec).to_string());
        }
        let mut settings = self.settings_of(pool);
        if is_meant_to_emulate {
            settings.set_accelerator(Accelerator::Emulated);
        }
        (SPEC_VARIABLE, json!(RunnerSpec::new(pool.architecture, authority, settings)).to_string())
    }

    pub async fn identify(&self, pod: &Pod, host: &str) -> Outcome<Pinned> {
        let (pod_uid, certificate, face) = if pod.resource_type == ResourceType::ControlPlane {
            let control_plane::Identity { pod_uid, certificate, cluster, .. } =
                self.ask_identity(pod).await?;
            let server = playpen_api::urls::server_url(host, pod.host_port.unwrap_or_default());
            let kubeconfig = cluster.kubeconfig(&server, None);
            (pod_uid, certificate, Face::ControlPlane { kubeconfig, guest_server: cluster.guest_server })
        } else {
            let Identity { pod_uid, certificate, public_key, .. } = self.ask_identity(pod).await?;
            (pod_uid, certificate, Face::Machine(public_key))
        };
        if pod_uid != pod.meta.uid {
            return Err(Fault::Failed("another pod answers at its address".into()));
        }
        playpen_https::parse_certificates(&certificate).map_err(Fault::from_error)?;
        Ok(Pinned { certificate, face })
    }

    async fn ask_identity<T: DeserializeOwned>(&self, pod: &Pod) -> Outcome<T> {
        let connector =
            Connector::first_contact(Some(&self.pki.leaves().client)).map_err(Fault::from_error)?;
        call(pod, &connector, Method::GET, IDENTITY_PATH, String::new()).await
    }

    pub async fn bind<T: DeserializeOwned>(&self, pod: &Pod, bind: &impl Serialize) -> Outcome<T> {
        let pinned = pod.pinned.as_ref().ok_or_else(|| Fault::Failed("its identity is not pinned".into()))?;
        let connector = Connector::pinned(&pinned.certificate, Some(&self.pki.leaves().client));
        let mut body = json!(bind);
        // A claim outlasts an upgrade, and a runner of 0.1.0 refuses a bind without this, though it never reads it.
        body["endpointHost"] = "".into();
        call(pod, &connector.map_err(Fault::from_error)?, Method::PUT, CLAIM_PATH, body.to_string()).await
    }
}

async fn call<T: DeserializeOwned>(
    pod: &Pod,
    connector: &Connector,
    method: Method,
    path: &str,
    body: String,
) -> Outcome<T> {
    let address = pod.control_address.ok_or_else(|| Fault::Failed("its pod has no address".into()))?;
    let stream =
        TcpStream::connect(address).await.map_err(|error| Fault::Failed(format!("{address}: {error}")))?;
    let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
    let request = request.body(Bytes::from(body)).map_err(Fault::from_error)?;
    let answer = connector.send(stream, request).await.map_err(Fault::from_error)?;
    if !answer.status().is_success() {
        let text: String = String::from_utf8_lossy(answer.body()).chars().take(MAX_REFUSAL_CHARS).collect();
        return Err(Fault::Failed(format!("it answered {}: {text:?}", answer.status())));
    }
    // serde's message could repeat a part of the answer, which holds a password.
    serde_json::from_slice(answer.body())
        .map_err(|_| Fault::Failed("its answer is not what a runner sends".into()))
}
