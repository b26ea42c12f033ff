//! Finds the idle pods that are of no use.

use std::time::Duration;

use super::{Action, Inputs, Plan, Retirement, host_ports::PortRanges, share::IdlePods};
use crate::model::{Availability, Pod, PodState, after};

/// How long a pod waits for its host port, which a terminating pod may be about to give up.
const PORT_GRACE: Duration = Duration::from_secs(10);

/// A pod that ends at less than this age says more about its template than about its luck.
const YOUTH: Duration = Duration::from_secs(60);

/// Retires the idle pods that have no pool or will not serve, and returns the other idle ones.
pub(super) fn retire_unfit<'a>(
    inputs: &Inputs<'a>,
    ports: &mut PortRanges<'_>,
    plan: &mut Plan,
) -> IdlePods<'a> {
    let mut viable = Vec::new();
    for (pod, availability) in &inputs.snapshot.pods {
        if matches!(availability, Availability::Claimed | Availability::Terminating) {
            continue;
        }
        if !inputs.pools.iter().any(|pool| pool.has(pod)) {
            plan.actions.push(Action::RetirePod(pod.clone(), Retirement::Surplus));
        } else if let Some(reason) = defect(pod, availability, inputs, ports, plan) {
            plan.actions.push(Action::RetirePod(pod.clone(), retirement(pod, reason, inputs)));
        } else {
            viable.push((pod, availability));
        }
    }
    viable
}

/// Why an idle pod should be replaced, if it should.
fn defect(
    pod: &Pod,
    availability: &Availability,
    inputs: &Inputs<'_>,
    ports: &mut PortRanges<'_>,
    plan: &mut Plan,
) -> Option<String> {
    let since = inputs.starting_since.get(&pod.meta.name).copied().unwrap_or(pod.meta.created_at);
    let mut has_waited = |time| plan.is_due(after(since, time), inputs.now);
    match (availability, &pod.state) {
        (Availability::Failed(reason), _) => Some(reason.clone()),
        (Availability::Starting(problem), _) if has_waited(inputs.config.start_timeout) => {
            let problem = problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
            Some(format!("not ready after {:?}{problem}", inputs.config.start_timeout))
        }
        // Any other unschedulable pod stays: it is what makes a cluster autoscaler add a node.
        (_, PodState::Unschedulable { port_conflict: true, .. }) if has_waited(PORT_GRACE) => {
            let port = pod.host_port.filter(|port| ports.of(pod.kind).has_better_than(*port))?;
            Some(format!("host port {port} is taken"))
        }
        _ => None,
    }
}

fn retirement(pod: &Pod, reason: String, inputs: &Inputs<'_>) -> Retirement {
    match (&pod.pinned, &pod.state) {
        (None, _) => Retirement::FailedToStart(reason),
        (_, PodState::Failed(_)) if inputs.now < after(pod.meta.created_at, YOUTH) => {
            Retirement::DiedYoung(reason)
        }
        _ => Retirement::Broken(reason),
    }
}
