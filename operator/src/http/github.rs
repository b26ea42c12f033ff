//! GitHub's `workflow_job` webhook.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{Request, State},
    routing::post,
};
use http::HeaderMap;
use playpen_api::Invalid;
use ring::hmac;
use tokio::sync::{Mutex, Semaphore};

use super::input;
use crate::{
    Error, Refusal, RefusalKind,
    autoscaling::{Delivery, Jobs},
    backend::BackendError,
    model::JOBS_NOTE,
    store::Store,
};

pub(super) const PATH: &str = "/github";

/// An event is some 10 KiB, and more for a job of many steps.
const MAX_EVENT_BYTES: usize = 512 << 10;

/// Bounds the events in progress, and so the memory that strangers can make us hold: one is read before its signature
/// can be checked.
const MAX_EVENTS: usize = 64;

/// GitHub gives up after 10 s.
const RECORD_TIMEOUT: Duration = Duration::from_secs(9);

/// How often a write is tried. Only other replicas contend for it.
const MAX_WRITES: usize = 16;

struct Webhook {
    store: Store,
    secret_file: PathBuf,
    room: Semaphore,
    writing: Mutex<()>,
}

pub(super) fn router(store: Store, secret_file: PathBuf) -> Router {
    let webhook = Webhook { store, secret_file, room: Semaphore::new(MAX_EVENTS), writing: Mutex::new(()) };
    Router::new().route(PATH, post(deliver)).with_state(Arc::new(webhook))
}

/// It is read for each event, so that a new secret needs no restart.
pub(crate) fn read_secret(path: &Path) -> Result<hmac::Key, Error> {
    let unusable = |cause| Error::State { path: path.into(), cause };
    let text = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(unusable("it is empty, and should hold the webhook's secret".into())),
        secret => Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

async fn deliver(State(webhook): State<Arc<Webhook>>, request: Request) -> Result<String, Refusal> {
    let (head, body) = request.into_parts();
    let forged = || {
        RefusalKind::Forbidden
            .because("X-Hub-Signature-256 is missing or wrong; give the webhook this server's secret")
    };
    let signature = header(&head.headers, "x-hub-signature-256").strip_prefix("sha256=");
    let signature = signature.and_then(|digits| hex::decode(digits).ok()).ok_or_else(forged)?;
    let key = read_secret(&webhook.secret_file).map_err(|error| {
        tracing::warn!(%error, "cannot check an event");
        RefusalKind::ServiceUnavailable.because("the server cannot read its secret")
    })?;
    let _permit = webhook
        .room
        .try_acquire()
        .map_err(|_| RefusalKind::TooManyRequests.because("too many events at once"))?;
    let body = input::read(body, MAX_EVENT_BYTES).await?;
    hmac::verify(&key, &body, &signature).map_err(|_| forged())?;
    if header(&head.headers, "x-github-event") != "workflow_job" {
        return Ok("only workflow_job events warm machines\n".into());
    }
    let late =
        |_| RefusalKind::ServiceUnavailable.because("the event was not recorded in time; redeliver it");
    Ok(tokio::time::timeout(RECORD_TIMEOUT, webhook.record(&parse(&body)?)).await.map_err(late)?? + "\n")
}

/// GitHub sends JSON as it is, or by default as the field `payload` of a form.
fn parse(body: &[u8]) -> Result<Delivery, Invalid> {
    let form = form_urlencoded::parse(body).next().filter(|(name, _)| name == "payload");
    serde_json::from_slice(form.as_ref().map_or(body, |(_, json)| json.as_bytes())).map_err(|error| {
        Invalid::new(format!("the body is not a workflow_job event: {}", Invalid::quote(&error.to_string())))
    })
}

impl Webhook {
    async fn record(&self, delivery: &Delivery) -> Result<String, Refusal> {
        if !self.store.indexes.is_synced() {
            return Err(Refusal::starting());
        }
        let pools = self.store.indexes.pools.all();
        let _turn = self.writing.lock().await;
        for _ in 0..MAX_WRITES {
            let (before, version) = self.store.read_note::<Jobs>(JOBS_NOTE).await?;
            let mut jobs = before.clone();
            let full = || {
                RefusalKind::TooManyRequests.because("machines are being warmed for too many jobs already")
            };
            let outcome = jobs.record(delivery, &pools, self.store.now()).ok_or_else(full)?;
            let written =
                if jobs == before { Ok(()) } else { self.store.write_note(JOBS_NOTE, version, &jobs).await };
            if written != Err(BackendError::Conflict) {
                return Ok(written.map(|()| outcome)?);
            }
        }
        Err(BackendError::Conflict.into())
    }
}
