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
//! The object's UID is the idempotency key. So however often the controller crashes or reconciles, one
//! object has one machine.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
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

async fn hold(machine: &TestMachine, playpen: &Client) -> Result<Action, Error> {
    let secrets = Api::<Secret>::namespaced(playpen.kubernetes(), &machine.namespace().unwrap_or_default());
    let owner = Vec::from_iter(machine.owner_ref(&()));
    match secrets.get_opt(&machine.name_any()).await? {
        // With the answer stored there is no more alloc, so a lost machine is never swapped for a blank one.
        Some(secret) if secret.owner_references() == owner => {}
        Some(_) => return Err(Invalid::new("a Secret of that name belongs to something else").into()),
        None => {
            let public_key = machine.spec.wire_guard_public_key.parse::<PublicKey>();
            let mut request =
                AllocRequest::runner(key(machine)?, public_key.map_err(|e| e.at("wireGuardPublicKey"))?);
            // If the pool is empty this joins its queue, and the next reconcile keeps the place.
            request.wait_seconds = Some(5);
            let answer = json!(playpen.alloc(&request).await?).to_string();

            let mut secret =
                Secret { string_data: Some([("alloc.json".into(), answer)].into()), ..Secret::default() };
            secret.metadata.name = Some(machine.name_any());
            secret.metadata.owner_references = Some(owner);
            secrets.create(&PostParams::default(), &secret).await?;
        }
    }
    let lifetime = playpen.renew(&key(machine)?, None).await?.ttl_seconds;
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
        Event::Apply(machine) => hold(&machine, &playpen).await,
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
    let definitions = Api::<CustomResourceDefinition>::all(playpen.kubernetes());
    let name = TestMachine::crd_name();
    definitions.patch(name, &PatchParams::apply(NAME), &Patch::Apply(TestMachine::crd())).await?;
    tokio::time::timeout(Duration::from_secs(60), await_condition(definitions, name, is_crd_established()))
        .await??;
    eprintln!("watching {name}");

    let retry = |machine: Arc<TestMachine>, error: &finalizer::Error<Error>, _| {
        eprintln!("{}: {error}", machine.name_any());
        Action::requeue(Duration::from_secs(5))
    };
    Controller::new(Api::all(playpen.kubernetes()), watcher::Config::default())
        .shutdown_on_signal()
        .run(reconcile, retry, Arc::new(playpen))
        .for_each(async |_| {})
        .await;
    Ok(())
}
