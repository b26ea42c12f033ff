//! What a Kubernetes node means to Playpen. The operator and `playpen hosts` read it the same way.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::{labels, names::is_host};

/// The default of `--endpoint-address-types`.
pub const ADDRESS_TYPES: [&str; 2] = ["ExternalIP", "InternalIP"];

/// What Playpen's device plugin offers on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Device {
    /// `/dev/net/tun`.
    Tun,
    /// `/dev/kvm`, offered only by nodes that have it.
    Kvm,
    /// Offered by every node. It gives `/dev/kvm` where there is one.
    KvmIfPresent,
}

impl Device {
    /// Every device.
    pub const ALL: [Self; 3] = [Self::Tun, Self::Kvm, Self::KvmIfPresent];

    /// The resource that a pod requests.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Tun => "playpen.unbounded-cloud.io/tun",
            Self::Kvm => "playpen.unbounded-cloud.io/kvm",
            Self::KvmIfPresent => "playpen.unbounded-cloud.io/kvm-if-present",
        }
    }

    /// Its file, on the node and in the pod.
    pub fn path(self) -> &'static str {
        match self {
            Self::Tun => "/dev/net/tun",
            Self::Kvm | Self::KvmIfPresent => "/dev/kvm",
        }
    }

    /// Whether a node that lacks the file offers the resource all the same.
    pub fn is_optional(self) -> bool {
        self == Self::KvmIfPresent
    }

    /// Whether pods can request it on this node.
    pub fn is_offered_by(self, node: &Node) -> bool {
        let amount =
            node.status.as_ref().and_then(|status| status.allocatable.as_ref()?.get(self.resource()));
        amount.is_some_and(|amount| amount.0 != "0")
    }
}

/// Where callers reach the node's host ports: its annotation, or else its first address of one of these types.
pub fn address(node: &Node, types: &[String]) -> Option<String> {
    if let Some(text) = node.annotations().get(labels::ENDPOINT_ADDRESS).map(|text| text.trim()) {
        return is_host(text).then(|| text.to_owned());
    }
    let own = node.status.as_ref()?.addresses.as_ref()?;
    Some(types.iter().find_map(|wanted| own.iter().find(|own| own.type_ == *wanted))?.address.clone())
}

/// The same for callers in the cluster, who get only the internal types. The annotation still wins.
pub fn internal_address(node: &Node, types: &[String]) -> Option<String> {
    address(node, &Vec::from_iter(types.iter().filter(|name| name.starts_with("Internal")).cloned()))
}

/// Since when the node has not been ready. `None` while it is.
pub fn down_since(node: &Node) -> Option<Timestamp> {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let changed_at = ready.and_then(|ready| ready.last_transition_time.clone()).or(node.creation_timestamp());
    ready.is_none_or(|ready| ready.status != "True").then(|| changed_at.map_or(Timestamp::MIN, |time| time.0))
}

/// Whether `playpen hosts cordon` holds for the node.
pub fn is_cordoned(node: &Node) -> bool {
    node.labels().contains_key(labels::CORDONED)
}

/// Whether `kubectl cordon` holds for the node.
pub fn is_unschedulable(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_node_is_reached_at_its_annotation_or_its_first_address_of_a_wanted_type() {
        let address = |annotations: Value, types: &[&str]| {
            let addresses = json!([{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "ExternalIP", "address": "192.0.2.1"}]);
            let node = json!({"metadata": {"annotations": annotations}, "status": {"addresses": addresses}});
            address(&from_value(node).unwrap(), &types.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        assert_eq!(address(json!({}), &ADDRESS_TYPES).unwrap(), "192.0.2.1");
        assert_eq!(address(json!({}), &["ExternalDNS"]), None);
        assert_eq!(
            address(json!({labels::ENDPOINT_ADDRESS: " nat.example "}), &["ExternalIP"]).unwrap(),
            "nat.example"
        );
        assert_eq!(address(json!({labels::ENDPOINT_ADDRESS: "a:1"}), &["ExternalIP"]), None);
    }

    #[test]
    fn pods_get_an_internal_address_unless_the_administrator_has_said_otherwise() {
        let addresses = json!([{"type": "ExternalIP", "address": "192.0.2.1"}, {"type": "InternalIP", "address": "10.0.0.1"}]);
        let mut node: Node = from_value(json!({"status": {"addresses": addresses}})).unwrap();
        let types = ADDRESS_TYPES.map(String::from);
        assert_eq!(internal_address(&node, &types).unwrap(), "10.0.0.1");
        assert_eq!(internal_address(&node, &types[..1]), None);
        node.annotations_mut().insert(labels::ENDPOINT_ADDRESS.into(), "nat.example".into());
        assert_eq!(internal_address(&node, &types).unwrap(), "nat.example");
    }
}
