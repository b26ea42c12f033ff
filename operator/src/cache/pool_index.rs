//! What a request needs to know about one pool, kept up to date so that no request has to count.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use jiff::Timestamp;
use playpen_api::PoolCapacity;

use crate::model::{Pool, Standing, StartFailure};

/// A place in the queue. The name settles ties.
pub(crate) type Place = (Timestamp, String);

/// A request in the queue.
pub(super) struct Waiter {
    /// When it is dropped unless it asks again.
    pub until: Timestamp,
    /// How many pods it needs.
    pub size: usize,
}

/// Where a pod is counted.
pub(super) struct Listing {
    pub pool: String,
    pub standing: Standing,
    pub has_node: bool,
}

#[derive(Default)]
pub(super) struct PoolIndex {
    /// Names of available pods, in a form from which one can be drawn at random.
    pub available: IndexSet<String>,
    pub queue: BTreeMap<Place, Waiter>,
    /// The sizes of this replica's requests whose place in the queue is being written.
    pub joining: Vec<usize>,
    /// How many pods its live claims hold.
    pub demand: usize,
    counts: BTreeMap<Standing, usize>,
    /// How many pods have a node that is open, and the most that ever had one together.
    placed: usize,
    most_placed: usize,
}

impl PoolIndex {
    pub fn add(&mut self, pod: &str, Listing { standing, has_node, .. }: &Listing) {
        if *standing == Standing::Available {
            self.available.insert(pod.to_owned());
        }
        *self.counts.entry(standing.clone()).or_default() += 1;
        self.placed += usize::from(*has_node);
        self.most_placed = self.most_placed.max(self.placed);
    }

    pub fn remove(&mut self, pod: &str, Listing { standing, has_node, .. }: &Listing) {
        self.available.swap_remove(pod);
        match self.counts.get_mut(standing) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(standing)),
        }
        self.placed -= usize::from(*has_node);
    }

    /// For when the nodes may no longer have room for as many as they had.
    pub fn forget_size(&mut self) {
        self.most_placed = self.placed;
    }

    pub fn claimed(&self) -> usize {
        self.counts.get(&Standing::Claimed).copied().unwrap_or_default()
    }

    /// The sizes of the live waiters that come before `place`, or before a newcomer.
    pub fn ahead_of(&self, place: Option<&Place>, now: Timestamp) -> impl Iterator<Item = usize> {
        let earlier =
            self.queue.iter().take_while(move |(other, _)| place.is_none_or(|place| *other < place));
        earlier.filter(move |(_, waiter)| waiter.until > now).map(|(_, waiter)| waiter.size)
    }

    /// Whether pods are left for a request of some size, when it is ahead in the queue.
    ///
    /// While the pool cannot grow, none are left for a request that is larger than it has ever been: that one needs
    /// a new node or a larger quota, and until then it would stop the whole pool.
    fn is_waited_for(&self, is_failing: bool) -> impl Fn(usize) -> bool {
        let is_full =
            is_failing || self.counts.keys().any(|standing| matches!(standing, Standing::Unschedulable(_)));
        move |size| !is_full || size <= self.most_placed
    }

    /// Whether `size` pods are available besides those for the requests ahead of `place`, or of a newcomer. It looks
    /// no further down the queue than the pods reach.
    pub fn has_enough(&self, size: usize, place: Option<&Place>, is_failing: bool, now: Timestamp) -> bool {
        let is_waited_for = self.is_waited_for(is_failing);
        let joining = self.joining.iter().copied().filter(|_| place.is_none());
        let ahead = self.ahead_of(place, now).chain(joining).filter(|size| is_waited_for(*size));
        std::iter::once(size).chain(ahead).try_fold(self.available.len(), usize::checked_sub).is_some()
    }

    /// The claims in the queue that the available pods are enough for.
    pub fn next_in_line(&self, is_failing: bool) -> impl Iterator<Item = &str> {
        let is_waited_for = self.is_waited_for(is_failing);
        let queue = self.queue.iter().take_while(|_| !self.available.is_empty());
        queue.filter(move |(_, waiter)| is_waited_for(waiter.size)).scan(
            self.available.len(),
            |left, ((_, claim), waiter)| {
                *left = left.checked_sub(waiter.size)?;
                Some(claim.as_str())
            },
        )
    }

    pub fn capacity(&self, pool: &Pool, failure: Option<&StartFailure>, now: Timestamp) -> PoolCapacity {
        let mut capacity = PoolCapacity::default();
        (capacity.name, capacity.architecture) = (pool.name.clone(), pool.architecture);
        (capacity.resource_type, capacity.kubernetes_version) =
            (pool.resource_type(), pool.kubernetes_version);
        (capacity.target, capacity.maximum) =
            (pool.target.max(pool.hold.saturating_sub(self.demand)), pool.maximum);
        capacity.waiting = self.ahead_of(None, now).count();
        let last_failure = failure.map(|failure| &failure.reason);
        capacity.last_failure = last_failure.cloned();
        capacity.failed_starts = failure.map_or(0, |failure| failure.tries);
        let mut reasons = Vec::new();
        for (standing, &count) in &self.counts {
            let pods = if count == 1 { "1 pod is".to_owned() } else { format!("{count} pods are") };
            let (total, reason) = match standing {
                Standing::Available => (&mut capacity.ready, None),
                Standing::Claimed => (&mut capacity.claimed, None),
                Standing::Terminating => (&mut capacity.terminating, None),
                Standing::Failed(_) => (&mut capacity.failed, None),
                Standing::Parked => (&mut capacity.cordoned, Some(format!("{pods} on a cordoned node"))),
                Standing::Starting(None) => (&mut capacity.starting, Some(format!("{pods} starting"))),
                Standing::Starting(Some(why)) => {
                    (&mut capacity.starting, Some(format!("{pods} stuck: {why}")))
                }
                Standing::Unschedulable(why) => {
                    (&mut capacity.unschedulable, Some(format!("{pods} unschedulable: {why}")))
                }
            };
            *total += count;
            reasons.extend(reason);
        }
        reasons.truncate(REASONS_SHOWN);
        reasons.extend(last_failure.map(|failure| format!("the last pod failed to start: {failure}")));
        let is_at_maximum =
            |maximum: &usize| capacity.ready + capacity.starting + capacity.claimed >= *maximum;
        reasons.extend(
            pool.maximum.filter(is_at_maximum).map(|most| format!("the pool is at its maximum of {most}")),
        );
        if capacity.ready < capacity.target + self.ahead_of(None, now).sum::<usize>() {
            let reason =
                if reasons.is_empty() { "more are about to start".into() } else { reasons.join("; ") };
            capacity.reason = Some(reason);
        }
        capacity
    }
}

/// Keeps a message readable when every pod has a complaint of its own.
const REASONS_SHOWN: usize = 3;
