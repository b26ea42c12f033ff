//! What is made of several indexes for others to read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use playpen_api::PoolCapacity;

use super::ports::PortHistory;
use crate::model::{Availability, Claim, Node, Pod, Pool, StartFailure};

/// Keeps a message readable when every pod has a complaint of its own.
const REASONS_SHOWN: usize = 3;

/// The inventory at one moment.
#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    /// Ordered by name.
    pub pods: Vec<(Arc<Pod>, Availability)>,
    /// Ordered by name.
    pub claims: Vec<Arc<Claim>>,
    /// Names of waiting claims that are about to name a pod, which already counts as claimed.
    pub served: BTreeSet<String>,
    pub nodes: BTreeMap<String, Node>,
    pub ports: Arc<PortHistory>,
}

impl Snapshot {
    pub fn pod(&self, name: &str) -> Option<&Pod> {
        let index = self.pods.binary_search_by(|(pod, _)| pod.meta.name.as_str().cmp(name)).ok()?;
        Some(&self.pods[index].0)
    }

    pub fn claim(&self, name: &str) -> Option<&Claim> {
        let index = self.claims.binary_search_by(|claim| claim.meta.name.as_str().cmp(name)).ok()?;
        Some(&self.claims[index])
    }
}

/// What the indexes know of one pool.
pub(super) struct PoolFacts<'a> {
    pub pods: Vec<(&'a Availability, &'a usize)>,
    /// How many pods its live claims hold.
    pub demand: usize,
    /// The sizes of the requests in its queue.
    pub waiting: Vec<usize>,
    pub failure: Option<&'a StartFailure>,
}

impl PoolFacts<'_> {
    pub fn capacity(&self, pool: &Pool) -> PoolCapacity {
        let mut capacity = PoolCapacity::default();
        capacity.name.clone_from(&pool.name);
        (capacity.resource_type, capacity.architecture, capacity.kubernetes_version) = pool.kind.to_fields();
        capacity.target = pool.target.max(pool.hold.saturating_sub(self.demand));
        capacity.maximum = pool.maximum;
        capacity.waiting = self.waiting.len();
        capacity.last_failure = self.failure.map(|failure| failure.reason.clone());
        capacity.failed_starts = self.failure.map_or(0, |failure| failure.tries);
        for &(availability, count) in &self.pods {
            *match availability {
                Availability::Available => &mut capacity.ready,
                Availability::Starting(_) => &mut capacity.starting,
                Availability::Unschedulable(_) => &mut capacity.unschedulable,
                Availability::Parked => &mut capacity.cordoned,
                Availability::Claimed => &mut capacity.claimed,
                Availability::Failed(_) => &mut capacity.failed,
                Availability::Terminating => &mut capacity.terminating,
            } += count;
        }
        if capacity.ready < capacity.target + self.waiting.iter().sum::<usize>() {
            capacity.reason = Some(self.why_short(&capacity));
        }
        capacity
    }

    fn why_short(&self, capacity: &PoolCapacity) -> String {
        let complaints = self.pods.iter().filter_map(|&(availability, &count)| {
            let pods = if count == 1 { "1 pod is".to_owned() } else { format!("{count} pods are") };
            match availability {
                Availability::Parked => Some(format!("{pods} on a cordoned node")),
                Availability::Starting(None) => Some(format!("{pods} starting")),
                Availability::Starting(Some(why)) => Some(format!("{pods} stuck: {why}")),
                Availability::Unschedulable(why) => Some(format!("{pods} unschedulable: {why}")),
                _ => None,
            }
        });
        let mut reasons = Vec::from_iter(complaints.take(REASONS_SHOWN));
        reasons
            .extend(self.failure.map(|failure| format!("the last pod failed to start: {}", failure.reason)));
        let reached =
            capacity.maximum.filter(|most| capacity.ready + capacity.starting + capacity.claimed >= *most);
        reasons.extend(reached.map(|most| format!("the pool is at its maximum of {most}")));
        if reasons.is_empty() { "more are about to start".into() } else { reasons.join("; ") }
    }
}
