//! A Kubernetes controller that gives each `TestMachine` a Playpen machine for as long as it exists.
//!
//! ```sh
//! cargo run --example controller &
//! kubectl apply -f - <<END
//! apiVersion: examples.playpen.unbounded-cloud.io/v1
//! kind: TestMachine
//! metadata: {name: one}
//! spec: {wireGuardPublicKey: "$(wg genkey | tee private.key | wg pubkey)"}
//! END
//! kubectl get secret one    # the alloc answer
//! kubectl delete testmachine one
//! ```
//!
//! The object's UID is the idempotency key. So the controller stores nothing of its own, and however
//! often it crashes or reconciles, one object has one machine.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::Action,
        finalizer::{self, Event, finalizer},
        wait::{await_condition, conditions::is_crd_established},
        watcher,
    },
};
use playpen_client::{
    Client,
    api::{AllocRequest, IdempotencyKey, Invalid, PublicKey},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const NAME: &str = "examples.playpen.unbounded-cloud.io";

/// Asks for a machine. The answer goes into a Secret of the same name.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "examples.playpen.unbounded-cloud.io", version = "v1", kind = "TestMachine", namespaced)]
#[serde(rename_all = "camelCase")]
struct TestMachineSpec {
    /// The key of whoever will connect to it.
    wire_guard_public_key: String,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Playpen(#[from] playpen_client::Error),
    #[error(transparent)]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

fn key(machine: &TestMachine) -> Result<IdempotencyKey, Invalid> {
    machine.uid().unwrap_or_default().parse()
}

async fn claim(machine: &TestMachine, playpen: &Client) -> Result<Action, Error> {
    let public_key = machine.spec.wire_guard_public_key.parse::<PublicKey>();
    let mut request =
        AllocRequest::runner(key(machine)?, public_key.map_err(|e| e.at("wireGuardPublicKey"))?);
    // If the pool is empty this joins its queue, and the next reconcile keeps the place.
    request.wait_seconds = Some(5);
    let allocation = playpen.alloc(&request).await?;
    let lifetime = playpen.renew(&request.idempotency_key, None).await?.ttl_seconds;

    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": machine.name_any(), "ownerReferences": [machine.owner_ref(&())]},
        "stringData": {"alloc.json": json!(allocation).to_string()},
    });
    Api::<Secret>::namespaced(playpen.kubernetes(), &machine.namespace().unwrap_or_default())
        .patch(&machine.name_any(), &PatchParams::apply(NAME), &Patch::Apply(secret))
        .await?;
    Ok(lifetime
        .map_or(Action::await_change(), |seconds| Action::requeue(Duration::from_secs(seconds.into()) / 3)))
}

async fn reconcile(
    machine: Arc<TestMachine>,
    playpen: Arc<Client>,
) -> Result<Action, finalizer::Error<Error>> {
    let machines = Api::namespaced(playpen.kubernetes(), &machine.namespace().unwrap_or_default());
    // The finalizer is in place before the first alloc, so no machine can outlive its object.
    finalizer(&machines, &format!("{NAME}/release"), machine, async |event| match event {
        Event::Apply(machine) => claim(&machine, &playpen).await,
        Event::Cleanup(machine) => {
            Ok(playpen.dealloc(&key(&machine)?).await.map(|()| Action::await_change())?)
        }
    })
    .await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The controller has retries of its own.
    let playpen = Client::infer().await?.with_patience(Duration::ZERO);
    let (definitions, name) =
        (Api::<CustomResourceDefinition>::all(playpen.kubernetes()), TestMachine::crd_name());
    definitions.patch(name, &PatchParams::apply(NAME), &Patch::Apply(TestMachine::crd())).await?;
    await_condition(definitions, name, is_crd_established()).await?;
    eprintln!("watching {name}");

    let retry = |machine: Arc<TestMachine>, error: &finalizer::Error<Error>, _| {
        eprintln!("{}: {error}", machine.name_any());
        Action::requeue(Duration::from_secs(2))
    };
    Controller::new(Api::all(playpen.kubernetes()), watcher::Config::default())
        .shutdown_on_signal()
        .run(reconcile, retry, Arc::new(playpen))
        .for_each(async |_| {})
        .await;
    Ok(())
}
