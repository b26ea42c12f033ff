//! Finds what an address of the cluster's stands for, since the holder has no kube-proxy and no pod network.

use std::net::IpAddr;

use rand::seq::IteratorRandom;
use serde_json::Value;

use super::api::{Api, each, items, text};

pub(super) struct Destination {
    pub host: String,
    pub port: u16,
    /// If the host is a pod, its node.
    pub node: Option<IpAddr>,
}

/// From the API server's cache. If that cannot be read, the address is dialled as it is.
async fn list(api: &Api, path: &str, selector: &str) -> Value {
    api.get(&format!("{path}?resourceVersion=0&{selector}")).await.unwrap_or_default()
}

impl Destination {
    /// An error is a status line.
    pub async fn find(api: &Api, host: &str, port: u16) -> Result<Self, String> {
        let Some(address) = host.parse::<IpAddr>().ok().filter(|address| !address.is_loopback()) else {
            return Ok(Self { host: host.into(), port, node: None });
        };
        let own = format!("/api/v1/services?resourceVersion=0&fieldSelector=spec.clusterIP={address}");
        let services = match api.get(&own).await {
            Ok(services) => services,
            // Until 1.31 there is no such selector.
            Err(_) => list(api, "/api/v1/services", "").await,
        };
        let (address, port) =
            match items(&services).iter().find(|service| service["spec"]["clusterIP"] == host) {
                Some(service) => endpoint_of(api, service, port).await.ok_or_else(|| {
                    format!(
                        "503 the Service {} has no ready endpoint for port {port}",
                        service["metadata"]["name"]
                    )
                })?,
                None => (address, port),
            };
        // Whichever network plugin has given it.
        let pods =
            list(api, "/api/v1/pods", &format!("fieldSelector=status.podIP={address},status.phase=Running"))
                .await;
        let node = pods["items"][0]["status"]["hostIP"].as_str().and_then(|node| node.parse().ok());
        Ok(Self { host: address.to_string(), port, node: node.filter(|node| *node != address) })
    }
}

async fn endpoint_of(api: &Api, service: &Value, port: u16) -> Option<(IpAddr, u16)> {
    let name_of = |port: &Value| text(&port["name"]);
    let wanted =
        name_of(each(&service["spec"]["ports"]).find(|own| own["port"] == port && own["protocol"] == "TCP")?);
    let [namespace, name] = ["namespace", "name"].map(|key| service["metadata"][key].as_str());
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", namespace?);
    let slices = list(api, &path, &format!("labelSelector=kubernetes.io/service-name={}", name?)).await;
    let endpoints = items(&slices).iter().flat_map(|slice| {
        let port =
            each(&slice["ports"]).find(|port| name_of(port) == wanted).and_then(|port| port["port"].as_u64());
        let ready = each(&slice["endpoints"]).filter(|endpoint| endpoint["conditions"]["ready"] != false);
        ready.filter_map(move |endpoint| {
            Some((endpoint["addresses"][0].as_str()?.parse().ok()?, port?.try_into().ok()?))
        })
    });
    endpoints.choose(&mut rand::rng())
}
