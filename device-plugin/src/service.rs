//! Answers the kubelet's calls about one device.

use std::future::ready;

use axum::{
    Router,
    extract::{Request, State},
    response::Response,
    routing::post,
};
use futures::{StreamExt, stream};
use playpen_api::host::Device;
use tokio::sync::watch;

use crate::{
    grpc::respond,
    messages::{
        self, AllocateRequest, AllocateResponse, ContainerResponse, DeviceSpec, ListAndWatchResponse, Slot,
    },
};

/// Any number of pods can share these devices, but the kubelet counts. This is more pods than a node runs.
pub const SLOTS: usize = 1000;

#[derive(Clone)]
pub struct Service {
    pub device: Device,
    /// Whether the node has it. Each open `ListAndWatch` holds a receiver.
    pub is_present: watch::Sender<bool>,
}

impl Service {
    pub fn router(self) -> Router {
        Router::new()
            .route(messages::GET_OPTIONS, post(options))
            .route(messages::LIST_AND_WATCH, post(list_and_watch))
            .route(messages::ALLOCATE, post(allocate))
            .with_state(self)
    }
}

/// With no option set, the kubelet makes no other calls than these three.
async fn options(request: Request) -> Response {
    respond(request, |()| stream::iter([()])).await
}

async fn list_and_watch(State(Service { device, is_present }): State<Service>, request: Request) -> Response {
    respond(request, |()| {
        let mut changes = is_present.subscribe();
        changes.mark_changed();
        let states = stream::unfold(changes, async |mut changes| {
            changes.changed().await.ok()?;
            let is_present = *changes.borrow_and_update();
            Some((is_present, changes))
        });
        states.map(move |is_present| slots(is_present || device.is_optional()))
    })
    .await
}

/// Their ids never change, since the kubelet remembers which pod has which across its restarts and ours.
fn slots(is_offered: bool) -> ListAndWatchResponse {
    let count = if is_offered { SLOTS } else { 0 };
    let slot = |number: usize| Slot { id: number.to_string(), health: "Healthy".into() };
    ListAndWatchResponse { devices: (0..count).map(slot).collect() }
}

async fn allocate(State(Service { device, is_present }): State<Service>, request: Request) -> Response {
    respond(request, |asked: AllocateRequest| {
        let file = DeviceSpec {
            container_path: device.path().into(),
            host_path: device.path().into(),
            permissions: "rw".into(),
        };
        // If a device that is needed has just gone, the runtime's error names it.
        let is_given = *is_present.borrow() || !device.is_optional();
        let container = ContainerResponse { devices: is_given.then_some(file).into_iter().collect() };
        let container_responses = vec![container; asked.container_requests.len()];
        stream::once(ready(AllocateResponse { container_responses }))
    })
    .await
}
