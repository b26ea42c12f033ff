//! The table of routes, and the smallest of them.

use axum::{
    Json, Router,
    extract::State,
    middleware::from_fn_with_state,
    response::IntoResponse,
    routing::{get, post},
};
use http::{Method, Uri, header::CONTENT_TYPE};
use playpen_api::{BASE_PATH, GROUP, Invalid, VERSION};
use serde_json::{Value, json};

use super::{Api, claims, discovery, middleware, openapi};
use crate::{Refusal, RefusalKind, tenants::Caller};

/// Adds the routes that both platforms have to those of one.
pub(crate) fn router(api: Api, mut router: Router<Api>) -> Router {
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
        .layer(from_fn_with_state(api.clone(), middleware::authenticate))
        .with_state(api.clone())
        .merge(probes(api))
}

/// The routes that need no credentials.
pub(crate) fn probes(api: Api) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(api)
}

async fn readiness(State(api): State<Api>) -> Result<&'static str, Refusal> {
    let storage = api.service.store.backend.obstacle();
    let obstacle = if api.service.draining.is_cancelled() {
        "it is shutting down"
    } else if !api.service.store.indexes.is_synced() {
        "it has not listed pods, claims, nodes and pools yet"
    } else if !api.auth.is_ready() {
        "it has not read the front proxy's certificate authority yet"
    } else if let Some(obstacle) = &storage {
        obstacle
    } else {
        return Ok("ok\n");
    };
    Err(RefusalKind::ServiceUnavailable.because(format!("the operator is not ready: {obstacle}")))
}

async fn metrics(State(api): State<Api>) -> impl IntoResponse {
    let text = api.service.metrics.render(&api.service.capacity(), api.service.store.indexes.is_leading());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn capacity(State(api): State<Api>, caller: Caller) -> Result<Json<Value>, Refusal> {
    // The API server takes a GET of a collection for a list, and has checked that verb already.
    api.auth.authorize(&caller, "list", "capacity").await?;
    api.service.synced().await?;
    // kubectl prints only what looks like an object.
    let mut object = json!(api.service.capacity());
    object["apiVersion"] = format!("{GROUP}/{VERSION}").into();
    object["kind"] = "Capacity".into();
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
