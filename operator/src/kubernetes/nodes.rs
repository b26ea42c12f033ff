//! What only this backend needs to know of nodes: which have KVM, and their addresses for pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use parking_lot::RwLock;
use playpen_api::host::{self, Device};
use serde_json::{Value, json};

use super::observe;
use crate::model::{Change, Node};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// Bounds the nodes that one pod's affinity names.
const MAX_NAMED: usize = 256;

pub(super) struct Traits {
    hostname: Option<String>,
    has_kvm: bool,
    internal_address: Option<String>,
}

pub(super) fn observe(node: core::Node, address_types: &[String]) -> Option<(Node, Traits)> {
    let traits = Traits {
        hostname: node.labels().get(HOSTNAME_LABEL).cloned(),
        has_kvm: Device::Kvm.is_offered_by(&node),
        internal_address: host::internal_address(&node, address_types),
    };
    Some((observe::node(node, address_types)?, traits))
}

#[derive(Default)]
pub(super) struct Nodes(RwLock<BTreeMap<String, Traits>>);

impl Nodes {
    /// Keeps the traits, and hands on the rest.
    pub fn record(&self, change: Change<(Node, Traits)>) -> Change<Node> {
        let mut known = self.0.write();
        match change {
            Change::Listed(all) => {
                let (nodes, traits): (Vec<_>, Vec<_>) = all.into_iter().unzip();
                *known = nodes.iter().map(|node| node.name.clone()).zip(traits).collect();
                Change::Listed(nodes)
            }
            Change::Applied((node, traits)) => {
                known.insert(node.name.clone(), traits);
                Change::Applied(node)
            }
            Change::Deleted((node, _)) => {
                known.remove(&node.name);
                Change::Deleted(node)
            }
        }
    }

    pub fn internal_address(&self, name: &str) -> Option<String> {
        self.0.read().get(name)?.internal_address.clone()
    }

    /// A term of node affinity that prefers the nodes with KVM, if only some have it.
    ///
    /// It names nodes, because the scheduler cannot prefer a resource, and a label would need the right to change nodes.
    pub fn preference_for_kvm(&self) -> Option<Value> {
        let known = self.0.read();
        let hostnames = |has_kvm| {
            let nodes = known.values().filter(|node| node.has_kvm == has_kvm);
            Vec::from_iter(nodes.filter_map(|node| node.hostname.as_ref()).take(MAX_NAMED))
        };
        let with = hostnames(true);
        let without = hostnames(false);
        let (operator, values) = if with.len() <= without.len() { ("In", with) } else { ("NotIn", without) };
        let term = json!({"key": HOSTNAME_LABEL, "operator": operator, "values": values});
        (!values.is_empty()).then(|| json!({"weight": 100, "preference": {"matchExpressions": [term]}}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, kvm: &str) -> (Node, Traits) {
        let node = json!({
            "metadata": {"name": name, "labels": {HOSTNAME_LABEL: name}},
            "status": {"allocatable": {Device::Kvm.resource(): kvm}},
        });
        observe(serde_json::from_value(node).unwrap(), &[]).unwrap()
    }

    #[test]
    fn nodes_with_kvm_are_preferred_by_the_shorter_list_while_some_lack_it() {
        let nodes = Nodes::default();
        let after = |change| {
            nodes.record(change);
            let term = nodes.preference_for_kvm()?["preference"]["matchExpressions"][0].take();
            Some(json!([term["operator"], term["values"]]))
        };
        assert_eq!(after(Change::Listed(vec![node("a", "0"), node("b", "0")])), None);
        assert_eq!(after(Change::Applied(node("c", "1k"))), Some(json!(["In", ["c"]])));
        assert_eq!(after(Change::Applied(node("b", "1k"))), Some(json!(["NotIn", ["a"]])));
        assert_eq!(after(Change::Deleted(node("a", "0"))), None);
    }
}
