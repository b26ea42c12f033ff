//! Chooses host ports.
//!
//! A port is unique on a node, not in the cluster, so the range does not cap the fleet: the scheduler
//! finds a node on which the chosen one is free.

use std::collections::{BTreeMap, BTreeSet};

use super::Inputs;

/// The ports of the range, best first: by how many pods use each, then by how long ago one last gave
/// it up. A node's connection tracking can send a reused port's traffic to its previous pod.
pub(super) struct HostPorts(BTreeSet<(usize, u64, u16)>);

impl HostPorts {
    pub fn new(inputs: &Inputs<'_>) -> Self {
        let mut users = BTreeMap::<u16, usize>::new();
        let existing = inputs.snapshot.pods.iter().map(|(pod, _)| pod.host_port);
        for port in existing.chain(inputs.creating.iter().map(|pod| pod.host_port)).flatten() {
            *users.entry(port).or_default() += 1;
        }
        let rank = |port| {
            let freed = inputs.snapshot.freed_ports.get(&port).copied().unwrap_or_default();
            (users.get(&port).copied().unwrap_or_default(), freed, port)
        };
        Self(inputs.host_ports.cloned().into_iter().flatten().map(rank).collect())
    }

    pub fn take(&mut self) -> Option<u16> {
        let (users, freed, port) = self.0.pop_first()?;
        self.0.insert((users + 1, freed, port));
        Some(port)
    }

    /// Whether there is a port that no pod uses.
    pub fn has_unused(&self) -> bool {
        self.0.first().is_some_and(|(users, ..)| *users == 0)
    }
}
