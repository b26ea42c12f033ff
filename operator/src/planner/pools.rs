//! Keeps each pool at its target plus its queue, within its maximum.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use playpen_api::{ResourceType, claim::Phase};

use super::{Action, Inputs, Plan, Retirement, Snapshot, host_ports::HostPorts};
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
        if !inputs.pools.iter().any(|pool| pool.name == pod.pool) {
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
        let pods = viable.iter().copied().filter(|(pod, _)| pod.pool == pool.name).collect();
        for _ in 0..balance(pool, pods, inputs, plan) {
            plan.actions.push(Action::CreatePod {
                pool: pool.clone(),
                host_port: ports[range(pool.resource_type())].take(),
            });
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

/// Pins and retires the pool's viable pods, and returns how many to create.
fn balance(
    pool: &Pool,
    mut pods: Vec<(&Arc<Pod>, &Standing)>,
    inputs: &Inputs<'_>,
    plan: &mut Plan,
) -> usize {
    let is_claimed =
        |(pod, standing): &&(Arc<Pod>, _)| pod.pool == pool.name && *standing == Standing::Claimed;
    let room =
        pool.maximum.map(|most| most.saturating_sub(inputs.snapshot.pods.iter().filter(is_claimed).count()));
    let wanted = (pool.target + waiting(pool, inputs.snapshot)).min(room.unwrap_or(usize::MAX));

    // Those most worth keeping come first.
    pods.sort_by_key(|(pod, standing)| (*standing, pod.meta.created_at));
    let (current, outdated): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|(pod, _)| pod.template == pool.template);
    let is_available = |(_, standing): &&(_, &Standing)| **standing == Standing::Available;
    // An outdated pod goes only once its successor is ready, so a bad image cannot empty the pool.
    let available = current.iter().filter(is_available).count();
    let gap = wanted.saturating_sub(available);
    let stand_ins = outdated.iter().filter(is_available).count().min(gap);
    for (pod, _) in current.iter().skip(wanted).chain(&outdated[stand_ins..]) {
        plan.actions.push(Action::RetirePod(Arc::clone(pod), Retirement::Surplus));
    }
    let unpinned =
        current.iter().take(wanted).filter(|(pod, _)| pod.state == PodState::Ready && pod.pinned.is_none());
    plan.actions.extend(unpinned.map(|(pod, _)| Action::PinPod(Arc::clone(pod))));

    let creating = inputs.creating.iter().filter(|pod| pod.pool.name == pool.name);
    let unseen = creating.clone().filter(|pod| inputs.snapshot.pod(&pod.name).is_none()).count();
    let missing = wanted.saturating_sub(current.len() + unseen);
    // A failure is counted when its pod is retired. Until then a successor would escape the back-off.
    let failing = plan.actions.iter().any(|action| match action {
        Action::RetirePod(pod, Retirement::FailedToStart(_) | Retirement::DiedYoung(_)) => {
            pod.pool == pool.name
        }
        _ => false,
    });
    let allowed = match inputs.backoff.get(&pool.name) {
        Some(&retry_at) => usize::from(missing > 0 && plan.is_due(retry_at, inputs.now)),
        None if failing => 0,
        // A new pod costs the API server more than a bind does, and nobody is waiting for it.
        None if missing > 0 && available > gap && is_binding(inputs, plan) => 0,
        None => MAX_CREATING,
    };
    missing.min(allowed.saturating_sub(creating.count()))
}
