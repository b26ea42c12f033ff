//! What both backends do alike: describing a runner, and calling its control API.

use std::sync::Arc;

use axum::body::Bytes;
use http::{Method, Request, header::CONTENT_TYPE};
use playpen_api::{
    Access, Architecture, Invalid,
    runner::{Bind, CLAIM_PATH, IDENTITY_PATH, Identity, RunnerSettings, RunnerSpec},
};
use playpen_https::Connector;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpStream;

use crate::{
    backend::{Fault, Outcome},
    model::{Pinned, Pod},
    pki::Pki,
};

pub(crate) struct Runners {
    pub pki: Arc<Pki>,
    pub settings: RunnerSettings,
}

impl Runners {
    /// The value of the variable that a runner is started with.
    pub fn spec(&self, architecture: Architecture, is_meant_to_emulate: bool) -> String {
        let authority = self.pki.authority().certificate_pem().to_owned();
        let mut settings = self.settings.clone();
        settings.require_kvm &= !is_meant_to_emulate;
        json!(RunnerSpec::new(architecture, authority, settings)).to_string()
    }

    pub async fn identify(&self, pod: &Pod) -> Outcome<Pinned> {
        let connector =
            Connector::first_contact(Some(&self.pki.leaves().client)).map_err(Fault::from_error)?;
        let identity: Identity = call(pod, &connector, Method::GET, IDENTITY_PATH, String::new()).await?;
        if identity.pod_uid != pod.meta.uid {
            return Err(Fault::Failed("another pod answers at its address".into()));
        }
        playpen_https::parse_certificates(&identity.certificate).map_err(Fault::from_error)?;
        Ok(Pinned { public_key: identity.public_key, certificate: identity.certificate })
    }

    pub async fn bind(&self, pod: &Pod, bind: &Bind) -> Outcome<Access> {
        let pinned = pod.pinned.as_ref().ok_or_else(|| Fault::Failed("its identity is not pinned".into()))?;
        let connector = Connector::pinned(&pinned.certificate, Some(&self.pki.leaves().client));
        call(pod, &connector.map_err(Fault::from_error)?, Method::PUT, CLAIM_PATH, json!(bind).to_string())
            .await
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
        let text = Invalid::quote(&String::from_utf8_lossy(answer.body()));
        return Err(Fault::Failed(format!("it answered {}: {text}", answer.status())));
    }
    // serde's message could repeat a part of the answer, which holds a password.
    serde_json::from_slice(answer.body())
        .map_err(|_| Fault::Failed("its answer is not what a runner sends".into()))
}
