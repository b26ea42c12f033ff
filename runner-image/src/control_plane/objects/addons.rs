//! What nodes run so that they turn Ready and their pods reach each other: kube-proxy, CoreDNS and a pod network.
//!
//! Nodes share a network, so that is only a route to each node's pods. `pod-network.sh` sets them from a ConfigMap.

use std::net::{Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;
use playpen_api::KubernetesVersion;
use playpen_api::lab::ControlPlaneSettings;
use serde_json::{Map, Value, json};

use super::kinds::{SYSTEM, binding, config_map, grant, object};
use super::kubeadm::DOMAIN;
use crate::control_plane::addresses::nth;
use crate::control_plane::api::{Api, items};
use crate::error::RunnerError;

/// Below the registry, as in Kubernetes's own. kube-proxy has the cluster's version.
const COREDNS_IMAGE: &str = "coredns/coredns:v1.12.1";
const SHELL_IMAGE: &str = "e2e-test-images/busybox:1.36.1-1";

const POD_NETWORK: &str = "pod-network";

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(in crate::control_plane) fn objects(
    settings: &ControlPlaneSettings,
    version: KubernetesVersion,
    endpoint: SocketAddr,
) -> Vec<Value> {
    [kube_proxy(settings, version, endpoint), coredns(settings), pod_network(settings)].concat()
}

/// Its account, and its pods. `app` is their label. Each has one container, with its ConfigMap at `/var/lib/NAME`.
fn workload(kind: &str, name: &str, app: &str, mut container: Value, mut pod: Value) -> [Value; 2] {
    let add = |list: &mut Value, item| match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    };
    container["name"] = name.into();
    container["env"] =
        json!([{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    add(&mut container["volumeMounts"], json!({"name": "config", "mountPath": format!("/var/lib/{name}")}));
    add(&mut pod["volumes"], json!({"name": "config", "configMap": {"name": name}}));
    pod["containers"] = json!([container]);
    pod["serviceAccountName"] = name.into();
    pod["priorityClassName"] = "system-node-critical".into();
    if kind == "DaemonSet" {
        pod["hostNetwork"] = true.into();
        pod["tolerations"] = json!([{"operator": "Exists"}]);
    }
    let labels = json!({"k8s-app": app});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    [
        object("v1", "ServiceAccount", Some(SYSTEM), name, json!({})),
        object("apps/v1", kind, Some(SYSTEM), name, json!({"metadata": {"labels": labels}, "spec": spec})),
    ]
}

fn account(name: &str) -> Value {
    json!([{"kind": "ServiceAccount", "namespace": SYSTEM, "name": name}])
}

fn host_path(name: &str, path: &str, kind: &str) -> Value {
    json!({"name": name, "hostPath": {"path": path, "type": kind}})
}

fn kube_proxy(
    settings: &ControlPlaneSettings,
    version: KubernetesVersion,
    endpoint: SocketAddr,
) -> Vec<Value> {
    let name = "kube-proxy";
    let configuration = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf"},
        "clusterCIDR": settings.pods(),
    });
    // The Service `kubernetes` leads nowhere until this runs.
    let cluster = json!({"server": format!("https://{endpoint}"), "certificate-authority": format!("{ACCOUNT_FOLDER}/ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"tokenFile": format!("{ACCOUNT_FOLDER}/token")}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    });
    let container = json!({
        "image": format!("{}/{name}:{version}", settings.registry()),
        "command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--hostname-override=$(NODE_NAME)"],
        "securityContext": {"privileged": true},
        "volumeMounts": [{"name": "lock", "mountPath": "/run/xtables.lock"}, {"name": "modules", "mountPath": "/lib/modules", "readOnly": true}],
    });
    let volumes =
        [host_path("lock", "/run/xtables.lock", "FileOrCreate"), host_path("modules", "/lib/modules", "")];
    let data = json!({"config.conf": configuration.to_string(), "kubeconfig.conf": kubeconfig.to_string()});
    let mut objects =
        vec![config_map(SYSTEM, name, data), binding(name, account(name), "system:node-proxier")];
    objects.extend(workload("DaemonSet", name, name, container, json!({"volumes": volumes})));
    objects
}

fn coredns(settings: &ControlPlaneSettings) -> Vec<Value> {
    let name = "coredns";
    let plugins = [
        "errors",
        "ready",
        &format!("kubernetes {DOMAIN} in-addr.arpa ip6.arpa"),
        "forward . /etc/resolv.conf",
        "cache 30",
        "reload",
    ];
    let container = json!({
        "image": format!("{}/{COREDNS_IMAGE}", settings.registry()),
        "args": ["-conf", "/var/lib/coredns/Corefile"],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 5, "timeoutSeconds": 5},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}},
    });
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let mut objects = vec![config_map(
        SYSTEM,
        name,
        json!({"Corefile": format!(".:53 {{\n  {}\n}}\n", plugins.join("\n  "))}),
    )];
    objects.extend(grant(None, name, account(name), rules));
    objects.extend(workload("Deployment", name, "kube-dns", container, json!({"dnsPolicy": "Default"})));
    objects
}

