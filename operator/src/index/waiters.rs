//! Each pool's queue, and the requests of this replica that wait in it.
//!
//! A claim of several pools is in the queue of each, at the same place. So the queues agree on which of any two claims
//! comes first, and the oldest is never behind another in any of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::signals::Signals;
use crate::model::{Claim, Need};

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
    /// This replica's requests whose place in the queue is being written.
    joining: Vec<Waiter>,
}

struct Waiter {
    /// When it is dropped unless it asks again.
    until: Timestamp,
    /// How many pods it needs of this pool.
    size: usize,
    /// What it needs of all its pools.
    needs: Arc<[Need]>,
}

/// Whether pods are worth keeping for a request that needs this.
pub(super) type InReach<'a> = &'a dyn Fn(&[Need]) -> bool;

fn place(claim: &Claim) -> Place {
    (claim.status.since, claim.meta.name.clone())
}

impl WaiterIndex {
    pub fn queue(&mut self, pool: &str) -> &mut Queue {
        self.queues.entry(pool.to_owned()).or_default()
    }

    pub fn add(&mut self, claim: &Claim) {
        if let Some(until) = claim.status.pending_until.filter(|_| claim.status.is_waiting()) {
            let needs: Arc<[Need]> = claim.spec.needs().into();
            for need in needs.iter() {
                let waiter = Waiter { until, size: need.count, needs: needs.clone() };
                self.queue(&need.pool).waiters.insert(place(claim), waiter);
            }
        }
        self.signals.wake(&claim.meta.name);
    }

    pub fn remove(&mut self, claim: &Claim) {
        if claim.status.is_waiting() {
            claim
                .spec
                .needs()
                .iter()
                .for_each(|need| drop(self.queue(&need.pool).waiters.remove(&place(claim))));
        }
        self.signals.wake(&claim.meta.name);
    }

    /// Keeps room for a newcomer in each of its queues, unless one has `limit` already.
    pub fn begin_joining(&mut self, needs: &Arc<[Need]>, limit: usize, now: Timestamp) -> bool {
        let has_room = needs.iter().all(|need| self.queue(&need.pool).has_room(limit, now));
        for need in needs.iter().filter(|_| has_room) {
            self.queue(&need.pool).joining.push(Waiter {
                until: Timestamp::MAX,
                size: need.count,
                needs: needs.clone(),
            });
        }
        has_room
    }

    pub fn end_joining(&mut self, needs: &Arc<[Need]>) {
        for need in needs.iter() {
            self.queue(&need.pool).joining.retain(|other| !Arc::ptr_eq(&other.needs, needs));
        }
    }
}

impl Queue {
    fn live_before(&self, place: Option<&Place>, now: Timestamp) -> impl Iterator<Item = &Waiter> {
        let earlier =
            self.waiters.iter().take_while(move |(other, _)| place.is_none_or(|place| *other < place));
        earlier.map(|(_, waiter)| waiter).filter(move |waiter| waiter.until > now)
    }

    /// The sizes of the live waiters that come before `place`, or before a newcomer.
    pub fn ahead_of(&self, place: Option<&Place>, now: Timestamp) -> impl Iterator<Item = usize> {
        self.live_before(place, now).map(|waiter| waiter.size)
    }

    /// Whether `spare` pods are enough for the requests ahead of `place`, or of a newcomer. It looks no further down
    /// the queue than the pods reach.
    pub fn is_covered(
        &self,
        spare: usize,
        in_reach: InReach<'_>,
        place: Option<&Place>,
        now: Timestamp,
    ) -> bool {
        let ahead = self.live_before(place, now).chain(self.joining.iter().filter(|_| place.is_none()));
        let mut sizes = ahead.filter(|waiter| in_reach(&waiter.needs)).map(|waiter| waiter.size);
        sizes.try_fold(spare, usize::checked_sub).is_some()
    }

    /// The names of the claims that `available` pods are enough for.
    pub fn next_in_line(&self, available: usize, in_reach: InReach<'_>) -> impl Iterator<Item = &str> {
        let waiters = self.waiters.iter().take_while(move |_| available > 0);
        waiters.filter(move |(_, waiter)| in_reach(&waiter.needs)).scan(
            available,
            |left, ((_, claim), waiter)| {
                *left = left.checked_sub(waiter.size)?;
                Some(claim.as_str())
            },
        )
    }

    fn has_room(&self, limit: usize, now: Timestamp) -> bool {
        let leaves_room = |waiting: usize| waiting + self.joining.len() < limit;
        // Only a queue that seems full is searched for those that have lapsed.
        leaves_room(self.waiters.len()) || leaves_room(self.ahead_of(None, now).count())
    }
}
