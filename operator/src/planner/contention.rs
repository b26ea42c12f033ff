//! Breaks the one deadlock that queues cannot: labs of two pools that share nodes, each with part of the room.
//!
//! Which pools share nodes is known only to the scheduler. So the younger lab gives way for a part of each minute: that
//! is enough if they do compete, and costs it little if they do not.

use std::time::Duration;

use jiff::Timestamp;

use super::{Inputs, Plan};
use crate::model::{Availability, Pool, after};

const ROUND_SECONDS: i64 = 60;

/// Long enough for pods to end, and for the scheduler to give their room to others.
const YIELD_SECONDS: i64 = 25;

/// How long a lab has waited before it is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(60);

/// Since when the pool's oldest lab has been waiting.
fn oldest_lab(pool: &Pool, inputs: &Inputs<'_>) -> Option<Timestamp> {
    let waiting = inputs
        .snapshot
        .claims
        .iter()
        .filter(|claim| claim.spec.pool == pool.name && claim.status.is_waiting());
    waiting.filter(|claim| claim.spec.size() > 1).map(|claim| claim.status.since).min()
}

/// Whether some of the pool's idle pods have found room, and some have not.
fn is_half_placed(pool: &Pool, inputs: &Inputs<'_>) -> bool {
    let availabilities =
        || inputs.snapshot.pods.iter().filter(|(pod, _)| pool.has(pod)).map(|(_, availability)| availability);
    availabilities().any(|availability| *availability == Availability::Available)
        && availabilities().any(|availability| matches!(availability, Availability::Unschedulable(_)))
}

/// Whether the pool should keep no more than its target for now.
pub(super) fn gives_way(pool: &Pool, inputs: &Inputs<'_>, plan: &mut Plan) -> bool {
    let (Some(since), now) = (oldest_lab(pool, inputs), inputs.now) else { return false };
    let is_senior = |other: &&Pool| {
        oldest_lab(other, inputs).is_some_and(|time| (time, &other.name) < (since, &pool.name))
    };
    let is_stuck = inputs.pools.iter().filter(is_senior).any(|other| is_half_placed(other, inputs));
    if !is_stuck || !plan.is_due(after(since, PATIENCE), now) {
        return false;
    }
    let second = now.as_second().rem_euclid(ROUND_SECONDS);
    let left = if second < YIELD_SECONDS { YIELD_SECONDS } else { ROUND_SECONDS } - second;
    plan.is_due(after(now, Duration::from_secs(left.unsigned_abs())), now);
    second < YIELD_SECONDS
}
