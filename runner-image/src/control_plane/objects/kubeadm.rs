//! What `kubeadm init` would have left for `kubeadm join` to read.

use std::net::SocketAddr;

use playpen_api::KubernetesVersion;
use playpen_api::lab::ControlPlaneSettings;
use serde_json::{Value, json};

use super::kinds::{SYSTEM, config_map, grant, groups, rule_to_read};
use crate::control_plane::addresses::dns_service;

pub(super) const DOMAIN: &str = "cluster.local";

pub(in crate::control_plane) fn objects(settings: &ControlPlaneSettings) -> Vec<Value> {
    // kubeadm fills in the rest, as for a cluster of its own.
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "clusterDNS": [dns_service(settings)],
        "clusterDomain": DOMAIN,
        "serverTLSBootstrap": true,
        // It is also how soon a pod sees a change of a ConfigMap, such as the routes to a new node.
        "syncFrequency": "10s",
    });
    let joiners = || groups(&["system:bootstrappers", "system:nodes"]);
    let configurations = rule_to_read(&["kubeadm-config", "kubelet-config", "kube-proxy"]);
    // It makes sure that its name is free.
    let nodes = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]);
    let mut objects = vec![config_map(SYSTEM, "kubelet-config", json!({"kubelet": kubelet.to_string()}))];
    objects.extend(grant(Some(SYSTEM), "read-kubeadm-config", joiners(), configurations));
    objects.extend(grant(None, "get-nodes", groups(&["system:bootstrappers"]), nodes));
    objects
}

pub(in crate::control_plane) fn configuration(
    settings: &ControlPlaneSettings,
    version: KubernetesVersion,
    endpoint: SocketAddr,
) -> Value {
    let has_fourth = version.is_at_least(1, 31);
    let configuration = json!({
        "apiVersion": if has_fourth { "kubeadm.k8s.io/v1beta4" } else { "kubeadm.k8s.io/v1beta3" },
        "kind": "ClusterConfiguration",
        "clusterName": "playpen",
        "kubernetesVersion": version,
        "controlPlaneEndpoint": endpoint,
        "imageRepository": settings.registry(),
        "networking": {"dnsDomain": DOMAIN, "podSubnet": settings.pods(), "serviceSubnet": settings.services()},
    });
    config_map(SYSTEM, "kubeadm-config", json!({"ClusterConfiguration": configuration.to_string()}))
}
