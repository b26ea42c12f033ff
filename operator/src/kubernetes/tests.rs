//! An API server that goes silent, on a paused clock.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{Json, Router, routing::get};
use futures::StreamExt;
use http::{StatusCode, Uri};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{backend::Feed, model::Event};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

fn lease(version: &str) -> Value {
    json!({"metadata": {"name": "lease", "resourceVersion": version}, "spec": {"holderIdentity": "dead"}})
}

/// Lists the Lease at version 1, and never answers a watch.
async fn list(uri: Uri) -> Json<Value> {
    if uri.query().is_some_and(|query| query.contains("watch=true")) {
        pending::<()>().await;
    }
    Json(json!({"metadata": {"resourceVersion": "1"}, "items": [lease("1")]}))
}

fn leases(router: Router) -> Api<Lease> {
    Api::default_namespaced(Client::new(router, "default"))
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_never_answered_is_sent_again() {
    static ASKED: AtomicBool = AtomicBool::new(false);
    let deaf_at_first = async |uri| if ASKED.swap(true, Relaxed) { list(uri).await } else { pending().await };
    let mut states = watches::object(leases(Router::new().route(LEASES, get(deaf_at_first))), "lease");
    assert!(timeout(Duration::from_secs(40), states.next()).await.unwrap().unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_watch_is_silent_and_whose_first_read_hangs_still_takes_over() {
    static ASKED: AtomicBool = AtomicBool::new(false);
    let stored = Arc::new(parking_lot::Mutex::new(lease("2")));
    let read = {
        let stored = stored.clone();
        async move || if ASKED.swap(true, Relaxed) { Json(stored.lock().clone()) } else { pending().await }
    };
    let patch = async move |body: String| {
        let patch: Value = serde_json::from_str(&body).unwrap();
        let mut stored = stored.lock();
        patch["spec"]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| stored["spec"][key] = value.clone());
        Json(stored.clone())
    };
    let exists =
        (StatusCode::CONFLICT, Json(json!({"status": "Failure", "reason": "AlreadyExists", "code": 409})));
    let router = Router::new()
        .route(LEASES, get(list).post(exists))
        .route(&format!("{LEASES}/lease"), get(read).patch(patch));
    let client = Client::new(router, "default");
    let owner = &OwnerReference::default();
    let election =
        leadership::Election { client, namespace: "default", name: "lease", identity: "me", owner };

    let leads = CancellationToken::new();
    let told = leads.clone();
    let feed: Feed = Arc::new(move |event| {
        if matches!(event, Event::Leading(true)) {
            told.cancel();
        }
    });
    let run = election.run(&feed, watch::channel(Default::default()).1, leads);
    timeout(Duration::from_secs(25), run).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_start_that_gets_no_answer_fails_and_says_so() {
    let silent = Client::new(Router::new().fallback(pending::<()>), "default");
    assert!(owner(&silent).await.unwrap_err().to_string().contains("no answer in 5s"));
}
