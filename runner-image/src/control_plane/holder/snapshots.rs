//! The control plane's part in a lab's snapshot. It is read and put back while the machines are paused.

use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, State};
use axum::routing::{delete, get};
use playpen_api::snapshot::{MAX_SNAPSHOTS, SNAPSHOTS, Step, check_name};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::service::{Routes, Service, Shared};
use crate::control_plane::addresses::ETCD;
use crate::control_plane::cluster::Order;
use crate::control_plane::etcd::{self, Contents, MAX_BYTES};

#[derive(Clone, Copy, Deserialize)]
enum Verb {
    Save,
    Restore,
}

pub(super) fn routes() -> Routes {
    let open = async |State(service): Shared,
                      Path((name, verb)): Path<(String, Verb)>,
                      upgrade: WebSocketUpgrade| {
        upgrade
            .max_message_size(1024)
            .on_upgrade(async move |socket| _ = take_steps(&service, &name, verb, socket).await)
    };
    let remove =
        async |State(service): Shared, Path(name): Path<String>| _ = service.snapshots.lock().remove(&name);
    Routes::new()
        .route(&format!("{SNAPSHOTS}/{{name}}/{{verb}}"), get(open))
        .route(&format!("{SNAPSHOTS}/{{name}}"), delete(remove))
}

/// Nothing changes before the commit, so a holder that goes away leaves nothing to undo.
async fn take_steps(service: &Service, name: &str, verb: Verb, mut socket: WebSocket) -> Option<()> {
    let mut contents = Arc::default();
    for step in Step::ALL {
        let asked = loop {
            if let Message::Text(text) = timeout(Step::PATIENCE, socket.recv()).await.ok()??.ok()? {
                break text;
            }
        };
        serde_json::from_str(&asked).ok().filter(|asked: &Step| *asked == step)?;
        let failure = match (verb, step) {
            (Verb::Save, Step::Prepare) => read(service, name).await.map(|read| contents = read.into()).err(),
            (Verb::Save, Step::Commit) => {
                service.snapshots.lock().insert(name.into(), Arc::clone(&contents)).and(None)
            }
            (Verb::Restore, Step::Pause) => match service.snapshots.lock().get(name) {
                Some(saved) => {
                    contents = Arc::clone(saved);
                    None
                }
                None => Some(format!(
                    "it has no snapshot {name}; one that was saved with --machine is restored with it too"
                )),
            },
            (Verb::Restore, Step::Commit) => {
                service.order(|reply| Order::Restore(Arc::clone(&contents), reply)).await.err()
            }
            _ => None,
        };
        socket.send(Message::text(json!(failure).to_string())).await.ok().filter(|()| failure.is_none())?;
    }
    Some(())
}

async fn read(service: &Service, name: &str) -> Result<Contents, String> {
    check_name(name).map_err(|invalid| invalid.to_string())?;
    service.order(Order::CheckRestart).await?;
    let contents = etcd::read(ETCD).await?;
    let all = service.snapshots.lock();
    let others =
        Vec::from_iter(all.iter().filter(|(other, _)| *other != name).map(|(_, other)| other.bytes()));
    if others.len() >= MAX_SNAPSHOTS || others.iter().sum::<usize>() + contents.bytes() > MAX_BYTES {
        return Err(format!(
            "it keeps at most {MAX_SNAPSHOTS} snapshots, of {} MiB in all; delete one",
            MAX_BYTES >> 20
        ));
    }
    Ok(contents)
}
