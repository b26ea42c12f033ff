//! Keeps each pool at its target plus its queue, within its maximum, and moves it to its newest template.
//!
//! A new template first gets one trial pod, while the last one that worked goes on filling the pool. Once that pod
//! is ready, each outdated pod goes as its successor becomes ready. So a bad image never empties a pool.

use std::{cell::LazyCell, collections::BTreeSet};

use super::{
    Action, Inputs, Plan, contention, defects,
    host_ports::PortRanges,
    share::{IdlePods, Share},
};
use crate::{
    index::Snapshot,
    model::{Availability, Pool},
};

pub(super) fn plan(inputs: &Inputs<'_>, plan: &mut Plan) {
    let mut ports = PortRanges::new(inputs);
    let viable = defects::retire_unfit(inputs, &mut ports, plan);
    for pool in inputs.pools {
        let pods = viable.iter().copied().filter(|(pod, _)| pool.has(pod)).collect();
        for share in shares(pool, pods, inputs, plan) {
            share.retire_surplus(plan);
            share.pin_ready(plan);
            for _ in 0..share.creates(inputs, plan) {
                let host_port = ports.of(pool.kind).take();
                plan.actions.push(Action::CreatePod { pool: share.pool.clone(), host_port });
            }
        }
    }
}

/// Divides a pool between its newest template and, while that is on trial, the last that worked.
fn shares<'a>(pool: &'a Pool, pods: IdlePods<'a>, inputs: &Inputs<'_>, plan: &mut Plan) -> Vec<Share<'a>> {
    let all = &inputs.snapshot.pods;
    let claimed = all
        .iter()
        .filter(|(pod, availability)| pool.has(pod) && *availability == Availability::Claimed)
        .count();
    let room = pool.maximum.map_or(usize::MAX, |most| most.saturating_sub(claimed));
    let wanted = wanted(pool, claimed, inputs, plan).min(room);
    match &pool.proven {
        None => vec![Share::new(pool, pods, wanted, room)],
        // The trial pod stays until `fleet` has taken note of it.
        Some(_) if all.iter().any(|(pod, _)| pool.is_proven_by(pod)) => {
            vec![Share::new(pool, pods, wanted.max(1), room)]
        }
        Some(proven) => {
            let (trial, pods) = pods.into_iter().partition(|(pod, _)| pod.template == pool.template);
            vec![Share::new(pool, trial, 1, room), Share::new(proven, pods, wanted, room)]
        }
    }
}

/// How many idle pods the pool should have, if its maximum allows.
fn wanted(pool: &Pool, claimed: usize, inputs: &Inputs<'_>, plan: &mut Plan) -> usize {
    if let Some(kept) = contention::gives_way(pool, inputs, plan) {
        return pool.target.max(kept);
    }
    (pool.target + waiting(pool, inputs.snapshot)).max(pool.hold.saturating_sub(claimed))
}

/// How many pods the waiting claims need. One that seems to wait has its pods if one names it: the two watches
/// lag separately.
fn waiting(pool: &Pool, snapshot: &Snapshot) -> usize {
    let owners = LazyCell::new(|| {
        BTreeSet::from_iter(snapshot.pods.iter().filter_map(|(pod, _)| Some(&pod.owner.as_ref()?.uid)))
    });
    let queue = snapshot
        .claims
        .iter()
        .filter(|claim| claim.status.is_waiting() && claim.spec.need_of(&pool.name) > 0);
    queue
        .filter(|claim| !snapshot.served.contains(&claim.meta.name) && !owners.contains(&claim.meta.uid))
        .map(|claim| claim.spec.need_of(&pool.name))
        .sum()
}
