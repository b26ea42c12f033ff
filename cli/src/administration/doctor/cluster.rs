//! The checks of the Kubernetes cluster itself. Each is left out if the caller may not read what it needs.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, api::ListParams};
use playpen_api::host::Device;
use playpen_client::Client;
use tokio::time::timeout;

use super::check::{Check, Verdict};

const TIMEOUT: Duration = Duration::from_secs(10);

/// What a cluster with Cilium needs for host ports.
pub(super) const CILIUM_FIX: &str = "set Cilium's Helm value kubeProxyReplacement=true or cni.chainingMode=portmap, and delete the idle runner pods";

pub(super) async fn devices(client: &Client) -> Option<Check> {
    let nodes = Api::<Node>::all(client.kubernetes());
    let nodes = timeout(TIMEOUT, nodes.list(&ListParams::default())).await.ok()?.ok()?.items;
    let count = |device: Device| nodes.iter().filter(|node| device.is_offered_by(node)).count();
    let (verdict, detail) = match (count(Device::Tun), count(Device::Kvm)) {
        (0, _) => (
            Verdict::Warning,
            "no node offers /dev/net/tun or /dev/kvm through Playpen's device plugin; unless that is turned off, see \
             `kubectl describe daemonset playpen-device-plugin --namespace playpen`, and its pods' logs"
                .into(),
        ),
        (_, 0) => (
            Verdict::Warning,
            "no node offers /dev/kvm, so machines are emulated and slow; add bare-metal nodes, or turn on nested \
             virtualisation"
                .into(),
        ),
        (tun, kvm) => (Verdict::Ok, format!("of {} nodes, {tun} offer /dev/net/tun and {kvm} /dev/kvm", nodes.len())),
    };
    Some(Check::new("devices", verdict, detail))
}

/// `None` unless the cluster has Cilium, set up so that it does not serve host ports.
pub(super) async fn host_ports(client: &Client) -> Option<Check> {
    let maps = Api::<ConfigMap>::namespaced(client.kubernetes(), "kube-system");
    let settings = timeout(TIMEOUT, maps.get("cilium-config")).await.ok()?.ok()?.data?;
    let detail = format!("Cilium is not set up to serve them, and every tunnel needs one; {CILIUM_FIX}");
    (!serves_host_ports(&settings)).then(|| Check::new("host ports", Verdict::Failed, detail))
}

fn serves_host_ports(cilium: &BTreeMap<String, String>) -> bool {
    let is =
        |key: &str, values: &[&str]| cilium.get(key).is_some_and(|value| values.contains(&value.as_str()));
    is("kube-proxy-replacement", &["true", "strict"])
        || is("enable-host-port", &["true"])
        || is("cni-chaining-mode", &["portmap"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cilium_serves_host_ports_only_in_place_of_kube_proxy_or_with_portmap() {
        for (key, value, expected) in [
            ("kube-proxy-replacement", "false", false),
            ("cni-chaining-mode", "none", false),
            ("kube-proxy-replacement", "true", true),
            ("cni-chaining-mode", "portmap", true),
        ] {
            assert_eq!(serves_host_ports(&[(key.into(), value.into())].into()), expected, "{key}: {value}");
        }
    }
}
