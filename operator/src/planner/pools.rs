//! Keeps each pool at its target plus its queue, within its maximum, and moves it to its newest template.
//!
//! A new template first gets one trial pod, while the last one that worked goes on filling the pool. Once that pod
//! is ready, each outdated pod goes as its successor becomes ready. So a bad image never empties a pool.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use playpen_api::{ResourceType, claim::Phase};

use super::{Action, Inputs, Plan, Retirement, Snapshot, host_ports::HostPorts, standoffs};
use crate::model::{Pod, PodState, Pool, Standing, after};

/// Bounds the creates in flight for one pool.
const MAX_CREATING: usize = 16;

/// How long a pod waits for its host port, which a terminating pod may be about to give up.
const PORT_GRACE: Duration = Duration::from_secs(10);

/// How long one bind may hold back new pods. One that takes longer has probably lost its request.
const BIND_PRIORITY: Duration = Duration::from_secs(1);

/// A pod that ends at less than this age says more about its template than about its luck.
const YOUTH: Duration = Duration::from_secs(60);

pub(super) fn plan(inputs: &Inputs<'_>, plan: &mut Plan) {
    // Most plans create nothing, and the range may be large.
    let mut ports = [ResourceType::Runner, ResourceType::ControlPlane]
        .map(|resource_type| LazyCell::new(move || HostPorts::new(inputs, resource_type)));
    let range = |resource_type| usize::from(resource_type == ResourceType::ControlPlane);
    let mut viable = Vec::new();
    for (pod, standing) in &inputs.snapshot.pods {
        if matches!(standing, Standing::Claimed | Standing::Terminating) {
            continue;
        }
        if !inputs.pools.iter().any(|pool| pool.has(pod)) {
            plan.actions.push(Action::RetirePod(pod.clone(), Retirement::Surplus));
        } else if let Some(reason) =
            defect(pod, standing, inputs, plan, |port| ports[range(pod.resource_type)].has_better_than(port))
        {
            let why = match (&pod.pinned, &pod.state) {
                (None, _) => Retirement::FailedToStart,
                (_, PodState::Failed(_)) if inputs.now < after(pod.meta.created_at, YOUTH) => {
                    Retirement::DiedYoung
                }
                _ => Retirement::Broken,
            };
            plan.actions.push(Action::RetirePod(pod.clone(), why(reason)));
        } else {
            viable.push((pod, standing));
        }
    }
    for pool in inputs.pools {
        let pods = viable.iter().copied().filter(|(pod, _)| pool.has(pod)).collect();
        for share in shares(pool, pods, inputs, plan) {
            let pool = share.pool;
            for _ in 0..balance(share, inputs, plan) {
                let host_port = ports[range(pool.resource_type())].take();
                plan.actions.push(Action::CreatePod { pool: pool.clone(), host_port });
            }
        }
    }
}

type Idle<'a> = Vec<(&'a Arc<Pod>, &'a Standing)>;

/// The idle pods that one template of a pool answers for.
struct Share<'a> {
    pool: &'a Pool,
    pods: Idle<'a>,
    wanted: usize,
    /// How many the pool's maximum leaves room for.
    room: usize,
}

fn shares<'a>(pool: &'a Pool, pods: Idle<'a>, inputs: &Inputs<'_>, plan: &mut Plan) -> Vec<Share<'a>> {
    let snapshot = inputs.snapshot;
    let is_claimed = |(pod, standing): &&(Arc<Pod>, _)| pool.has(pod) && *standing == Standing::Claimed;
    let claimed = snapshot.pods.iter().filter(is_claimed).count();
    let room = pool.maximum.map_or(usize::MAX, |most| most.saturating_sub(claimed));
    let with_demand = (pool.target + waiting(pool, snapshot)).max(pool.hold.saturating_sub(claimed));
    let wanted = if standoffs::gives_way(pool, inputs, plan) { pool.target } else { with_demand }.min(room);
    match &pool.proven {
        None => vec![Share { pool, pods, wanted, room }],
        // The trial pod stays until `fleet` has taken note of it.
        Some(_) if snapshot.pods.iter().any(|(pod, _)| pool.is_proven_by(pod)) => {
            vec![Share { pool, pods, wanted: wanted.max(1), room }]
        }
        Some(proven) => {
            let (trial, pods) = pods.into_iter().partition(|(pod, _)| pod.template == pool.template);
            vec![Share { pool, pods: trial, wanted: 1, room }, Share { pool: proven, pods, wanted, room }]
        }
    }
}

