//! The runner's own calls to its API server.

use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use playpen_api::{Invalid, Secret};
use playpen_https::Connector;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::addresses::API_SERVER;
use super::pki::Pki;
use crate::error::RunnerError;

/// How long one step of the start may take. The operator has a limit of its own for the whole.
const STEP_TIMEOUT: Duration = Duration::from_secs(4 * 60);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Api {
    connector: Connector,
    token: Option<Secret>,
}

/// Repeats `attempt` until it succeeds. Its error says what is lacking.
async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T, String>) -> Result<T, RunnerError> {
    let deadline = Instant::now() + STEP_TIMEOUT;
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(lack) if Instant::now() > deadline => return Err(RunnerError::ControlPlaneUnusable(lack)),
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

async fn connect(address: SocketAddrV4) -> Result<TcpStream, String> {
    TcpStream::connect(address).await.map_err(|error| format!("{address}: {error}"))
}

/// Waits until something listens at `address`.
pub(super) async fn accepts(address: SocketAddrV4) -> Result<(), RunnerError> {
    retry(async || connect(address).await.map(drop)).await
}

impl Api {
    /// With every right.
    pub fn new(pki: &Pki) -> Result<Self, RunnerError> {
        Ok(Self {
            connector: Connector::pinned(pki.server.certificate_pem(), Some(&pki.runner()?))?,
            token: None,
        })
    }

    /// As the holder of a token, or anonymously.
    pub fn unprivileged(pki: &Pki, token: Option<Secret>) -> Result<Self, RunnerError> {
        let connector = Connector::pinned(pki.server.certificate_pem(), None);
        Ok(Self {
            connector: connector.map_err(|error| RunnerError::ControlPlaneUnusable(error.to_string()))?,
            token,
        })
    }

    pub async fn is_ready(&self, server: SocketAddrV4) -> Result<(), RunnerError> {
        retry(async || self.call(server, Method::GET, "/readyz", None).await.map(drop)).await
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<(), RunnerError> {
        retry(async || self.call(API_SERVER, Method::POST, collection, Some(object)).await.map(drop)).await
    }

    pub async fn delete(&self, path: &str) -> Result<(), RunnerError> {
        retry(async || self.call(API_SERVER, Method::DELETE, path, None).await.map(drop)).await
    }

    /// Waits until there is an object at `path` that passes `test`.
    pub async fn until(&self, path: &str, test: impl Fn(&Value) -> bool) -> Result<(), RunnerError> {
        retry(async || {
            let object = serde_json::from_slice(&self.call(API_SERVER, Method::GET, path, None).await?);
            object.ok().filter(&test).map(drop).ok_or_else(|| format!("no controller has acted on {path}"))
        })
        .await
    }

    async fn call(
        &self,
        server: SocketAddrV4,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, String> {
        let mut request =
            Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into());
        let failed = |cause: &dyn std::fmt::Display| format!("{method} {path}: {cause}");
        let sent = self.connector.send(connect(server).await?, request.map_err(|error| failed(&error))?);
        let answer = timeout(CALL_TIMEOUT, sent)
            .await
            .map_err(|late| failed(&late))?
            .map_err(|error| failed(&error))?;
        match (&method, answer.status().as_u16()) {
            // The last two follow a try whose answer was lost.
            (_, 200..300) | (&Method::POST, 409) | (&Method::DELETE, 404) => Ok(answer.into_body()),
            (_, code) => Err(failed(&format_args!(
                "{code} {}",
                Invalid::quote(&String::from_utf8_lossy(answer.body()))
            ))),
        }
    }
}
