//! An API server that goes silent, on a paused clock.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Json, Router,
    response::{IntoResponse, Response},
    routing::get,
};
use futures::StreamExt;
use http::{StatusCode, Uri};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::cache::Cache;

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
async fn a_follower_whose_watch_has_missed_a_renewal_still_takes_over() {
    async fn replace(Json(mut lease): Json<Value>) -> Response {
        if lease["metadata"]["resourceVersion"] == "1" {
            return (StatusCode::CONFLICT, Json(json!({"status": "Failure", "code": 409}))).into_response();
        }
        lease["metadata"]["resourceVersion"] = "3".into();
        Json(lease).into_response()
    }
    let one = get(async || Json(lease("2"))).put(replace);
    let leases = leases(Router::new().route(LEASES, get(list)).route(&format!("{LEASES}/lease"), one));
    let (cache, owner) = (Cache::new(0, Arc::default()), OwnerReference::default());
    let (election, mut changes) = (leadership::Election::new(leases, "lease", "me"), cache.subscribe());
    tokio::select! {
        () = election.run(&owner, &cache, watch::channel(Default::default()).1, CancellationToken::new()) => {}
        _ = timeout(Duration::from_secs(25), changes.wait_for(|()| cache.is_leading())) => {}
    }
    assert!(cache.is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_start_that_gets_no_answer_fails_and_says_so() {
    let silent = Client::new(Router::new().fallback(pending::<()>), "default");
    assert!(owner(&silent).await.unwrap_err().to_string().contains("no answer in 5s"));
}
