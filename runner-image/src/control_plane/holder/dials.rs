//! Hands the API server's dials to the holder, and takes the connections that it makes.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};
use playpen_api::control_plane::{DIALS, Dial, Refusal, UPGRADE};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};

use super::service::{Routes, Shared};
use crate::control_plane::egress::Dials;

const MAX_MESSAGE_BYTES: usize = 4096;

/// Each end takes the other for gone after three of these without a sign of it.
const PING_PERIOD: Duration = Duration::from_secs(5);

pub(super) fn routes() -> Routes {
    Routes::new().route(DIALS, get(listen)).route(&format!("{DIALS}/{{id}}"), get(connect))
}

async fn listen(State(service): Shared, upgrade: WebSocketUpgrade) -> Response {
    // Before the answer, so that none is refused after it.
    let wanted = service.dials.take_over();
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    upgrade.on_upgrade(async move |socket| _ = pass_on(wanted, socket, &service.dials).await)
}

async fn pass_on(mut wanted: mpsc::Receiver<Dial>, mut socket: WebSocket, dials: &Dials) -> Option<()> {
    let mut pings = interval(PING_PERIOD);
    let mut last_heard = Instant::now();
    while last_heard.elapsed() < 3 * PING_PERIOD {
        tokio::select! {
            dial = wanted.recv() => socket.send(Message::text(json!(dial?).to_string())).await.ok()?,
            _ = pings.tick() => socket.send(Message::Ping(Default::default())).await.ok()?,
            message = socket.recv() => {
                last_heard = Instant::now();
                if let Message::Text(text) = message?.ok()? {
                    let Refusal { id, reason } = serde_json::from_str(&text).ok()?;
                    dials.settle(id, Err(reason));
                }
            }
        }
    }
    None
}

async fn connect(State(service): Shared, Path(id): Path<u64>, request: Request) -> impl IntoResponse {
    let upgrade = hyper::upgrade::on(request);
    // It ends as soon as the answer has gone, or the connection.
    tokio::spawn(async move { service.dials.settle(id, upgrade.await.map_err(|error| error.to_string())) });
    (StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, UPGRADE)])
}
