//! Snapshots and the contents of disks. [`playpen_api::snapshot`] says what each request does.

use std::sync::Arc;

use axum::Json;
use axum::body::Body as Stream;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post, put};
use http::{StatusCode, Uri, header};
use playpen_api::snapshot::{DISKS, MARK_SEEDED, SNAPSHOTS, Step, check_name};
use playpen_https::{body_reader, body_writer};
use serde_json::json;
use tokio::time::timeout;

use crate::machine::{Pause, Principal, Transaction};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::service::{Routes, Service, Shared};

/// Bounds a message on the WebSocket.
const MAX_STEP_BYTES: usize = 256;

type Answer<T = StatusCode> = Result<T, RedfishError>;

pub(crate) fn routes(system: &str) -> Routes {
    let list = async |State(service): Shared| Answer::Ok(Json(service.machine.shelf.list().await?));
    let import = |is_cold| {
        async move |State(service): Shared, uri: Uri, body: Stream| {
            let input = body_reader(body, true);
            service.machine.import_snapshot(name(&uri)?, is_cold, input).await?;
            Answer::Ok(StatusCode::NO_CONTENT)
        }
    };
    let one = format!("{system}{SNAPSHOTS}/{{name}}");
    Routes::new()
        .route(&format!("{system}{SNAPSHOTS}"), get(list))
        .route(&one, get(export).put(import(false)).delete(delete))
        .route(&format!("{one}/Cold"), put(import(true)))
        .route(&format!("{one}/Save"), transaction(Pause::ToSave))
        .route(&format!("{one}/Restore"), transaction(Pause::ToRestore))
        .route(&format!("{system}{DISKS}/{{index}}"), get(export_disk).put(import_disk))
        .route(&format!("{system}{MARK_SEEDED}"), post(mark_seeded))
        .route_layer(from_fn(require_holder))
}

/// A snapshot has every user's password, and a disk whatever the guest has.
async fn require_holder(request: Request, next: Next) -> Answer<Response> {
    let principal = request.extensions().get::<Principal>().ok_or(RedfishError::Unauthenticated)?;
    principal.must_be_holder()?;
    Ok(next.run(request).await)
}

/// The word of the path that follows `parent`.
fn word_after<'a>(uri: &'a Uri, parent: &str) -> &'a str {
    uri.path().split_once(parent).and_then(|(_, rest)| rest.split('/').nth(1)).unwrap_or_default()
}

fn name(uri: &Uri) -> Answer<String> {
    let name = word_after(uri, SNAPSHOTS);
    check_name(name).map(|()| name.into()).map_err(|invalid| RedfishError::Refused(invalid.to_string()))
}

fn slot(uri: &Uri) -> Answer<usize> {
    word_after(uri, DISKS).parse().map_err(|_| RedfishError::NotFound(uri.path().into()))
}

fn download(body: Stream) -> Response {
    ([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response()
}

async fn export(State(service): Shared, uri: Uri) -> Answer<Response> {
    let (body, output) = body_writer();
    service.machine.export_snapshot(&name(&uri)?, output).await?;
    Ok(download(body))
}

async fn delete(State(service): Shared, uri: Uri) -> Answer {
    service.machine.shelf.delete(&name(&uri)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn export_disk(State(service): Shared, uri: Uri) -> Answer<Response> {
    let (body, output) = body_writer();
    service.machine.export_disk(slot(&uri)?, output).await?;
    Ok(download(body))
}

async fn import_disk(State(service): Shared, uri: Uri, body: Stream) -> Answer {
    let input = body_reader(body, true);
    service.machine.import_disk(slot(&uri)?, input).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn mark_seeded(State(service): Shared, body: Body) -> Answer {
    let mut body = body.of_action("Unbounded.MarkSeeded");
    let seed = body.require("Seed", Member::text)?;
    body.finish()?;
    service.machine.shelf.mark_seeded(seed);
    Ok(StatusCode::NO_CONTENT)
}

fn transaction(purpose: Pause) -> MethodRouter<Arc<Service>> {
    let at_once = async move |State(service): Shared, uri: Uri| {
        let mut transaction = Transaction::begin(Arc::clone(&service.machine), purpose, name(&uri)?).await?;
        // A caller who hangs up must not cut the commit in two.
        let steps = tokio::spawn(async move {
            for step in Step::ALL {
                transaction.take(step).await?;
            }
            Answer::Ok(StatusCode::NO_CONTENT)
        });
        steps.await.map_err(|error| RedfishError::Unavailable(error.to_string()))?
    };
    let in_steps =
        async move |State(service): Shared,
                    uri: Uri,
                    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>| {
            let upgrade = upgrade?;
            let transaction = Transaction::begin(Arc::clone(&service.machine), purpose, name(&uri)?).await?;
            let upgrade = upgrade.max_frame_size(MAX_STEP_BYTES).max_message_size(MAX_STEP_BYTES);
            Answer::Ok(upgrade.on_upgrade(|socket| follow(transaction, socket)))
        };
    post(at_once).get(in_steps)
}

/// Takes the steps that the client sends, until the last, a failure, or the client has gone.
async fn follow(mut transaction: Transaction, mut socket: WebSocket) {
    let failure = loop {
        let step = match timeout(Step::PATIENCE, socket.recv()).await {
            Ok(Some(Ok(Message::Text(text)))) => serde_json::from_str(&text),
            Ok(Some(Ok(Message::Ping(_) | Message::Pong(_)))) => continue,
            _ => return,
        };
        let Ok(step) = step else { break Some("that is not a step".into()) };
        match transaction.take(step).await {
            Err(error) => break Some(error.to_string()),
            Ok(()) if step == Step::Resume => break None,
            Ok(()) => answer(&mut socket, None).await,
        }
    };
    // First, so that the client's next one does not find the machine busy.
    drop(transaction);
    answer(&mut socket, failure).await;
    // To close with pings unread would reset the connection, and might lose the answer.
    let _ = timeout(Step::PATIENCE, async { while let Some(Ok(_)) = socket.recv().await {} }).await;
}

async fn answer(socket: &mut WebSocket, failure: Option<String>) {
    // A client that has gone sends no further step.
    let _ = timeout(Step::PATIENCE, socket.send(Message::text(json!(failure).to_string()))).await;
}
