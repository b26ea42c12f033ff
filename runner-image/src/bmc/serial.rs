//! The serial console as a two-way WebSocket. It starts with its history or, given `?since=reset`, with
//! what followed the last power-on or reset.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::Uri;
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use tokio::time::timeout;

use super::error::Refusal;
use super::login::Caller;
use super::users::Role;
use super::{Routes, Shared};
use crate::console::{Console, MAX_VIEWERS, Viewer};

/// Bounds one message of input.
const MAX_INPUT_BYTES: usize = 64 << 10;

/// How long a viewer may refuse output before it loses its seat.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a console may be quiet before a ping is sent, so that TCP notices a viewer that has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// Bounds the wait to say goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn routes(path: &str) -> Routes {
    Routes::new().route(path, get(open))
}

async fn open(
    State(bmc): Shared,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Refusal> {
    // Whoever watches can type.
    caller.must_have(Role::Operator)?;
    let upgrade = upgrade.map_err(|rejection| Refusal::NotWebSocket(rejection.body_text()))?;
    let full = || Refusal::Unavailable(format!("the console already has {MAX_VIEWERS} viewers"));
    let mut viewer = bmc.vm.console.view().ok_or_else(full)?;
    if uri.query().is_some_and(|query| query.split('&').any(|term| term == "since=reset")) {
        viewer.skip_to_reset();
    }
    let upgrade = upgrade.max_frame_size(MAX_INPUT_BYTES).max_message_size(MAX_INPUT_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let (mut sink, stream) = socket.split();
        tokio::select! {
            () = send_output(viewer, &mut sink) => {}
            () = receive_input(stream, &bmc.vm.console) => {}
            () = caller.loses(Role::Operator, &bmc) => {}
            () = bmc.stop.cancelled() => {}
        }
        // The viewer may be gone already.
        let _ = timeout(CLOSE_TIMEOUT, sink.close()).await;
    }))
}

async fn send_output(mut viewer: Viewer, sink: &mut SplitSink<WebSocket, Message>) {
    loop {
        let message = match timeout(PING_INTERVAL, viewer.next()).await {
            Ok(Some(output)) => Message::Binary(output),
            Ok(None) => return,
            Err(_quiet) => Message::Ping(Bytes::new()),
        };
        if !matches!(timeout(SEND_TIMEOUT, sink.send(message)).await, Ok(Ok(()))) {
            return;
        }
    }
}

async fn receive_input(mut stream: SplitStream<WebSocket>, console: &Console) {
    while let Some(Ok(message)) = stream.next().await {
        match message {
            Message::Binary(keys) => console.send_input(keys).await,
            Message::Text(keys) => console.send_input(keys.into()).await,
            Message::Ping(_) | Message::Pong(_) => {}
            Message::Close(_) => return,
        }
    }
}
