//! The serial console as a two-way WebSocket. It starts with its history or, given `?since=reset`, with
//! what followed the last power-on or reset. [`playpen_api::console`] is what a client that waits for text adds.

use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::{HeaderValue, Uri};
use axum::response::Response;
use axum::routing::get;
use bytes::Bytes;
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use playpen_api::console::{MARKS_HEADER, MARKS_QUERY, Notice, Question};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::machine::{Console, MAX_VIEWERS, Principal, Role, Viewer};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::service::{Routes, Shared};

/// Bounds one message of input.
const MAX_INPUT_BYTES: usize = 64 << 10;

/// How long a viewer may refuse output before it loses its place.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a console may be quiet before a ping is sent, so that TCP notices a viewer that has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// Bounds the wait to say goodbye.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn routes(path: &str) -> Routes {
    Routes::new().route(path, get(open))
}

async fn open(
    State(service): Shared,
    Extension(principal): Extension<Principal>,
    uri: Uri,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, RedfishError> {
    // Whoever watches can type.
    principal.must_have(Role::Operator)?;
    let upgrade = upgrade?;
    let full = || RedfishError::Unavailable(format!("the console already has {MAX_VIEWERS} viewers"));
    let mut viewer = service.machine.console.view().ok_or_else(full)?;
    let asks_for = |wanted| uri.query().is_some_and(|query| query.split('&').any(|term| term == wanted));
    let has_marks = asks_for(MARKS_QUERY);
    if asks_for("since=reset") {
        viewer.skip_to_reset();
    }
    if !has_marks {
        viewer.skip_to_recent();
    }
    let upgrade = upgrade.max_frame_size(MAX_INPUT_BYTES).max_message_size(MAX_INPUT_BYTES);
    let mut response = upgrade.on_upgrade(async move |socket| {
        let (mut sink, stream) = socket.split();
        let (answers, unsent) = mpsc::channel(1);
        tokio::select! {
            _ = send_output(viewer, has_marks, unsent, &mut sink) => {}
            () = receive_input(stream, has_marks, answers, &service.machine.console) => {}
            () = service.machine.accounts.role_lost(principal, Role::Operator) => {}
            () = service.stop.cancelled() => {}
        }
        // The viewer may be gone already.
        let _ = timeout(CLOSE_TIMEOUT, sink.close()).await;
    });
    if has_marks {
        response.headers_mut().insert(MARKS_HEADER, HeaderValue::from_static("1"));
    }
    Ok(response)
}

/// Goes on until the viewer or the console is gone.
async fn send_output(
    mut viewer: Viewer,
    has_marks: bool,
    mut answers: mpsc::Receiver<Notice>,
    sink: &mut SplitSink<WebSocket, Message>,
) -> Option<()> {
    let mut send = async |message| timeout(SEND_TIMEOUT, sink.send(message)).await.ok()?.ok();
    let text = |notice: Notice| Message::text(serde_json::json!(notice).to_string());
    let mut sent_up_to = 0;
    loop {
        tokio::select! {
            // An answer must not wait for a guest that never stops printing.
            biased;
            Some(answer) = answers.recv() => send(text(answer)).await?,
            next = viewer.next() => {
                let (position, output) = next?;
                if has_marks && position != sent_up_to {
                    send(text(Notice::Position(position))).await?;
                }
                sent_up_to = position + output.len() as u64;
                send(Message::Binary(output)).await?;
            }
            () = tokio::time::sleep(PING_INTERVAL) => send(Message::Ping(Bytes::new())).await?,
        }
    }
}

async fn receive_input(
    mut stream: SplitStream<WebSocket>,
    has_marks: bool,
    answers: mpsc::Sender<Notice>,
    console: &Console,
) {
    while let Some(Ok(message)) = stream.next().await {
        match message {
            Message::Text(question) if has_marks => {
                let Ok(Question { id, matched }) = serde_json::from_str(&question) else { return };
                if let Some(text) = matched {
                    console.record_match(text);
                }
                // If nobody sends it, the connection is ending.
                let _ = answers.send(Notice::Answer { id, marks: console.marks() }).await;
            }
            Message::Binary(keys) => console.send_input(keys).await,
            Message::Text(keys) => console.send_input(keys.into()).await,
            Message::Ping(_) | Message::Pong(_) => {}
            Message::Close(_) => return,
        }
    }
}
