//! Breaks the one deadlock that queues cannot: labs whose pools share nodes, each with part of the room.
//!
//! Which pools share nodes is known only to the scheduler. So the younger lab gives way for a part of each minute: that
//! is enough if they do compete, and costs it little if they do not.

use std::{collections::BTreeSet, time::Duration};

use super::{Inputs, Plan};
use crate::model::{Availability, Claim, Pool, after};

const ROUND_SECONDS: i64 = 60;

/// Long enough for pods to end, and for the scheduler to give their room to others.
const YIELD_SECONDS: i64 = 25;

/// How long a lab has waited before it is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(60);

/// Whether some of the idle pods of the lab's pools have found room, and some have not.
fn is_half_placed(lab: &Claim, inputs: &Inputs<'_>) -> bool {
    let of_its_pools = || inputs.snapshot.pods.iter().filter(|(pod, _)| lab.spec.need_of(&pod.pool) > 0);
    of_its_pools().any(|(_, availability)| matches!(availability, Availability::Unschedulable(_)))
        && of_its_pools().any(|(_, availability)| *availability == Availability::Available)
}

/// If the pool should for now keep no spares, and no pods for the labs behind one that is stuck: how many that lab and those ahead need.
pub(super) fn gives_way(pool: &Pool, inputs: &Inputs<'_>, plan: &mut Plan) -> Option<usize> {
    let now = inputs.now;
    let mut queue = Vec::from_iter(inputs.snapshot.claims.iter().filter(|claim| claim.status.is_waiting()));
    queue.sort_by_key(|claim| (claim.status.since, &claim.meta.name));
    let is_lab_here = |claim: &Claim| claim.spec.size() > 1 && claim.spec.need_of(&pool.name) > 0;
    let youngest = queue.iter().rposition(|claim| is_lab_here(claim))?;

    // Labs that need the same pools are stuck alike, so only the oldest of them is looked at.
    let mut seen = BTreeSet::new();
    let stuck = queue[..=youngest].iter().position(|lab| {
        let needs_another_pool = lab.spec.size() > lab.spec.need_of(&pool.name).max(1);
        needs_another_pool
            && seen.insert(BTreeSet::from_iter(lab.spec.places().into_iter().map(|(pool, _)| pool)))
            && is_half_placed(lab, inputs)
    })?;
    let (served, behind) = queue.split_at(stuck + 1);
    // With none behind it, a lab may still be stuck on the spare pods that one of its own pools has made beside its own.
    let junior = behind.iter().chain(served.last()).find(|claim| is_lab_here(claim))?;
    if !plan.is_due(after(junior.status.since, PATIENCE), now) {
        return None;
    }
    let second = now.as_second().rem_euclid(ROUND_SECONDS);
    let left = if second < YIELD_SECONDS { YIELD_SECONDS } else { ROUND_SECONDS } - second;
    plan.is_due(after(now, Duration::from_secs(left.unsigned_abs())), now);
    (second < YIELD_SECONDS).then(|| served.iter().map(|claim| claim.spec.need_of(&pool.name)).sum())
}
