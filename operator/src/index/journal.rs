//! The recent history of claims, from which `GET /allocs?watch` is served.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::Serialize;

use super::signals::{Signals, Subscription};
use crate::model::{Change, Claim};

/// Bounds the history. A watcher that falls further behind is told to list again.
const CAPACITY: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EntryKind {
    Added,
    Modified,
    Deleted,
}

pub(crate) type Entry = (EntryKind, Arc<Claim>);

/// A position in the journal.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor {
    position: usize,
    /// What the watcher has seen already, perhaps from a replica that is ahead of this one.
    seen: u64,
}

/// Follows the backend's watch alone. The index of claims also takes in our own writes, out of order.
#[derive(Default)]
pub(crate) struct Journal {
    history: Mutex<History>,
    /// By caller.
    watchers: Signals,
}

impl Journal {
    pub(super) fn expect_list(&self, version: u64) {
        self.history.lock().expect_list(version);
    }

    pub(super) fn confirm(&self, version: u64, claims: &[Claim]) {
        self.history.lock().confirm(version, claims);
    }

    pub(super) fn record(&self, change: &Change<Claim>) {
        let mut history = self.history.lock();
        let lap = history.lap();
        history.record(change);
        match change {
            Change::Applied(claim) | Change::Deleted(claim) if history.lap() == lap => {
                self.watchers.wake(&claim.spec.caller);
            }
            _ => self.watchers.wake_all(),
        }
    }

    pub(super) fn is_listed(&self) -> bool {
        self.history.lock().is_listed
    }

    /// A watch from this version misses no change to the claims that are read after it.
    pub fn version(&self) -> u64 {
        self.history.lock().version
    }

    /// Wakes its holder when there is news of the caller's claims, and often enough to keep up with the history.
    pub fn subscribe(&self, caller: &str) -> Subscription {
        self.watchers.subscribe(caller)
    }

    /// What a watcher must be sent first, and where it goes on from. Without a version it gets every
    /// claim that exists. `None` if the history since its version is gone.
    pub fn start(&self, caller: &str, version: Option<u64>) -> Option<(Vec<Entry>, Cursor)> {
        self.history.lock().start(caller, version)
    }

    /// The caller's entries since `cursor`, which it moves. `None` if some are gone.
    pub fn follow(&self, caller: &str, cursor: &mut Cursor) -> Option<Vec<Entry>> {
        self.history.lock().follow(caller, cursor)
    }
}

#[derive(Default)]
struct History {
    claims: BTreeMap<String, Arc<Claim>>,
    entries: VecDeque<Entry>,
    /// How many entries have fallen off the front.
    dropped: usize,
    /// History up to this version is no longer here.
    oldest_version: u64,
    version: u64,
    /// A version that is no older than the last list, and the position of the first entry after that list.
    listed: (u64, usize),
    is_listed: bool,
}

impl History {
    /// Comes just before a list. The claims in that do not tell its version, and a watch from any earlier one may have
    /// missed a deletion.
    fn expect_list(&mut self, version: u64) {
        self.listed.0 = version;
    }

    /// Moves on to `version`, if the claims of that time are those that are here. A replica that started later
    /// accepts no watch from before its own list, and without this an idle one would go on handing out such a version.
    fn confirm(&mut self, version: u64, claims: &[Claim]) {
        let is_here =
            |claim: &Claim| self.claims.get(&claim.meta.name).is_some_and(|held| held.meta == claim.meta);
        if claims.len() == self.claims.len() && claims.iter().all(is_here) {
            self.version = self.version.max(version);
        }
    }

    fn record(&mut self, change: &Change<Claim>) {
        match change {
            Change::Applied(claim) => self.put(claim),
            Change::Deleted(claim) => {
                self.claims.remove(&claim.meta.name);
                self.push(EntryKind::Deleted, Arc::new(claim.clone()));
            }
            Change::Listed(claims) => {
                let listed: BTreeMap<_, _> = claims.iter().map(|claim| (&claim.meta.uid, claim)).collect();
                let vanished = self.claims.extract_if(.., |_, claim| !listed.contains_key(&claim.meta.uid));
                for (_, claim) in vanished.collect::<Vec<_>>() {
                    // When it went is not known, only that it was before the list.
                    let mut last = Arc::unwrap_or_clone(claim);
                    last.meta.version = last.meta.version.max(self.listed.0);
                    self.push(EntryKind::Deleted, last.into());
                }
                claims.iter().for_each(|claim| self.put(claim));
                self.is_listed = true;
                self.version = self.version.max(self.listed.0);
                self.oldest_version = self.version;
                self.listed = (self.version, self.end());
            }
        }
    }

