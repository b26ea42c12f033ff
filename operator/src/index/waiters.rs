//! Each pool's queue, and the requests of this replica that wait in it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::signals::Signals;
use crate::model::Claim;

/// A place in a queue: since when its claim has waited, and that claim's name, which settles ties.
pub(crate) type Place = (Timestamp, String);

#[derive(Default)]
pub(super) struct WaiterIndex {
    /// By pool.
    pub queues: BTreeMap<String, Queue>,
    /// Names of claims that have reserved their pods, and have not written that yet.
    pub served: BTreeSet<String>,
    /// By the name of a claim.
    pub signals: Signals,
}

#[derive(Default)]
pub(super) struct Queue {
    waiters: BTreeMap<Place, Waiter>,
    /// The sizes of this replica's requests whose place in the queue is being written.
    joining: Vec<usize>,
}

struct Waiter {
    /// When it is dropped unless it asks again.
    until: Timestamp,
    /// How many pods it needs.
    size: usize,
}

fn place(claim: &Claim) -> Place {
    (claim.status.since, claim.meta.name.clone())
}

impl WaiterIndex {
    pub fn queue(&mut self, pool: &str) -> &mut Queue {
        self.queues.entry(pool.to_owned()).or_default()
    }

    pub fn add(&mut self, claim: &Claim) {
        if let Some(until) = claim.status.pending_until.filter(|_| claim.status.is_waiting()) {
            self.queue(&claim.spec.pool)
                .waiters
                .insert(place(claim), Waiter { until, size: claim.spec.size() });
        }
        self.signals.wake(&claim.meta.name);
    }

    pub fn remove(&mut self, claim: &Claim) {
        if claim.status.is_waiting() {
            self.queue(&claim.spec.pool).waiters.remove(&place(claim));
        }
        self.signals.wake(&claim.meta.name);
    }
}

impl Queue {
    /// The sizes of the live waiters that come before `place`, or before a newcomer.
    pub fn ahead_of(&self, place: Option<&Place>, now: Timestamp) -> impl Iterator<Item = usize> {
        let earlier =
            self.waiters.iter().take_while(move |(other, _)| place.is_none_or(|place| *other < place));
        earlier.filter(move |(_, waiter)| waiter.until > now).map(|(_, waiter)| waiter.size)
    }

    /// Whether `spare` pods are enough for the requests ahead of `place`, or of a newcomer. None are kept for one over
    /// `largest`. It looks no further down the queue than the pods reach.
    pub fn is_covered(&self, spare: usize, largest: usize, place: Option<&Place>, now: Timestamp) -> bool {
        let joining = self.joining.iter().copied().filter(|_| place.is_none());
        let mut ahead = self.ahead_of(place, now).chain(joining).filter(|size| *size <= largest);
        ahead.try_fold(spare, usize::checked_sub).is_some()
    }

    /// The names of the claims that `available` pods are enough for.
    pub fn next_in_line(&self, available: usize, largest: usize) -> impl Iterator<Item = &str> {
        let waiters = self.waiters.iter().take_while(move |_| available > 0);
        waiters.filter(move |(_, waiter)| waiter.size <= largest).scan(
            available,
            |left, ((_, claim), waiter)| {
                *left = left.checked_sub(waiter.size)?;
                Some(claim.as_str())
            },
        )
    }

    /// Keeps room for a newcomer, unless `limit` are there already.
    pub fn begin_joining(&mut self, size: usize, limit: usize, now: Timestamp) -> bool {
        let leaves_room = |waiting: usize| waiting + self.joining.len() < limit;
        // Only a queue that seems full is searched for those that have lapsed.
        let has_room = leaves_room(self.waiters.len()) || leaves_room(self.ahead_of(None, now).count());
        self.joining.extend(has_room.then_some(size));
        has_room
    }

    pub fn end_joining(&mut self, size: usize) {
        if let Some(index) = self.joining.iter().position(|other| *other == size) {
            self.joining.swap_remove(index);
        }
    }
}
