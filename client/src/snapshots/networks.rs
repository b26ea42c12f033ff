//! A claim's networks, as a lab file that makes them again.

use std::collections::BTreeMap;

use ipnet::IpNet;
use playpen_api::{
    Allocation,
    lab::{NetworkInfo, NetworkSpec, Subnets},
};

/// The variable that lists the host's bridge of each network. No server is told of those.
pub(crate) const BRIDGES_VARIABLE: &str = "PLAYPEN_BRIDGES";

const NO_BRIDGE: &str = "-";

/// Its value.
pub(crate) fn list_bridges(networks: usize, bridges: &BTreeMap<usize, String>) -> String {
    Vec::from_iter((0..networks).map(|index| bridges.get(&index).map_or(NO_BRIDGE, String::as_str))).join(" ")
}

pub(super) fn of(answer: &Allocation, bridges: &str) -> Vec<NetworkSpec> {
    let mut bridges = bridges.split_whitespace();
    let spec = |NetworkInfo { name, gateways, mtu, external, .. }| {
        let mut spec = NetworkSpec::default();
        spec.name = Some(name);
        spec.mtu = Some(mtu);
        spec.external = external;
        spec.bridge = bridges.next().filter(|bridge| *bridge != NO_BRIDGE).map(Into::into);
        // Only a server's own subnet can have the job at another address than its first.
        let is_first =
            |gateway: &IpNet| gateway.addr().is_ipv6() || gateway.hosts().next() == Some(gateway.addr());
        spec.subnet = match external {
            true => Some(Subnets(gateways)),
            false => {
                gateways.iter().all(is_first).then(|| Subnets(gateways.iter().map(IpNet::trunc).collect()))
            }
        };
        spec
    };
    answer.all_networks().into_iter().map(spec).collect()
}