    fn put(&mut self, claim: &Claim) {
        let claim = Arc::new(claim.clone());
        match self.claims.insert(claim.meta.name.clone(), claim.clone()) {
            None => self.push(EntryKind::Added, claim),
            Some(old) if old.meta != claim.meta => self.push(EntryKind::Modified, claim),
            Some(_) => {}
        }
    }

    fn push(&mut self, kind: EntryKind, claim: Arc<Claim>) {
        self.version = self.version.max(claim.meta.version);
        self.entries.push_back((kind, claim));
        if self.entries.len() > CAPACITY
            && let Some((_, oldest)) = self.entries.pop_front()
        {
            self.dropped += 1;
            self.oldest_version = self.oldest_version.max(oldest.meta.version);
        }
    }

    /// Grows long before a cursor that has not been moved falls out of the history.
    fn lap(&self) -> usize {
        self.end() / (CAPACITY / 4)
    }

    fn start(&self, caller: &str, version: Option<u64>) -> Option<(Vec<Entry>, Cursor)> {
        let mut cursor = match version {
            Some(version) if version < self.oldest_version => return None,
            // Changes that came after the list may be older than the version that it was given.
            Some(version) if version == self.listed.0 => Cursor { position: self.listed.1, seen: 0 },
            Some(seen) => Cursor { position: self.dropped, seen },
            None => {
                let own = self.claims.values().filter(|claim| claim.spec.caller == caller);
                let cursor = Cursor { position: self.end(), seen: 0 };
                return Some((own.map(|claim| (EntryKind::Added, claim.clone())).collect(), cursor));
            }
        };
        Some((self.follow(caller, &mut cursor)?, cursor))
    }

    fn follow(&self, caller: &str, cursor: &mut Cursor) -> Option<Vec<Entry>> {
        let fresh = self.entries.iter().skip(cursor.position.checked_sub(self.dropped)?);
        let news = fresh
            .filter(|(_, claim)| claim.spec.caller == caller && claim.meta.version > cursor.seen)
            .cloned()
            .collect();
        cursor.position = self.end();
        Some(news)
    }

    fn end(&self) -> usize {
        self.dropped + self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use playpen_api::claim::ClaimStatus;

    use super::*;
    use crate::model::{ClaimSpec, Meta};

    fn claim(name: &str, version: u64) -> Claim {
        Claim {
            meta: Meta { name: name.into(), uid: name.into(), version, ..Meta::default() },
            spec: ClaimSpec::example("me", "pool"),
            status: ClaimStatus::pending(Vec::new(), Timestamp::MIN, Timestamp::MIN),
        }
    }

    fn listed(version: u64, claims: Vec<Claim>) -> History {
        let mut journal = History::default();
        journal.expect_list(version);
        journal.record(&Change::Listed(claims));
        journal
    }

    fn versions(entries: Vec<Entry>) -> Vec<u64> {
        entries.iter().map(|(_, claim)| claim.meta.version).collect()
    }

    #[test]
    fn a_watch_from_before_the_list_must_list_again_as_it_may_have_missed_a_deletion() {
        let mut journal = listed(6, vec![claim("a", 3)]);
        assert!(journal.start("me", Some(4)).is_none());
        journal.record(&Change::Applied(claim("a", 5)));
        assert_eq!(versions(journal.start("me", Some(journal.version)).unwrap().0), [5]);
    }

    #[test]
    fn an_idle_replica_catches_up_with_a_newer_one_unless_it_has_missed_a_change() {
        let mut older = listed(3, vec![claim("a", 2)]);
        let newer = listed(8, vec![claim("a", 2)]);
        for other in [vec![], vec![claim("a", 5)], vec![claim("a", 2), claim("b", 5)]] {
            older.confirm(9, &other);
            assert!(newer.start("me", Some(older.version)).is_none());
        }
        older.confirm(9, &[claim("a", 2)]);
        assert!(newer.start("me", Some(older.version)).is_some());
    }

    #[test]
    fn a_watch_that_is_open_through_a_relist_hears_of_what_vanished() {
        let mut journal = listed(3, vec![claim("a", 2)]);
        let (_, mut cursor) = journal.start("me", Some(5)).unwrap();
        journal.expect_list(9);
        journal.record(&Change::Listed(Vec::new()));
        assert_eq!(journal.follow("me", &mut cursor).unwrap()[0].0, EntryKind::Deleted);
    }

    #[test]
    fn a_watch_that_resumes_on_a_lagging_replica_does_not_go_back_in_time() {
        let mut journal = listed(3, Vec::new());
        let (_, mut cursor) = journal.start("me", Some(5)).unwrap();
        (4..=6).for_each(|version| journal.record(&Change::Applied(claim("a", version))));
        assert_eq!(versions(journal.follow("me", &mut cursor).unwrap()), [6]);
    }
}
