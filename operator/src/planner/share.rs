//! Brings the idle pods that one template of a pool answers for to the number that is wanted.

use std::{sync::Arc, time::Duration};

use playpen_api::claim::Phase;

use super::{Action, Inputs, Plan, Retirement};
use crate::model::{Availability, Pod, PodState, Pool, after};

/// Bounds the creates in flight for one pool.
const MAX_CREATING: usize = 16;

/// How long one bind may hold back new pods. One that takes longer has probably lost its request.
const BIND_PRIORITY: Duration = Duration::from_secs(1);

pub(super) type IdlePods<'a> = Vec<(&'a Arc<Pod>, &'a Availability)>;

/// In each list, the pods that are most worth keeping come first.
pub(super) struct Share<'a> {
    pub pool: &'a Pool,
    /// Those of the pool's template.
    current: IdlePods<'a>,
    /// Those of an earlier one.
    outdated: IdlePods<'a>,
    /// Those on a cordoned node, of any template.
    parked: IdlePods<'a>,
    wanted: usize,
    /// How many the pool's maximum leaves room for.
    room: usize,
}

fn count_available(pods: &IdlePods<'_>) -> usize {
    pods.iter().filter(|(_, availability)| **availability == Availability::Available).count()
}

impl<'a> Share<'a> {
    pub fn new(pool: &'a Pool, mut pods: IdlePods<'a>, wanted: usize, room: usize) -> Self {
        pods.sort_by_key(|(pod, availability)| (*availability, pod.meta.created_at));
        let parked =
            pods.extract_if(.., |(_, availability)| **availability == Availability::Parked).collect();
        let (current, outdated) = pods.into_iter().partition(|(pod, _)| pod.template == pool.template);
        Self { pool, current, outdated, parked, wanted, room }
    }

    /// How many more current pods should be available.
    fn shortfall(&self) -> usize {
        self.wanted.saturating_sub(count_available(&self.current))
    }

    /// How many outdated pods go on serving in their place.
    fn stand_ins(&self) -> usize {
        count_available(&self.outdated).min(self.shortfall())
    }

    pub fn retire_surplus(&self, plan: &mut Plan) {
        let stand_ins = self.stand_ins();
        let current = self.current.iter().skip(self.wanted);
        let outdated = self.outdated.iter().skip(stand_ins);
        // A parked pod too stays until it has a successor, in case its node is uncordoned first.
        let parked = self.parked.iter().skip(self.shortfall() - stand_ins);
        let surplus = current.chain(outdated).chain(parked);
        plan.actions.extend(surplus.map(|(pod, _)| Action::RetirePod(Arc::clone(pod), Retirement::Surplus)));
    }

    pub fn pin_ready(&self, plan: &mut Plan) {
        let kept = self.current.iter().take(self.wanted);
        let unpinned = kept.filter(|(pod, _)| pod.state == PodState::Ready && pod.pinned.is_none());
        plan.actions.extend(unpinned.map(|(pod, _)| Action::PinPod(Arc::clone(pod))));
    }

    /// How many pods to create now.
    pub fn creates(&self, inputs: &Inputs<'_>, plan: &mut Plan) -> usize {
        let template = self.pool.template_key();
        let creating = inputs.creating.iter().filter(|pod| pod.pool.template_key() == template);
        let unseen = creating.clone().filter(|pod| inputs.snapshot.pod(&pod.name).is_none()).count();
        match self.missing().saturating_sub(unseen) {
            0 => 0,
            missing => missing.min(self.creates_allowed(inputs, plan).saturating_sub(creating.count())),
        }
    }

    fn missing(&self) -> usize {
        // A full pool can only roll by going one over its maximum.
        let most = self.room.saturating_add(1).saturating_sub(self.stand_ins());
        self.wanted.min(most).saturating_sub(self.current.len())
    }

    /// How many creates may be in flight.
    fn creates_allowed(&self, inputs: &Inputs<'_>, plan: &mut Plan) -> usize {
        let is_mostly_ready = count_available(&self.current) > self.shortfall();
        match inputs.backoff.get(&self.pool.template_key()) {
            Some(&retry_at) => plan.is_due(retry_at, inputs.now).into(),
            // A failure is counted when its pod is retired. Until then a successor would escape the back-off.
            None if self.has_fresh_failure(plan) => 0,
            // A new pod costs the API server more than a bind does, and nobody is waiting for it.
            None if is_mostly_ready && is_binding(inputs, plan) => 0,
            None => MAX_CREATING,
        }
    }

    fn has_fresh_failure(&self, plan: &Plan) -> bool {
        plan.actions.iter().any(|action| match action {
            Action::RetirePod(pod, Retirement::FailedToStart(_) | Retirement::DiedYoung(_)) => {
                pod.template_key() == self.pool.template_key()
            }
            _ => false,
        })
    }
}

/// Whether some request is in the middle of its writes.
fn is_binding(inputs: &Inputs<'_>, plan: &mut Plan) -> bool {
    let statuses = inputs.snapshot.claims.iter().map(|claim| &claim.status);
    let mut binds = statuses.filter(|status| status.phase == Phase::Pending && !status.is_waiting());
    binds.any(|status| !plan.is_due(after(status.since, BIND_PRIORITY), inputs.now))
}
