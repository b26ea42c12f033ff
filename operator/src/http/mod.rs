//! The HTTP API.

mod claims;
mod discovery;
mod entrance;
pub(crate) mod github;
pub(crate) mod input;
mod openapi;
pub(crate) mod public;
pub(crate) mod status;
mod watch;

use std::net::SocketAddr;

use async_trait::async_trait;
use axum::{
    Json, Router,
    extract::State,
    middleware,
    response::IntoResponse,
    routing::{get, post},
};
use http::{Method, Uri, header::CONTENT_TYPE, request::Parts};
use playpen_api::{BASE_PATH, GROUP, Invalid, VERSION};
use playpen_https::ClientAuth;
use serde_json::{Value, json};

use crate::{Error, Operator, Refusal, RefusalKind, tenants::Caller};

/// Decides who gets in.
#[async_trait]
pub(crate) trait Gate: Send + Sync {
    fn client_auth(&self) -> ClientAuth;

    fn authenticate(&self, request: &Parts) -> Result<Caller, Refusal>;

    async fn authorize(
        &self,
        caller: &Caller,
        verb: &'static str,
        resource: &'static str,
    ) -> Result<(), Refusal>;

    /// If the caller is a token whose pools `authenticate` cannot list, finds out whether `pool` is among them.
    async fn confine(&self, _caller: &mut Caller, _pool: Option<String>) -> Result<(), Refusal> {
        Ok(())
    }

    /// Fits the addresses of an answer to where the caller is.
    fn direct(&self, _caller: &Caller, _allocation: &mut playpen_api::Allocation) {}

    /// Routes that only this backend has.
    fn routes(&self) -> Router<Operator> {
        Router::new()
    }

    /// Whether it knows whom to trust yet.
    fn is_ready(&self) -> bool {
        true
    }

    /// Tells callers where the API is, if they have no other way to know.
    fn listening(&self, _address: SocketAddr) -> Result<(), Error> {
        Ok(())
    }

    /// Keeps trust up to date, and tells `operator` of tokens that end. It returns only if the operator cannot go on.
    async fn maintain(&self, operator: &Operator) -> Error;
}

pub(crate) fn router(operator: Operator) -> Router {
    let mut router = operator.0.gate.routes();
    for (path, methods) in [
        ("/apis".to_owned(), get(discovery::groups)),
        (format!("/apis/{GROUP}"), get(discovery::group)),
        (BASE_PATH.to_owned(), get(discovery::resources)),
        (format!("{BASE_PATH}/allocs"), post(claims::alloc).get(claims::list)),
        (format!("{BASE_PATH}/deallocs"), post(claims::dealloc)),
        (format!("{BASE_PATH}/renewals"), post(claims::renew)),
        (format!("{BASE_PATH}/identities"), post(claims::identify)),
        (format!("{BASE_PATH}/revocations"), post(claims::revoke)),
        (format!("{BASE_PATH}/capacity"), get(capacity)),
        ("/openapi/v3".to_owned(), get(openapi::index)),
        (format!("/openapi/v3{BASE_PATH}"), get(openapi::document)),
    ] {
        router = router.route(&path, methods.clone()).route(&format!("{path}/"), methods);
    }
    router
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_such_path)
        .layer(middleware::from_fn_with_state(operator.clone(), entrance::admit))
        .with_state(operator.clone())
        .merge(probes(operator))
}

/// The routes that need no credentials.
pub(crate) fn probes(operator: Operator) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(operator)
}

async fn readiness(State(operator): State<Operator>) -> Result<&'static str, Refusal> {
    let storage = operator.0.allocator.store.backend.obstacle();
    let obstacle = if operator.0.allocator.draining.is_cancelled() {
        "it is shutting down"
    } else if !operator.cache().is_synced() {
        "it has not listed pods, claims, nodes and pools yet"
    } else if !operator.0.gate.is_ready() {
        "it has not read the front proxy's certificate authority yet"
    } else if let Some(obstacle) = &storage {
        obstacle
    } else {
        return Ok("ok\n");
    };
    Err(RefusalKind::ServiceUnavailable.because(format!("the operator is not ready: {obstacle}")))
}

async fn metrics(State(operator): State<Operator>) -> impl IntoResponse {
    let text = operator.0.metrics.render(&operator.capacity(), operator.cache().is_leading());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn capacity(State(operator): State<Operator>, caller: Caller) -> Result<Json<Value>, Refusal> {
    // The API server takes a GET of a collection for a list, and has checked that verb already.
    operator.0.gate.authorize(&caller, "list", "capacity").await?;
    operator.synced().await?;
    // kubectl prints only what looks like an object.
    let mut object = json!(operator.capacity());
    (object["apiVersion"], object["kind"]) = (format!("{GROUP}/{VERSION}").into(), "Capacity".into());
    object["metadata"] = json!({"name": "playpen"});
    Ok(Json(object))
}

async fn no_such_path(_: Caller, uri: Uri) -> Refusal {
    let path = Invalid::quote(uri.path());
    RefusalKind::NotFound
        .because(format!("there is no {path}; {BASE_PATH}/ has allocs, deallocs, renewals, identities, revocations and capacity"))
}

async fn wrong_method(_: Caller, method: Method) -> Refusal {
    let method = Invalid::quote(method.as_str());
    RefusalKind::MethodNotAllowed.because(format!(
        "this path does not take {method}; GET allocs or capacity, and POST to allocs or the others"
    ))
}
