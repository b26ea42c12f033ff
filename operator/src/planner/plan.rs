//! What the planner is given, and what it answers.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use crate::{
    Config,
    index::Snapshot,
    model::{Claim, NewPod, Pod, Pool, TemplateKey},
};

pub(crate) struct Inputs<'a> {
    pub pools: &'a [Pool],
    pub snapshot: &'a Snapshot,
    /// Creates in flight, which the snapshot may or may not show.
    pub creating: &'a [NewPod],
    /// Templates whose pods fail to start, and when each may try one more.
    pub backoff: &'a BTreeMap<TemplateKey, Timestamp>,
    /// Since when each starting pod has been so. It may have waited long for a node before that.
    pub starting_since: &'a BTreeMap<String, Timestamp>,
    pub config: &'a Config,
    pub now: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    CreatePod {
        pool: Pool,
        host_port: Option<u16>,
    },
    /// Read a Ready pod's identity and write it on the pod, which makes it available.
    PinPod(Arc<Pod>),
    /// Delete an idle pod, unless it has changed since the snapshot.
    RetirePod(Arc<Pod>, Retirement),
    /// Delete a claimed pod, if an uncached read agrees that its claim no longer holds it.
    ReapPod(Arc<Pod>),
    /// End a Bound claim, if a closer look agrees that it has expired or is lost.
    CheckClaim(Arc<Claim>),
    /// Delete a claim, unless it has changed since the snapshot.
    DeleteClaim(Arc<Claim>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Retirement {
    /// The pool has enough without it.
    Surplus,
    /// It was available once.
    Broken(String),
    /// It never was, so its successor may well fail too.
    FailedToStart(String),
    /// It was, but only just. So may its successor be.
    DiedYoung(String),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub actions: Vec<Action>,
    /// When the passing of time alone will change the plan.
    pub wake_at: Option<Timestamp>,
}

impl Plan {
    /// Whether `time` has come. If it has not, the plan is made again when it does.
    pub(super) fn is_due(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if now < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= now
    }
}
