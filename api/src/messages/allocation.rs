//! The answer to `POST /allocs`.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Architecture, MacAddress, PublicKey, ResourceType, Secret,
    lab::{HardwareInfo, NetworkInfo, NicInfo, NicModel},
    urls,
};

/// Everything that the holder of a claim needs in order to use it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Allocation {
    /// What was borrowed.
    #[serde(default)]
    pub resource_type: ResourceType,
    /// Where it runs.
    pub pod: PodInfo,
    /// Where to reach it.
    pub endpoint: Endpoint,
    /// The machine's tunnel and BMC. `None` when those sections are absent, null or zero-valued.
    #[serde(flatten)]
    pub access: Option<Access>,
    /// The claim. Other servers of this protocol leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimInfo>,
    /// The control plane. `None` when that section is absent, null or zero-valued.
    #[serde(default, deserialize_with = "unless_zero_valued", skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<ControlPlane>,
    /// Every machine of the claim. The sections above repeat the first. Other servers leave it out, so read it
    /// through [`all_machines`](Self::all_machines).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<MachineInfo>,
    /// The networks between the machines. Other servers leave it out, so read it through
    /// [`all_networks`](Self::all_networks).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<NetworkInfo>,
}

fn unless_zero_valued<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ControlPlane>, D::Error> {
    Ok(Option::<ControlPlane>::deserialize(deserializer)?
        .filter(|plane| !plane.kubeconfig.expose().is_empty()))
}

fn is_zero(port: &u16) -> bool {
    *port == 0
}

impl Allocation {
    /// The answer for several machines.
    pub fn machines(
        first: MachineInfo,
        others: impl IntoIterator<Item = MachineInfo>,
        claim: ClaimInfo,
    ) -> Self {
        let MachineInfo { pod, endpoint, access, .. } = first.clone();
        let access = Some(access);
        let claim = Some(claim);
        let machines = [first].into_iter().chain(others).collect();
        Self {
            resource_type: ResourceType::Runner,
            pod,
            endpoint,
            access,
            claim,
            control_plane: None,
            machines,
            networks: Vec::new(),
        }
    }

    /// The answer for a control plane.
    pub fn control_plane(pod: PodInfo, endpoint: Endpoint, plane: ControlPlane, claim: ClaimInfo) -> Self {
        let resource_type = ResourceType::ControlPlane;
        let control_plane = Some(plane);
        Self {
            resource_type,
            pod,
            endpoint,
            access: None,
            claim: Some(claim),
            control_plane,
            machines: Vec::new(),
            networks: Vec::new(),
        }
    }

    /// Every machine, in order: the one of the top level, and then the rest of `machines`.
    pub fn all_machines(&self) -> Vec<MachineInfo> {
        let hardware = self.machines.first().and_then(|first| first.hardware.clone());
        let first =
            |access| MachineInfo { pod: self.pod.clone(), endpoint: self.endpoint.clone(), access, hardware };
        self.access.clone().map(first).into_iter().chain(self.machines.iter().skip(1).cloned()).collect()
    }

    /// Every network. An answer that lists none has one, which its `vxlan` and `network` sections describe.
    pub fn all_networks(&self) -> Vec<NetworkInfo> {
        match &self.access {
            Some(Access { vxlan, network, .. }) if self.networks.is_empty() => {
                let gateway = Ipv4Net::with_netmask(network.gateway_ipv4, network.subnet_mask).ok();
                Vec::from_iter(gateway.map(|gateway| NetworkInfo::plain(vxlan.interface.clone(), gateway)))
            }
            _ => self.networks.clone(),
        }
    }

    /// The hardware of every machine. One that the answer does not describe has the NIC of its `network` section, and
    /// nothing else is known of it.
    pub fn all_hardware(&self) -> Vec<HardwareInfo> {
        let describe = |(index, MachineInfo { access, hardware, .. })| {
            hardware.unwrap_or_else(|| {
                let Access { vxlan, network, .. } = access;
                let addresses = vec![network.guest_ipv4.into()];
                let nic =
                    NicInfo::new(vxlan.interface, NicModel::Virtio, network.guest_mac, vxlan.vni, addresses);
                HardwareInfo { name: format!("machine{index}"), nics: vec![nic], ..HardwareInfo::default() }
            })
        };
        self.all_machines().into_iter().enumerate().map(describe).collect()
    }

