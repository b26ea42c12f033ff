//! What any node needs in order to join, whatever installs it.

use std::net::SocketAddr;

use playpen_api::lab::ControlPlaneSettings;
use playpen_protocol::control_plane::Cluster;
use serde_json::{Value, json};

use super::kinds::{SYSTEM, binding, config_map, grant, groups, object, rule_to_read};
use crate::control_plane::addresses::dns_service;

/// Which group gets which of Kubernetes's own roles. Every bootstrap token is in `system:bootstrappers`.
const BINDINGS: [(&str, &str, &str); 3] = [
    ("request-node-certificate", "system:bootstrappers", "system:node-bootstrapper"),
    (
        "approve-node-certificate",
        "system:bootstrappers",
        "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
    ),
    (
        "renew-node-certificate",
        "system:nodes",
        "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
    ),
];

pub(in crate::control_plane) fn objects(settings: &ControlPlaneSettings) -> Vec<Value> {
    let everybody = groups(&["system:unauthenticated", "system:authenticated"]);
    let mut objects = Vec::from(grant(
        Some("kube-public"),
        "read-cluster-info",
        everybody,
        rule_to_read(&["cluster-info"]),
    ));
    objects.extend(BINDINGS.map(|(name, group, role)| binding(name, groups(&[group]), role)));

    // Installers read the address of the cluster's DNS from it. Pods with its label serve it.
    let port = |name, protocol| json!({"name": name, "protocol": protocol, "port": 53});
    let dns = json!({
        "metadata": {"labels": {"k8s-app": "kube-dns"}},
        "spec": {
            "clusterIP": dns_service(settings),
            "selector": {"k8s-app": "kube-dns"},
            "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")],
        },
    });
    objects.push(object("v1", "Service", Some(SYSTEM), "kube-dns", dns));
    objects
}

/// What tells nodes and pods where the API server is.
pub(in crate::control_plane) fn whereabouts(cluster: &Cluster, endpoint: SocketAddr) -> Vec<Value> {
    let kubeconfig = cluster.kubeconfig(&format!("https://{endpoint}"), None);
    let mut objects = vec![config_map("kube-public", "cluster-info", json!({"kubeconfig": kubeconfig}))];
    // Services have only IPv4.
    if endpoint.is_ipv4() {
        let ports = json!([{"name": "https", "protocol": "TCP", "port": endpoint.port()}]);
        let endpoints = json!({
            "metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
            "subsets": [{"addresses": [{"ip": endpoint.ip()}], "ports": ports}],
        });
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": "kubernetes"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [endpoint.ip()], "conditions": {"ready": true}}],
            "ports": ports,
        });
        objects.push(object("v1", "Endpoints", Some("default"), "kubernetes", endpoints));
        objects.push(object("discovery.k8s.io/v1", "EndpointSlice", Some("default"), "kubernetes", slice));
    }
    objects
}
