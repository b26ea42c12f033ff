//! What a request needs to know about one pool, kept up to date so that no request has to count.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use jiff::Timestamp;
use playpen_api::PoolCapacity;

use crate::model::{Pool, Standing};

/// A place in the queue. The name settles ties.
pub(crate) type Place = (Timestamp, String);

#[derive(Default)]
pub(super) struct PoolIndex {
    /// Names of available pods, in a form from which one can be drawn at random.
    pub available: IndexSet<String>,
    /// When each waiter is dropped unless it asks again.
    pub queue: BTreeMap<Place, Timestamp>,
    /// Requests of this replica whose place in the queue is being written.
    pub joining: usize,
    counts: BTreeMap<Standing, usize>,
}

impl PoolIndex {
    pub fn add(&mut self, pod: &str, standing: &Standing) {
        if *standing == Standing::Available {
            self.available.insert(pod.to_owned());
        }
        *self.counts.entry(standing.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, pod: &str, standing: &Standing) {
        self.available.swap_remove(pod);
        match self.counts.get_mut(standing) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(standing)),
        }
    }

    /// How many live waiters come before `place`, or before a newcomer.
    pub fn ahead_of(&self, place: Option<&Place>, now: Timestamp) -> usize {
        let earlier = self.queue.iter().take_while(|(other, _)| place.is_none_or(|place| *other < place));
        earlier.filter(|(_, until)| **until > now).count()
    }

    pub fn capacity(&self, pool: &Pool, last_failure: Option<&String>, now: Timestamp) -> PoolCapacity {
        let mut capacity = PoolCapacity::default();
        (capacity.name, capacity.architecture) = (pool.name.clone(), pool.architecture);
        (capacity.target, capacity.waiting) = (pool.target, self.ahead_of(None, now));
        capacity.last_failure = last_failure.cloned();
        let mut reasons = Vec::new();
        for (standing, &count) in &self.counts {
            let pods = if count == 1 { "1 pod is".to_owned() } else { format!("{count} pods are") };
            let (total, reason) = match standing {
                Standing::Available => (&mut capacity.ready, None),
                Standing::Claimed => (&mut capacity.claimed, None),
                Standing::Terminating => (&mut capacity.terminating, None),
                Standing::Failed(_) => (&mut capacity.failed, None),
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
        if capacity.ready < pool.target + capacity.waiting {
            let reason =
                if reasons.is_empty() { "more are about to start".into() } else { reasons.join("; ") };
            capacity.reason = Some(reason);
        }
        capacity
    }
}

/// Keeps a message readable when every pod has a complaint of its own.
const REASONS_SHOWN: usize = 3;
