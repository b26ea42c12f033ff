//! Tells each `Pool` how it is doing.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use playpen_api::{PoolCapacity, pool::PoolStatus};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::declared::Declared;
use crate::{
    backend::BackendError,
    index::Snapshot,
    model::{Availability, Pool},
    store::Store,
};

/// The least time between two writes to one pool, whose counts change with every claim.
const SPACING: Duration = Duration::from_millis(500);

/// Bounds the writes in flight.
const MAX_WRITES: usize = 8;

/// Whether it holds, the reason, and the message.
type Finding = (bool, &'static str, String);

/// Runs until it is dropped.
pub(super) async fn report(store: &Store, mut fleet: watch::Receiver<Vec<Declared>>) {
    let mut changes = store.indexes.inventory.subscribe();
    loop {
        changes.mark_unchanged();
        let all = fleet.borrow_and_update().clone();
        let is_idle = all.is_empty();
        if !is_idle && store.indexes.is_synced() && store.indexes.is_leading() {
            let failed = write(store, all).await;
            sleep(SPACING).await;
            if failed {
                continue;
            }
        }
        tokio::select! {
            biased;
            _ = fleet.changed() => {}
            _ = changes.changed(), if !is_idle => {}
        }
    }
}

/// Writes the statuses that have changed, and says whether any write failed.
async fn write(store: &Store, all: Vec<Declared>) -> bool {
    let snapshot = store.indexes.inventory.snapshot();
    let now = store.now();
    let with_status = all.into_iter().map(|declared| {
        let capacity = declared.pool.as_ref().map(|pool| store.indexes.inventory.capacity(pool, now));
        (status(&declared, &capacity.unwrap_or_default(), &snapshot, now), declared.declaration)
    });
    let changed: Vec<_> = with_status.filter(|(status, declaration)| *status != declaration.status).collect();
    let writes = stream::iter(changed).map(|(status, declaration)| async move {
        // After a conflict, the watch brings the newer version.
        let Err(BackendError::Failed(cause)) = store.update_pool(&declaration, &status).await else {
            return false;
        };
        tracing::warn!(pool = declaration.meta.name, cause, "reconciling failed");
        true
    });
    writes.buffer_unordered(MAX_WRITES).collect::<Vec<_>>().await.contains(&true)
}

fn status(declared: &Declared, capacity: &PoolCapacity, snapshot: &Snapshot, now: Timestamp) -> PoolStatus {
    let declaration = &declared.declaration;
    let mut status = declared.declaration.status.clone();
    status.observed_generation = declaration.generation;
    [status.target, status.ready, status.claimed, status.waiting] =
        [capacity.target, capacity.ready, capacity.claimed, capacity.waiting]
            .map(|count| count.try_into().unwrap_or(i32::MAX));
    let mut findings = vec![("Valid", validity(declared))];
    match &declared.pool {
        Some(pool) => {
            status.accepted = Some(json!(*pool.spec));
            if snapshot.pods.iter().any(|(pod, _)| pool.is_proven_by(pod)) {
                status.proven.clone_from(&status.accepted);
            }
            findings.extend([
                ("UpToDate", rollout(pool, capacity, snapshot)),
                ("Ready", readiness(declared, capacity)),
            ]);
        }
        None => findings.push(("Ready", (false, "Invalid", "it has never had a valid spec".into()))),
    }
    let condition = |(name, (holds, reason, message)): (&str, Finding)| {
        let value = if holds { "True" } else { "False" };
        let earlier =
            declaration.status.conditions.iter().find(|old| old.type_ == name && old.status == value);
        Condition {
            type_: name.into(),
            status: value.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(declaration.generation),
            last_transition_time: earlier.map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    status.conditions = findings.into_iter().map(condition).collect();
    status
}

fn validity(declared: &Declared) -> Finding {
    match (&declared.problem, &declared.pool) {
        (None, _) => (true, "Accepted", "the spec is in use".into()),
        (Some(problem), None) => (false, "Invalid", problem.to_string()),
        (Some(problem), Some(_)) => {
            (false, "Invalid", format!("{problem}; the last valid spec stays in use"))
        }
    }
}

fn rollout(pool: &Pool, capacity: &PoolCapacity, snapshot: &Snapshot) -> Finding {
    let idle = snapshot.pods.iter().filter(|(pod, availability)| {
        pool.has(pod) && !matches!(availability, Availability::Claimed | Availability::Terminating)
    });
    let (current, outdated): (Vec<_>, Vec<_>) = idle.partition(|(pod, _)| pod.template == pool.template);
    if outdated.is_empty() && pool.proven.is_none() {
        return (true, "RolledOut", "every idle pod is made from the spec".into());
    }
    let obstacle = current.iter().find_map(|(_, availability)| match availability {
        Availability::Starting(Some(why)) | Availability::Unschedulable(why) | Availability::Failed(why) => {
            Some(why)
        }
        _ => None,
    });
    match obstacle.or(capacity.last_failure.as_ref()) {
        Some(why) => {
            (false, "Stalled", format!("new pods do not start, so the old ones go on serving: {why}"))
        }
        None => (false, "RollingOut", "old pods are replaced as new ones become ready".into()),
    }
}

fn readiness(declared: &Declared, capacity: &PoolCapacity) -> Finding {
    match (&capacity.reason, &declared.schedule) {
        (Some(reason), _) => (false, "Short", reason.clone()),
        (None, Some(name)) => (true, "Scheduled", format!("it is at its target, which schedule {name} sets")),
        (None, None) => (true, "AtTarget", "it is at its target".into()),
    }
}