fn pod_network(settings: &ControlPlaneSettings) -> Vec<Value> {
    let container = json!({
        "image": format!("{}/{SHELL_IMAGE}", settings.registry()),
        "command": ["sh", "-c", include_str!("pod-network.sh")],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        "volumeMounts": [{"name": "cni", "mountPath": "/host/etc/cni/net.d"}],
    });
    let volumes = [host_path("cni", "/etc/cni/net.d", "DirectoryOrCreate")];
    let pod = json!({"volumes": volumes, "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1});
    let mut objects = vec![object("v1", "ConfigMap", Some(SYSTEM), POD_NETWORK, json!({}))];
    objects.extend(workload("DaemonSet", POD_NETWORK, POD_NETWORK, container, pod));
    objects
}

/// Gives the pod network's ConfigMap each node that has its addresses. It fails if the holder has deleted that.
pub(in crate::control_plane) async fn update_routes(
    api: &Api,
    settings: &ControlPlaneSettings,
) -> Result<(), RunnerError> {
    let current = api.get(&format!("/api/v1/namespaces/{SYSTEM}/configmaps/{POD_NETWORK}")).await?;
    let nodes = api.get("/api/v1/nodes?resourceVersion=0").await?;
    let mut data = Map::new();
    let mut routes = Vec::new();
    for (name, pods, address) in items(&nodes).iter().filter_map(place_of) {
        data.insert(format!("{name}.conflist"), network_of(pods, settings.pods()).to_string().into());
        routes.push(format!("{name} {pods} {address}\n"));
    }
    routes.sort();
    data.insert("routes".into(), routes.concat().into());
    let wanted = config_map(SYSTEM, POD_NETWORK, data.into());
    if wanted["data"] == current["data"] { Ok(()) } else { api.apply(&[wanted]).await }
}

/// A node's name, the addresses of its pods, and its own.
fn place_of(node: &Value) -> Option<(&str, Ipv4Net, Ipv4Addr)> {
    let mut addresses =
        node["status"]["addresses"].as_array()?.iter().filter(|entry| entry["type"] == "InternalIP");
    let address = addresses.find_map(|entry| entry["address"].as_str()?.parse().ok())?;
    Some((node["metadata"]["name"].as_str()?, node["spec"]["podCIDR"].as_str()?.parse().ok()?, address))
}

/// The plugin masquerades what leaves the subnet. With that of all pods, one pod sees another's own address.
fn network_of(own: Ipv4Net, all: Ipv4Net) -> Value {
    let range =
        json!({"subnet": all, "gateway": nth(own, 1), "rangeStart": nth(own, 2), "rangeEnd": nth(own, 254)});
    let ipam = json!({"type": "host-local", "ranges": [[range]], "routes": [{"dst": "0.0.0.0/0"}]});
    let ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    json!({"cniVersion": "0.4.0", "name": "playpen", "plugins": [{"type": "ptp", "ipMasq": true, "ipam": ipam}, ports]})
}
