//! Seeded histories, and scripted ones in which only what the script says goes wrong. The audit watches both.

mod binding;
mod control_planes;
mod declared;
mod histories;
mod labs;
mod mixed_labs;
mod nodes;
mod pools;
mod queue;
mod quotas;

use std::time::Duration;

use playpen_api::{Allocation, PoolCapacity, claim::Phase};
use tokio::time::sleep;

use super::{
    calls::{Call, Fate},
    clients::{Answer, Client},
    world::{self, Options, World},
};
use crate::{
    Refusal,
    model::{Pod, PodState},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// How many orders of its tasks each script is tried in.
const ORDERS: u64 = 8;

/// Runs a script in a world that has not booted, and prints the history if it fails.
fn script<F>(steps: impl Fn(World) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    for seed in 0..ORDERS {
        let report = world::run(Options { seed, traced: true, unguarded: None }, &steps);
        if let Err(complaint) = report.verdict {
            println!("{}", report.trace.join("\n"));
            panic!("seed {seed}: {complaint}");
        }
    }
}

/// A call that takes this long to arrive.
fn delayed(delay: Duration) -> Fate {
    Fate::Answered(delay, Duration::ZERO)
}

#[track_caller]
fn granted(answer: Answer<Allocation>) -> Allocation {
    answer.expect("an answer").expect("a machine")
}

#[track_caller]
fn refused<T: std::fmt::Debug>(answer: Answer<T>) -> Refusal {
    answer.expect("an answer").expect_err("a refusal")
}

impl World {
    /// Boots, and gives the amd64 pool a second to fill.
    async fn warm(&self, target: usize) {
        self.lock().config.amd64_count = target;
        self.boot();
        sleep(SECOND).await;
    }

    fn trap(&self, call: Call, fate: Fate) {
        self.lock().traps.push((call, fate));
    }

    /// Leaves the pools as they are, so that a script knows which pods there are to be had.
    fn stop_reconciling(&self) {
        self.lock().set_leaders([false, false]);
    }

    fn pods(&self) -> Vec<Pod> {
        self.lock().cluster.objects.pods.values().cloned().collect()
    }

    fn pod(&self, name: &str) -> Option<Pod> {
        self.lock().cluster.objects.pods.get(name).cloned()
    }

    fn claimed_pods(&self) -> Vec<String> {
        self.pods().into_iter().filter(|pod| pod.owner.is_some()).map(|pod| pod.meta.name).collect()
    }

    fn set_pod_state(&self, name: &str, next: PodState) {
        self.change(|state| state.set_pod_state(name, next));
    }

    fn calls_of(&self, kind: Call) -> usize {
        self.lock().calls.iter().filter(|(call, _)| *call == kind).count()
    }

    /// What a replica says of the amd64 pool.
    fn capacity(&self, replica: usize) -> PoolCapacity {
        self.with(|state| {
            state.replicas[replica].indexes().unwrap().inventory.capacity(&state.pools()[0], state.now())
        })
    }
}

impl Client {
    fn waiting(mut self, seconds: u32) -> Self {
        self.request.wait_seconds = Some(seconds);
        self
    }

    fn phase(&self) -> Option<Phase> {
        self.world.lock().cluster.objects.claims.get(&self.claim).map(|claim| claim.status.phase)
    }
}