    /// Sends the caller to another address of each node, where `address_of` has one for the node's name.
    pub fn move_to(&mut self, address_of: impl Fn(&str) -> Option<String>) {
        for (pod, endpoint) in self.places() {
            if let Some(host) = address_of(&pod.node_name) {
                endpoint.host = host;
            }
        }
        if let Some(plane) = &mut self.control_plane {
            let url = urls::server_url(&self.endpoint.host, self.endpoint.api_server_tcp_port);
            plane.kubeconfig = plane.kubeconfig.expose().replace(&plane.api_server_url, &url).into();
            plane.api_server_url = url;
        }
    }

    /// Adds those addresses as [`Endpoint::internal`], where they differ.
    pub fn mention(&mut self, cluster: &str, address_of: impl Fn(&str) -> Option<String>) {
        for (pod, endpoint) in self.places() {
            let host = address_of(&pod.node_name).filter(|host| *host != endpoint.host);
            endpoint.internal = host.map(|host| InternalHost { host, cluster: cluster.into() });
        }
    }

    fn places(&mut self) -> impl Iterator<Item = (&PodInfo, &mut Endpoint)> {
        let machines = self.machines.iter_mut().map(|machine| (&machine.pod, &mut machine.endpoint));
        machines.chain([(&self.pod, &mut self.endpoint)])
    }
}

/// One machine of a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MachineInfo {
    /// Where it runs.
    pub pod: PodInfo,
    /// Where to reach it.
    pub endpoint: Endpoint,
    /// Its tunnel and its BMC.
    #[serde(flatten)]
    pub access: Access,
    /// Its name and its parts. Other servers leave them out, so read them through [`Allocation::all_hardware`].
    #[serde(flatten)]
    pub hardware: Option<HardwareInfo>,
}

impl MachineInfo {
    /// A machine from its parts.
    pub fn new(pod: PodInfo, endpoint: Endpoint, access: Access) -> Self {
        Self { pod, endpoint, access, hardware: None }
    }
}

/// How to use a control plane.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControlPlane {
    /// Its exact version, such as `v1.34.3`.
    #[serde(default)]
    pub kubernetes_version: String,
    /// A kubeconfig of its administrator, for use through the host port.
    #[serde(default = "no_kubeconfig")]
    pub kubeconfig: Secret,
    /// The server that the kubeconfig names.
    #[serde(rename = "apiServerURL", default)]
    pub api_server_url: String,
    /// Where guests reach it, while a client carries that port.
    #[serde(rename = "guestAPIServerURL", default)]
    pub guest_api_server_url: String,
}

fn no_kubeconfig() -> Secret {
    String::new().into()
}

impl ControlPlane {
    /// A section from its fields.
    pub fn new(
        kubernetes_version: String,
        kubeconfig: Secret,
        api_server_url: String,
        guest_api_server_url: String,
    ) -> Self {
        Self { kubernetes_version, kubeconfig, api_server_url, guest_api_server_url }
    }
}

/// The pod that holds what was borrowed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PodInfo {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its node.
    pub node_name: String,
    /// The address at which callers reach that node.
    #[serde(rename = "nodePublicIP")]
    pub node_public_ip: String,
    /// What it holds.
    pub resource_type: ResourceType,
    /// The architecture of its machine, or of the node of its control plane.
    pub architecture: Architecture,
    /// The version of its control plane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
}

/// Where the tunnel's datagrams go, or the connections to an API server.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Endpoint {
    /// An IP address or a DNS name.
    pub host: String,
    /// A machine's UDP port on that host.
    #[serde(rename = "wireGuardUDPPort", skip_serializing_if = "is_zero")]
    pub wire_guard_udp_port: u16,
    /// A control plane's TCP port on that host.
    #[serde(rename = "apiServerTCPPort", skip_serializing_if = "is_zero")]
    pub api_server_tcp_port: u16,
    /// How the port reaches the pod.
    pub external_traffic_policy: String,
    /// What a caller should use in place of `host` if it runs in the same cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal: Option<InternalHost>,
}

/// A node's address for the pods of its own cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InternalHost {
    /// An IP address or a DNS name.
    pub host: String,
    /// The SHA-256, in hex, of the file ca.crt that the cluster mounts beside each pod's token.
    pub cluster: String,
}

impl InternalHost {
    /// That file.
    pub const AUTHORITY_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

    /// The value of `cluster` for a file with these bytes.
    pub fn cluster_of(authority: impl AsRef<[u8]>) -> String {
        hex::encode(Sha256::digest(authority))
    }
}

