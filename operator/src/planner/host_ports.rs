//! Chooses host ports.
//!
//! A port is unique on a node, not in the cluster, so the range does not cap the fleet: the scheduler
//! finds a node on which the chosen one is free.

use std::collections::{BTreeMap, BTreeSet};

use playpen_api::ResourceType;

use super::Inputs;
use crate::model::Kind;

/// Both ranges. Each is ranked only if it is needed: most plans create nothing, and a range may be large.
pub(super) struct PortRanges<'a> {
    inputs: &'a Inputs<'a>,
    machines: Option<HostPorts>,
    control_planes: Option<HostPorts>,
}

impl<'a> PortRanges<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        Self { inputs, machines: None, control_planes: None }
    }

    pub fn of(&mut self, kind: Kind) -> &mut HostPorts {
        let range = match kind {
            Kind::Machine { .. } => &mut self.machines,
            Kind::ControlPlane { .. } => &mut self.control_planes,
        };
        range.get_or_insert_with(|| HostPorts::new(self.inputs, kind.resource_type()))
    }
}

pub(super) struct HostPorts {
    /// The ports of the range, best first: by how many pods use each, then by how long ago one last gave
    /// it up. A node's connection tracking can send a reused port's traffic to its previous pod.
    ranking: BTreeSet<(usize, u64, u16)>,
    /// How many pods have or want each port.
    users: BTreeMap<u16, usize>,
    /// Ports that a pod of ours has on some node.
    placed: BTreeSet<u16>,
}

impl HostPorts {
    /// Machines have UDP ports and control planes TCP ports, so neither is in the other's way. Without a range the
    /// choice is left to the backend.
    fn new(inputs: &Inputs<'_>, resource_type: ResourceType) -> Self {
        let snapshot = inputs.snapshot;
        let pods =
            snapshot.pods.iter().map(|(pod, _)| pod).filter(|pod| pod.kind.resource_type() == resource_type);
        let unseen = inputs.creating.iter().filter(|pod| {
            pod.pool.kind.resource_type() == resource_type && snapshot.pod(&pod.name).is_none()
        });
        let mut users = BTreeMap::<u16, usize>::new();
        for port in pods.clone().map(|pod| pod.host_port).chain(unseen.map(|pod| pod.host_port)).flatten() {
            *users.entry(port).or_default() += 1;
        }
        let placed: BTreeSet<_> =
            pods.filter(|pod| pod.node.is_some()).filter_map(|pod| pod.host_port).collect();
        let most = users.values().copied().max().unwrap_or_default();
        let rank = |port| {
            // Another program holds such a port. It would always be the least used, and be tried for ever.
            let is_foreign = snapshot.ports.refused.contains(&port) && !placed.contains(&port);
            let crowd = if is_foreign { most } else { users.get(&port).copied().unwrap_or_default() };
            (crowd, snapshot.ports.freed.get(&port).copied().unwrap_or_default(), port)
        };
        let ranking =
            inputs.config.ports_of(resource_type).cloned().into_iter().flatten().map(rank).collect();
        Self { ranking, users, placed }
    }

    pub fn take(&mut self) -> Option<u16> {
        let (crowd, freed, port) = self.ranking.pop_first()?;
        self.ranking.insert((crowd + 1, freed, port));
        Some(port)
    }

    /// Whether a pod that finds `port` taken would stand a better chance with another: because fewer of
    /// our pods are in its way there, or because what is in its way here is not ours at all.
    pub fn has_better_than(&self, port: u16) -> bool {
        let users = |port| self.users.get(port).copied().unwrap_or_default();
        let mut others = self.ranking.iter().map(|(.., other)| other).filter(|other| **other != port);
        others.any(|other| !self.placed.contains(&port) || users(other) + 1 < users(&port))
    }
}
