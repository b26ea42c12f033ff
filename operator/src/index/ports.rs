//! What has become of host ports, so that the planner can choose good ones.

use std::collections::{BTreeMap, BTreeSet};

use super::table::Edit;
use crate::model::{Pod, PodState};

#[derive(Debug, Clone, Default)]
pub(crate) struct PortHistory {
    /// Host ports that pods have given up. A greater number is more recent.
    pub freed: BTreeMap<u16, u64>,
    /// Host ports that kept a pod off every node, and with which no pod has been seen on a node since.
    pub refused: BTreeSet<u16>,
    times_freed: u64,
}

impl PortHistory {
    pub(super) fn record(&mut self, (old, new): &Edit<Pod>) {
        let Some(pod) = new.as_ref().or(old.as_ref()) else { return };
        let Some(port) = pod.host_port else { return };
        if new.is_none() {
            self.times_freed += 1;
            self.freed.insert(port, self.times_freed);
        }
        if matches!(pod.state, PodState::Unschedulable { port_conflict: true, .. }) {
            self.refused.insert(port);
        } else if pod.node.is_some() {
            self.refused.remove(&port);
        }
    }
}
