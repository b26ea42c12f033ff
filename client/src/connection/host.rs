//! A namespace that is a host of its own on one of a lab's networks.

use ipnet::IpNet;
use playpen_api::lab::NetworkInfo;
use playpen_netlink::{End, Links, Namespace};

use super::metadata;
use crate::Result;

pub(super) const INTERFACE: &str = "eth0";

/// Its cable ends in `port`, an interface of the namespace of `job`, which is left down.
pub(super) async fn create(
    job: &Links,
    port: &str,
    mac: [u8; 6],
    address: IpNet,
    network: &NetworkInfo,
) -> Result<(Namespace, Links)> {
    let namespace = Namespace::create()?;
    let own = End { name: INTERFACE, mac: Some(mac) };
    job.add_veth(End { name: port, mac: None }, own, &namespace, network.mtu.into()).await?;
    let links = namespace.links()?;
    links.disable_ipv6_autoconfiguration(INTERFACE).await?;
    links.disable_forwarding(INTERFACE).await?;
    links.add_address(INTERFACE, address).await?;
    links.set_up(INTERFACE).await?;
    for network in metadata::NETWORKS {
        links.prohibit(network).await?;
    }
    // It answers those who come from another subnet, as a pod does.
    if let Some(gateway) = network.gateways.iter().find(|gateway| address.contains(&gateway.addr())) {
        links.add_default_route(gateway.addr()).await?;
    }
    Ok((namespace, links))
}
