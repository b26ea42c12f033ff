//! Serves [`playpen_api::control_plane`] to the holder of the claim.

mod dials;
mod service;
mod snapshots;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use http::{StatusCode, header::AUTHORIZATION};
use playpen_api::control_plane::{ADDRESS, JOIN, LOGS, SETTINGS};
use playpen_api::lab::ControlPlaneSettings;
use playpen_api::{MAX_BODY_BYTES, Secret};
use tokio::sync::mpsc;

use self::service::{Service, Shared};
use super::cluster::Order;
use super::egress::Dials;
use super::logs::Logs;

/// Bounds the orders that are queued. More wait for room, up to the port's limit on connections.
const QUEUE: usize = 8;

/// A status, and why.
type Refusal = (StatusCode, String);

pub(super) fn router(token: Secret, dials: Arc<Dials>, logs: Arc<Logs>) -> (Router, mpsc::Receiver<Order>) {
    let (orders, queue) = mpsc::channel(QUEUE);
    let service = Arc::new(Service { orders, dials, snapshots: Default::default() });
    let read_settings = async |State(service): Shared| answer(service.order(Order::Settings).await);
    let serve_at = async |State(service): Shared, Json(address): Json<IpAddr>| {
        answer(service.order(|reply| Order::ServeAt(address, reply)).await)
    };
    let router = Router::new()
        .route(SETTINGS, get(read_settings).put(configure))
        .route(ADDRESS, put(serve_at))
        .route(JOIN, post(async |State(service): Shared| answer(service.order(Order::Join).await)))
        .route(
            &format!("{LOGS}/{{position}}"),
            get(move |Path(position)| std::future::ready(Json(logs.from(position)))),
        )
        .merge(dials::routes())
        .merge(snapshots::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(token, authenticate))
        .with_state(service);
    (router, queue)
}

async fn authenticate(
    State(token): State<Secret>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let offered =
        request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    match offered.is_some_and(|offered| token.matches(offered)) {
        true => Ok(next.run(request).await),
        false => Err((StatusCode::UNAUTHORIZED, "this is only for the holder of the claim".into())),
    }
}

fn answer<T>(outcome: Result<T, String>) -> Result<Json<T>, Refusal> {
    outcome.map(Json).map_err(|reason| (StatusCode::CONFLICT, reason))
}

async fn configure(
    State(service): Shared,
    Json(settings): Json<ControlPlaneSettings>,
) -> Result<Json<()>, Refusal> {
    settings.check().map_err(|invalid| (StatusCode::BAD_REQUEST, invalid.to_string()))?;
    answer(service.order(|reply| Order::Configure(settings, reply)).await)
}