impl Endpoint {
    /// A port of the machine's own host.
    pub fn host_port(host: String, wire_guard_udp_port: u16) -> Self {
        Self {
            host,
            wire_guard_udp_port,
            api_server_tcp_port: 0,
            external_traffic_policy: "HostPort".into(),
            internal: None,
        }
    }

    /// A port of the control plane's own host.
    pub fn api_server(host: String, api_server_tcp_port: u16) -> Self {
        Self { api_server_tcp_port, ..Self::host_port(host, 0) }
    }
}

/// The part of the answer that only the machine's runner knows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Access {
    /// The encrypted link.
    pub wire_guard: WireGuard,
    /// The machine's cable, inside that link.
    pub vxlan: Vxlan,
    /// Advice for the caller's DHCP server.
    pub network: GuestNetwork,
    /// The BMC, inside that link.
    pub redfish: Redfish,
}

/// The runner's end of the WireGuard link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WireGuard {
    /// The name of the link.
    pub interface: String,
    /// The runner's key.
    pub server_public_key: PublicKey,
    /// The runner's address and the link's subnet.
    #[schemars(with = "String")]
    pub server_address: Ipv4Net,
    /// The address that the caller must use.
    #[schemars(with = "String")]
    pub client_address: Ipv4Net,
    /// The port inside the pod. Callers send to [`Endpoint::wire_guard_udp_port`].
    pub listen_port: u16,
    /// The largest packet that the runner's side carries whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
}

/// How the machine's Ethernet frames travel inside the WireGuard link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Vxlan {
    /// The name of the link.
    pub interface: String,
    /// The network identifier of the first NIC. Each further NIC has the next.
    pub vni: u32,
    /// The UDP port of both ends.
    pub udp_port: u16,
    /// The runner's end.
    pub server_address: Ipv4Addr,
    /// The caller's end.
    pub client_address: Ipv4Addr,
}

/// What the caller's DHCP server should tell the machine's first NIC. Its addresses are 0.0.0.0 if that has no IPv4.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GuestNetwork {
    /// The address of the machine's NIC.
    #[serde(rename = "guestMAC")]
    pub guest_mac: MacAddress,
    /// The address to lease to it.
    #[serde(rename = "guestIPv4")]
    pub guest_ipv4: Ipv4Addr,
    /// The mask of its subnet.
    pub subnet_mask: Ipv4Addr,
    /// The caller's own address on the cable.
    #[serde(rename = "gatewayIPv4")]
    pub gateway_ipv4: Ipv4Addr,
    /// Name servers. Nothing of Playpen's contacts them.
    #[serde(default)]
    pub dns: Vec<Ipv4Addr>,
}

/// How to reach the machine's BMC.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Redfish {
    /// Scheme, address and port.
    pub url: String,
    /// The BMC's one user.
    pub username: String,
    /// That user's password, made for this machine unless the request gave one.
    pub password: Secret,
    /// The BMC's self-signed certificate.
    #[serde(rename = "certPEM")]
    pub cert_pem: String,
    /// The id of the machine under `/redfish/v1/Systems`.
    #[serde(rename = "deviceID")]
    pub device_id: String,
    /// The URL of the machine's `ComputerSystem`.
    #[serde(rename = "systemURL")]
    pub system_url: String,
    /// The path of the serial console's WebSocket.
    #[serde(rename = "serialConsoleStreamURI")]
    pub serial_console_stream_uri: String,
}

/// The claim behind an answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClaimInfo {
    /// The name of its `Claim` resource.
    pub name: String,
    /// Tells it from earlier and later claims of the same key, which have the same name.
    pub uid: String,
    /// When the machine is taken back. Absent if never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl ClaimInfo {
    /// A claim with this name, UID and end.
    pub fn new(name: String, uid: String, expires_at: Option<Timestamp>) -> Self {
        Self { name, uid, expires_at }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sections_that_do_not_apply_may_be_absent_null_or_zero_valued() {
        let zero_valued = json!({"interface": "", "serverPublicKey": "", "listenPort": 0, "kubeconfig": ""});
        for section in [None, Some(json!(null)), Some(zero_valued)] {
            let mut answer = json!({"resourceType": "controlPlane", "pod": {}, "endpoint": {"host": "h"}});
            if let Some(section) = section {
                answer["wireGuard"] = section.clone();
                answer["controlPlane"] = section;
            }
            let allocation: Allocation = serde_json::from_value(answer).unwrap();
            assert_eq!(allocation.all_machines(), []);
            assert_eq!((allocation.access, allocation.claim, allocation.control_plane), (None, None, None));
        }
    }
}
