//! The recent history of claims, from which `GET /allocs?watch` is served.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::Serialize;

use crate::{backend::Change, model::Claim};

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
pub(crate) struct Cursor(usize);

/// Follows the backend's watch alone. The cache's table also takes in our own writes, out of order.
#[derive(Default)]
pub(crate) struct Journal {
    claims: BTreeMap<String, Arc<Claim>>,
    entries: VecDeque<Entry>,
    /// How many entries have fallen off the front.
    dropped: usize,
    /// History up to this version is no longer here.
    oldest_version: u64,
    version: u64,
}

impl Journal {
    pub(super) fn record(&mut self, change: &Change<Claim>) {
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
                    self.push(EntryKind::Deleted, claim);
                }
                claims.iter().for_each(|claim| self.put(claim));
                self.oldest_version = self.version;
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

    pub fn version(&self) -> u64 {
        self.version
    }

    /// What a watcher must be sent first, and where it goes on from. Without a version it gets every
    /// claim that exists. `None` if the history since its version is gone.
    pub fn start(&self, caller: &str, version: Option<u64>) -> Option<(Vec<Entry>, Cursor)> {
        let entries: Vec<Entry> = match version {
            None => self.claims.values().map(|claim| (EntryKind::Added, claim.clone())).collect(),
            Some(version) if version < self.oldest_version => return None,
            Some(version) => {
                self.entries.iter().filter(|(_, claim)| claim.meta.version > version).cloned().collect()
            }
        };
        Some((entries.into_iter().filter(|(_, claim)| claim.spec.caller == caller).collect(), self.end()))
    }

    /// The caller's entries since `cursor`, which it moves. `None` if some are gone.
    pub fn follow(&self, caller: &str, cursor: &mut Cursor) -> Option<Vec<Entry>> {
        let fresh = self.entries.iter().skip(cursor.0.checked_sub(self.dropped)?);
        *cursor = self.end();
        Some(fresh.filter(|(_, claim)| claim.spec.caller == caller).cloned().collect())
    }

    fn end(&self) -> Cursor {
        Cursor(self.dropped + self.entries.len())
    }
}
