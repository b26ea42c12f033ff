//! Decides what the reconciler should do. It is a plain function of its inputs, the time included.

mod claims;
mod host_ports;
mod pools;
mod standoffs;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    Config,
    backend::NewPod,
    model::{Claim, Node, Pod, Pool, Recipe, Standing},
};

/// The cache at one moment.
#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    /// Ordered by name.
    pub pods: Vec<(Arc<Pod>, Standing)>,
    /// Ordered by name.
    pub claims: Vec<Arc<Claim>>,
    /// Names of waiting claims that are about to name a pod, which already counts as claimed.
    pub served: BTreeSet<String>,
    pub nodes: BTreeMap<String, Node>,
    /// Host ports that pods have given up. A greater number is more recent.
    pub freed_ports: BTreeMap<u16, u64>,
    /// Host ports that kept a pod off every node, and with which no pod has been seen on a node since.
    pub refused_ports: BTreeSet<u16>,
}

pub(crate) struct Inputs<'a> {
    pub pools: &'a [Pool],
    pub snapshot: &'a Snapshot,
    /// Creates in flight, which the snapshot may or may not show.
    pub creating: &'a [NewPod],
    /// Templates whose pods fail to start, and when each may try one more.
    pub backoff: &'a BTreeMap<Recipe, Timestamp>,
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
    fn is_due(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if now < time {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= now
    }
}

pub(crate) fn plan(inputs: &Inputs<'_>) -> Plan {
    let mut plan = Plan::default();
    claims::plan(inputs, &mut plan);
    pools::plan(inputs, &mut plan);
    plan
}

impl Snapshot {
    fn pod(&self, name: &str) -> Option<&Pod> {
        let index = self.pods.binary_search_by(|(pod, _)| pod.meta.name.as_str().cmp(name)).ok()?;
        Some(&self.pods[index].0)
    }

    fn claim(&self, name: &str) -> Option<&Claim> {
        let index = self.claims.binary_search_by(|claim| claim.meta.name.as_str().cmp(name)).ok()?;
        Some(&self.claims[index])
    }
}
