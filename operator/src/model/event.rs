//! What a backend reports.

use std::collections::BTreeMap;

use super::{Claim, Declaration, Node, Pod, PoolFailures};

/// The name of the note in which replicas share the CI jobs that machines are warmed for.
pub(crate) const JOBS_NOTE: &str = "playpen-github-jobs";

/// A small document that the replicas share, and change by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Note {
    pub version: u64,
    pub text: String,
}

/// What a watch reports.
#[derive(Debug, Clone)]
pub(crate) enum Change<T> {
    /// Everything that exists, at the start and after a gap.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
}

impl<T> Change<T> {
    /// `entry` gives an object's name, and what is kept of it.
    pub fn apply_to<V>(self, map: &mut BTreeMap<String, V>, entry: impl Fn(T) -> (String, V)) {
        match self {
            Self::Listed(all) => *map = all.into_iter().map(entry).collect(),
            Self::Applied(object) => map.extend([entry(object)]),
            Self::Deleted(object) => drop(map.remove(&entry(object).0)),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Event {
    Pods(Change<Pod>),
    Claims(Change<Claim>),
    /// The list of claims that follows is no newer than this version.
    ClaimsListedAt(u64),
    /// These were all the claims at this version.
    ClaimsConfirmed(u64, Vec<Claim>),
    Nodes(Change<Node>),
    Declarations(Box<Change<Declaration>>),
    /// The text of [`JOBS_NOTE`], if there is one.
    Jobs(Option<String>),
    /// Whether this replica runs the pools.
    Leading(bool),
    /// What the replica that does has found.
    Failures(PoolFailures),
}
