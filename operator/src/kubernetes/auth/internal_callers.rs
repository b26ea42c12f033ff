//! Sends callers that run in the cluster to a node's internal address. A firewall often keeps them from its external one.

use std::sync::Arc;

use playpen_api::{Allocation, InternalHost};

use crate::{kubernetes::nodes::Nodes, tenants::Caller};

/// What the API server adds to the identity of a token that is bound to a pod.
const POD_NAME_EXTRA: &str = "authentication.kubernetes.io/pod-name";

pub(super) struct InternalCallers {
    nodes: Arc<Nodes>,
    /// `None` if the operator does not run in a pod.
    cluster: Option<String>,
}

impl InternalCallers {
    pub fn new(nodes: Arc<Nodes>) -> Self {
        let authority = std::fs::read(InternalHost::AUTHORITY_FILE).ok();
        Self { nodes, cluster: authority.map(InternalHost::cluster_of) }
    }

    /// A pod's own token shows where it is. Any other caller is told enough to find that out for itself.
    pub fn adjust_addresses(&self, caller: &Caller, allocation: &mut Allocation) {
        let address_of = |node: &str| self.nodes.internal_address(node);
        if caller.extra.contains_key(POD_NAME_EXTRA) {
            allocation.move_to(address_of);
        } else if let Some(cluster) = &self.cluster {
            allocation.mention(cluster, address_of);
        }
    }
}
