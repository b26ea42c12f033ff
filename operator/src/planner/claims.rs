//! Ends claims, and cleans up after requests that did not finish.

use std::time::Duration;

use playpen_api::claim::Phase;

use super::{Action, Inputs, Plan};
use crate::model::{Claim, NODE_GRACE, PodState, after, loss};

/// How long an expired or lost claim answers 410, if nobody deallocs it.
const TOMBSTONE_LIFETIME: Duration = Duration::from_secs(60 * 60);

/// How long a dealloc is left to finish its own work.
const RELEASE_GRACE: Duration = Duration::from_secs(5);

pub(super) fn plan(inputs: &Inputs<'_>, plan: &mut Plan) {
    let snapshot = inputs.snapshot;
    let now = inputs.now;
    for claim in &snapshot.claims {
        let status = &claim.status;
        let delete_at = match status.phase {
            Phase::Bound if seems_over(claim, inputs, plan) => {
                plan.actions.push(Action::CheckClaim(claim.clone()));
                continue;
            }
            Phase::Bound => continue,
            Phase::Pending => status.pending_until.unwrap_or(now),
            Phase::Released => after(status.since, RELEASE_GRACE),
            Phase::Expired | Phase::Lost => after(status.since, TOMBSTONE_LIFETIME),
        };
        if plan.is_due(delete_at, now) {
            plan.actions.push(Action::DeleteClaim(claim.clone()));
        }
    }
    for (pod, _) in snapshot.pods.iter().filter(|(pod, _)| pod.state != PodState::Terminating) {
        let Some(owner) = &pod.owner else { continue };
        let claim = snapshot.claim(&owner.name).filter(|claim| claim.owns(pod));
        // A Released claim's dealloc is deleting its pods.
        if claim.is_none_or(|claim| matches!(claim.status.phase, Phase::Expired | Phase::Lost)) {
            plan.actions.push(Action::ReapPod(pod.clone()));
        }
    }
}

fn seems_over(claim: &Claim, inputs: &Inputs<'_>, plan: &mut Plan) -> bool {
    let snapshot = inputs.snapshot;
    let now = inputs.now;
    claim.status.expires_at.is_some_and(|end| plan.is_due(end, now))
        || claim.status.members.iter().any(|member| {
            let node = snapshot.nodes.get(&member.node_name);
            if let Some(since) = node.and_then(|node| node.down_since) {
                plan.is_due(after(since, NODE_GRACE), now);
            }
            loss(member, snapshot.pod(&member.pod_name), node, now).is_some()
        })
}