/// Why an idle pod should be replaced, if it should.
fn defect(
    pod: &Pod,
    standing: &Standing,
    inputs: &Inputs<'_>,
    plan: &mut Plan,
    has_better_port: impl FnOnce(u16) -> bool,
) -> Option<String> {
    let since = inputs.starting_since.get(&pod.meta.name).copied().unwrap_or(pod.meta.created_at);
    let mut has_waited = |time| plan.is_due(after(since, time), inputs.now);
    match (standing, &pod.state) {
        (Standing::Failed(reason), _) => Some(reason.clone()),
        (Standing::Starting(problem), _) if has_waited(inputs.config.start_timeout) => {
            let problem = problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
            Some(format!("not ready after {:?}{problem}", inputs.config.start_timeout))
        }
        // Any other unschedulable pod stays: it is what makes a cluster autoscaler add a node.
        (_, PodState::Unschedulable { port_conflict: true, .. })
            if has_waited(PORT_GRACE) && pod.host_port.is_some_and(has_better_port) =>
        {
            Some(format!("host port {} is taken", pod.host_port.unwrap_or_default()))
        }
        _ => None,
    }
}

/// How many pods the waiting claims need. One that seems to wait has its pods if one names it: the two caches
/// lag separately.
fn waiting(pool: &Pool, snapshot: &Snapshot) -> usize {
    let owners = LazyCell::new(|| {
        BTreeSet::from_iter(snapshot.pods.iter().filter_map(|(pod, _)| Some(&pod.owner.as_ref()?.uid)))
    });
    let queue =
        snapshot.claims.iter().filter(|claim| claim.spec.pool == pool.name && claim.status.is_waiting());
    queue
        .filter(|claim| !snapshot.served.contains(&claim.meta.name) && !owners.contains(&claim.meta.uid))
        .map(|claim| claim.spec.size())
        .sum()
}

/// Whether some request is in the middle of its writes.
fn is_binding(inputs: &Inputs<'_>, plan: &mut Plan) -> bool {
    let statuses = inputs.snapshot.claims.iter().map(|claim| &claim.status);
    let mut binds = statuses.filter(|status| status.phase == Phase::Pending && !status.is_waiting());
    binds.any(|status| !plan.is_due(after(status.since, BIND_PRIORITY), inputs.now))
}

/// Pins and retires the pods of a share, and returns how many to create.
fn balance(Share { pool, mut pods, wanted, room }: Share<'_>, inputs: &Inputs<'_>, plan: &mut Plan) -> usize {
    // Those most worth keeping come first.
    pods.sort_by_key(|(pod, standing)| (*standing, pod.meta.created_at));
    let parked = Vec::from_iter(pods.extract_if(.., |(_, standing)| **standing == Standing::Parked));
    let (current, outdated): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|(pod, _)| pod.template == pool.template);
    let is_available = |(_, standing): &&(_, &Standing)| **standing == Standing::Available;
    let available = current.iter().filter(is_available).count();
    let gap = wanted.saturating_sub(available);
    let stand_ins = outdated.iter().filter(is_available).count().min(gap);
    // A parked pod too stays until it has a successor, in case its node is uncordoned first.
    let unparked = parked.iter().skip(gap - stand_ins);
    for (pod, _) in current.iter().skip(wanted).chain(&outdated[stand_ins..]).chain(unparked) {
        plan.actions.push(Action::RetirePod(Arc::clone(pod), Retirement::Surplus));
    }
    let unpinned =
        current.iter().take(wanted).filter(|(pod, _)| pod.state == PodState::Ready && pod.pinned.is_none());
    plan.actions.extend(unpinned.map(|(pod, _)| Action::PinPod(Arc::clone(pod))));

    let recipe = pool.recipe();
    let creating = inputs.creating.iter().filter(|pod| pod.pool.recipe() == recipe);
    let unseen = creating.clone().filter(|pod| inputs.snapshot.pod(&pod.name).is_none()).count();
    // A full pool can only roll by going one over its maximum.
    let missing =
        wanted.min(room.saturating_add(1).saturating_sub(stand_ins)).saturating_sub(current.len() + unseen);
    // A failure is counted when its pod is retired. Until then a successor would escape the back-off.
    let failing = plan.actions.iter().any(|action| match action {
        Action::RetirePod(pod, Retirement::FailedToStart(_) | Retirement::DiedYoung(_)) => {
            pod.recipe() == recipe
        }
        _ => false,
    });
    let allowed = match inputs.backoff.get(&recipe) {
        Some(&retry_at) => usize::from(missing > 0 && plan.is_due(retry_at, inputs.now)),
        None if failing => 0,
        // A new pod costs the API server more than a bind does, and nobody is waiting for it.
        None if missing > 0 && available > gap && is_binding(inputs, plan) => 0,
        None => MAX_CREATING,
    };
    missing.min(allowed.saturating_sub(creating.count()))
}
