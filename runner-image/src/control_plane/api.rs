//! The runner's own calls to its API server.

use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use playpen_api::{Secret, text::one_line};
use playpen_https::Connector;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::addresses::API_SERVER;
use crate::error::RunnerError;

/// How long one step of the start may take. The operator has a limit of its own for the whole.
const STEP_TIMEOUT: Duration = Duration::from_secs(4 * 60);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Bounds an answer. The largest is a list of the nodes, or of the Services.
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Api {
    connector: Connector,
    token: Option<Secret>,
    /// How long a call is repeated.
    patience: Duration,
}

/// Repeats `attempt` until it succeeds. Its error says what is lacking.
async fn retry<T, F>(patience: Duration, attempt: impl Fn() -> F) -> Result<T, RunnerError>
where
    F: Future<Output = Result<T, String>>,
{
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(lack) if Instant::now() >= deadline => return Err(RunnerError::ControlPlaneUnusable(lack)),
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

async fn connect(address: SocketAddrV4) -> Result<TcpStream, String> {
    TcpStream::connect(address).await.map_err(|error| format!("{address}: {error}"))
}

/// Waits until something listens at `address`.
pub(super) async fn accepts(address: SocketAddrV4) -> Result<(), RunnerError> {
    retry(STEP_TIMEOUT, || connect(address)).await.map(drop)
}

/// Waits until the API server has the certificate that `pinned` trusts.
pub(super) async fn serves(pinned: &Connector) -> Result<(), RunnerError> {
    let greet =
        || async { pinned.connect(connect(API_SERVER).await?).await.map_err(|error| error.to_string()) };
    retry(STEP_TIMEOUT, greet).await.map(drop)
}

pub(super) fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

/// The members of an array, or none.
pub(super) fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A string, or an empty one.
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The path of an object, which must name its kind.
fn path_of(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
    let kind = text(&object["kind"]).to_lowercase();
    let name = text(&object["metadata"]["name"]);
    format!("/{root}/{version}{}/{}s/{name}", namespace.unwrap_or_default(), kind.trim_end_matches('s'))
}

impl Api {
    /// With the rights of the connector's certificate, or else of the token.
    pub fn new(connector: Connector, token: Option<Secret>) -> Self {
        Self { connector: connector.with_answer_limit(MAX_ANSWER_BYTES), token, patience: STEP_TIMEOUT }
    }

    /// Once it is claimed, a refusal may be its holder's doing, and will not pass.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    pub async fn is_ready(&self, server: SocketAddrV4, path: &str) -> Result<(), RunnerError> {
        retry(self.patience, || self.call(server, Method::GET, path, None)).await.map(drop)
    }

    pub async fn get(&self, path: &str) -> Result<Value, RunnerError> {
        self.until(path, |_| true).await
    }

    pub async fn write(&self, method: Method, path: &str, object: Option<&Value>) -> Result<(), RunnerError> {
        retry(self.patience, || self.call(API_SERVER, method.clone(), path, object)).await.map(drop)
    }

    /// Makes each, or sets the fields that it has.
    pub async fn apply(&self, objects: &[Value]) -> Result<(), RunnerError> {
        for object in objects {
            let path = path_of(object) + "?fieldManager=playpen&force=true";
            self.write(Method::PATCH, &path, Some(object)).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, object: &Value) -> Result<(), RunnerError> {
        self.write(Method::DELETE, &path_of(object), None).await
    }

    /// Waits until there is an object at `path` that passes `test`.
    pub async fn until(&self, path: &str, test: impl Fn(&Value) -> bool) -> Result<Value, RunnerError> {
        let read = || async {
            let object = serde_json::from_slice(&self.call(API_SERVER, Method::GET, path, None).await?);
            object.ok().filter(&test).ok_or_else(|| format!("no controller has acted on {path}"))
        };
        retry(self.patience, read).await
    }

    async fn call(
        &self,
        server: SocketAddrV4,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, String> {
        let kind = if method == Method::PATCH { "application/apply-patch+yaml" } else { "application/json" };
        let mut request = Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, kind);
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
                one_line(&String::from_utf8_lossy(answer.body()), 400)
            ))),
        }
    }
}
