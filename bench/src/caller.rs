//! The requests that are timed. Both kinds go through the same client, as the same ordinary user.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use http::{
    Request,
    header::{ACCEPT, CONTENT_TYPE},
    request::Builder,
};
use kube::Client;
use parking_lot::Mutex;
use playpen_api::{Allocation, BASE_PATH, PrivateKey, PublicKey};
use serde_json::{Value, json};

use crate::{cluster::NAMESPACE, peers};

/// The cheapest answer to a PATCH, and the one that the operator asks for itself.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub struct Caller {
    client: Client,
    public_key: PublicKey,
    serial: AtomicU64,
    granted: Mutex<HashSet<String>>,
}

/// A claim, and how long it took to get.
pub struct Claimed {
    pub key: String,
    pub pod: String,
    pub took: Duration,
}

impl Caller {
    pub fn new(client: Client) -> Self {
        let public_key = PrivateKey::generate().public_key();
        Self { client, public_key, serial: AtomicU64::new(0), granted: Mutex::default() }
    }

    /// A new key each time, or an alloc would be a replay and a PATCH would write nothing.
    fn unique(&self) -> String {
        format!("bench-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    async fn send(&self, request: Builder, body: Value) -> Result<(String, Duration)> {
        let request = request.body(body.to_string().into_bytes())?;
        let started = Instant::now();
        Ok((self.client.request_text(request).await?, started.elapsed()))
    }

    async fn post(&self, resource: &str, body: Value) -> Result<(String, Duration)> {
        let request =
            Request::post(format!("{BASE_PATH}/{resource}")).header(CONTENT_TYPE, "application/json");
        self.send(request, body).await.with_context(|| format!("POST {resource} failed"))
    }

    pub async fn alloc(&self) -> Result<Claimed> {
        let key = self.unique();
        let body = json!({"idempotencyKey": key, "wireGuardPublicKey": self.public_key});
        let (answer, took) = self.post("allocs", body).await?;
        let pod =
            serde_json::from_str::<Allocation>(&answer).context("an alloc's answer is not one")?.pod.name;
        ensure!(self.granted.lock().insert(pod.clone()), "the pod {pod} was given to two keys");
        Ok(Claimed { key, pod, took })
    }

    pub async fn dealloc(&self, key: &str) -> Result<()> {
        self.post("deallocs", json!({"idempotencyKey": key})).await.map(drop)
    }

    /// Changes one annotation of this client's peer pod.
    pub async fn patch(&self, client: usize) -> Result<Duration> {
        let request = Request::patch(format!("/api/v1/namespaces/{NAMESPACE}/pods/{}", peers::name(client)))
            .header(CONTENT_TYPE, "application/merge-patch+json")
            .header(ACCEPT, METADATA_ONLY);
        let body = json!({"metadata": {"annotations": {"bench": self.unique()}}});
        Ok(self.send(request, body).await.context("a bare PATCH failed")?.1)
    }
}
