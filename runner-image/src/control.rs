//! What the operator and the kubelet ask of a runner. [`playpen_protocol`] has the protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use http::StatusCode;
use playpen_api::MAX_BODY_BYTES;
use playpen_protocol::{CLAIM_PATH, IDENTITY_PATH};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

/// The binds that are queued. More wait for room, up to the port's limit on connections.
const QUEUE: usize = 8;

/// A bind for the runner to decide. It is handed over, and not carried out by the request's own future, so
/// that a caller who hangs up cannot leave it half done.
pub(crate) struct BindRequest<B, A> {
    pub bind: B,
    pub reply: oneshot::Sender<Result<A, BindError>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BindError {
    #[error("the bind cannot be used: {0}")]
    Invalid(String),
    #[error("this runner belongs to another claim or key, and will never serve a second")]
    Taken,
    /// No runner of its pool would do better.
    #[error("{0}")]
    Impossible(String),
    #[error("{0}")]
    Failed(String),
    #[error("this runner is stopping")]
    Stopping,
}

impl IntoResponse for BindError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Impossible(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Taken => StatusCode::CONFLICT,
            Self::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.to_string()).into_response()
    }
}

/// The control API. It trusts every request, so it must be served only to the operator's certificate.
pub(crate) fn router<B, A>(identity: impl Serialize) -> (Router, mpsc::Receiver<BindRequest<B, A>>)
where
    B: DeserializeOwned + Send + 'static,
    A: Serialize + Send + 'static,
{
    let (binds, queue) = mpsc::channel(QUEUE);
    let router = Router::new()
        .route(IDENTITY_PATH, get(Json(serde_json::json!(identity))))
        .route(CLAIM_PATH, put(claim::<B, A>))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(binds);
    (router, queue)
}

async fn claim<B: DeserializeOwned, A>(
    State(binds): State<mpsc::Sender<BindRequest<B, A>>>,
    body: Bytes,
) -> Result<Json<A>, BindError> {
    let bind = serde_json::from_slice(&body).map_err(|error| BindError::Invalid(error.to_string()))?;
    let (reply, answer) = oneshot::channel();
    binds.send(BindRequest { bind, reply }).await.map_err(|_| BindError::Stopping)?;
    answer.await.unwrap_or(Err(BindError::Stopping)).map(Json)
}

/// `/healthz`, and `/readyz`, which follows `ready`.
pub(crate) fn probes(ready: Arc<AtomicBool>) -> Router {
    let readiness = async |State(ready): State<Arc<AtomicBool>>| match ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "it is being prepared\n"),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).with_state(ready)
}
