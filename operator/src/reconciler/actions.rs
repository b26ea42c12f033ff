//! Carries out one of the planner's actions.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    backend::{BackendError, BackendResult, Notice, Subject, with_deadline},
    model::{NewPod, Pod},
    planner::{Action, Retirement},
    runners::RunnerControl,
    store::Store,
};

/// How long a failed action rests before it is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// `name` is that of the pod or the claim that it is about. It and the action are handed back with the result.
pub(super) async fn act(
    store: Store,
    runners: Arc<dyn RunnerControl>,
    name: String,
    action: Action,
) -> (String, Action, BackendResult<()>) {
    let outcome = match &action {
        Action::CreatePod { pool, host_port } => {
            let pod = NewPod { name: name.clone(), pool: pool.clone(), host_port: *host_port };
            store.create_pod(&pod).await.map(|_| tracing::info!(pod = name, "pod created"))
        }
        Action::PinPod(pod) => pin(&store, &*runners, pod).await,
        Action::RetirePod(pod, why) => retire(&store, pod, why).await,
        Action::ReapPod(pod) => reap(&store, pod).await,
        Action::CheckClaim(claim) => store.check_claim(claim.clone()).await.map(drop),
        Action::DeleteClaim(claim) => store.delete_claim(claim).await,
    };
    // A conflict means that the index is behind, and the next plan would be the same.
    let refreshed = match (&outcome, &action) {
        (Ok(()), _) | (_, Action::CreatePod { .. }) => true,
        (Err(BackendError::Conflict), Action::CheckClaim(_) | Action::DeleteClaim(_)) => {
            store.read_claim(&name).await.is_ok()
        }
        (Err(BackendError::Conflict), _) => store.read_pod(&name).await.is_ok(),
        (Err(_), _) => false,
    };
    if !refreshed {
        sleep(RETRY_DELAY).await;
    }
    (name, action, outcome)
}

/// Asks the pod's runner who it is, and writes that on the pod.
async fn pin(store: &Store, runners: &dyn RunnerControl, pod: &Pod) -> BackendResult<()> {
    let node = pod.node.clone().unwrap_or_default();
    let host = store.indexes.inventory.node(&node).and_then(|node| node.address).unwrap_or(node);
    let pinned = with_deadline("reach the runner", runners.identify(pod, &host)).await?;
    store.pin_pod(pod, &pinned).await?;
    tracing::info!(pod = pod.meta.name, "pod ready");
    Ok(())
}

async fn retire(store: &Store, pod: &Pod, why: &Retirement) -> BackendResult<()> {
    store.delete_pod(pod).await?;
    match why {
        Retirement::Surplus => tracing::info!(pod = pod.meta.name, "pod no longer needed"),
        Retirement::Broken(message) | Retirement::FailedToStart(message) | Retirement::DiedYoung(message) => {
            tracing::warn!(pod = pod.meta.name, cause = message, "pod replaced");
            let subject = Subject::Pod(pod.meta.clone());
            let message = message.clone();
            store.backend.announce(Notice { subject, warning: true, reason: "Replaced", message });
        }
    }
    Ok(())
}

async fn reap(store: &Store, pod: &Pod) -> BackendResult<()> {
    let Some(owner) = &pod.owner else { return Ok(()) };
    // The watches of pods and of claims lag separately, so the claim may only seem to be missing.
    if store.read_claim(&owner.name).await?.is_some_and(|claim| claim.owns(pod) && claim.holds(pod)) {
        return Ok(());
    }
    store
        .delete_pod(pod)
        .await
        .inspect(|()| tracing::info!(pod = pod.meta.name, claim = owner.name, "pod deleted"))
}
