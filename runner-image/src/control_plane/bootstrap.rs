//! The objects that a node needs in order to join, and that no program of the control plane makes.

use playpen_protocol::control_plane::Cluster;
use serde_json::{Value, json};

use super::addresses::DNS_SERVICE_IP;
use super::api::Api;
use crate::error::RunnerError;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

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

pub(super) async fn add_what_nodes_need(api: &Api, cluster: &Cluster) -> Result<(), RunnerError> {
    let kubeconfig = cluster.kubeconfig(&cluster.guest_server, None);
    let info = json!({"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": kubeconfig}});
    api.create("/api/v1/namespaces/kube-public/configmaps", &info).await?;
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["cluster-info"], "verbs": ["get"]});
    let role = json!({"metadata": {"name": "playpen:read-cluster-info"}, "rules": [rule]});
    api.create(&format!("{RBAC}/namespaces/kube-public/roles"), &role).await?;
    let everybody = ["system:unauthenticated", "system:authenticated"];
    let readers = binding("read-cluster-info", &everybody, "Role", "playpen:read-cluster-info");
    api.create(&format!("{RBAC}/namespaces/kube-public/rolebindings"), &readers).await?;

    for (name, group, role) in BINDINGS {
        api.create(&format!("{RBAC}/clusterrolebindings"), &binding(name, &[group], "ClusterRole", role))
            .await?;
    }

    // Installers read the address of the cluster's DNS from it. Pods with its label would serve it.
    let port = |name, protocol| json!({"name": name, "protocol": protocol, "port": 53});
    let dns = json!({
        "metadata": {"name": "kube-dns", "labels": {"k8s-app": "kube-dns"}},
        "spec": {
            "clusterIP": DNS_SERVICE_IP,
            "selector": {"k8s-app": "kube-dns"},
            "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")],
        },
    });
    api.create("/api/v1/namespaces/kube-system/services", &dns).await
}

fn binding(name: &str, groups: &[&str], kind: &str, role: &str) -> Value {
    let subjects: Vec<_> = groups.iter().map(|group| json!({"kind": "Group", "name": group})).collect();
    json!({"metadata": {"name": format!("playpen:{name}")}, "subjects": subjects, "roleRef": {"kind": kind, "name": role}})
}
