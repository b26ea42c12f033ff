//! Where the programs listen, and the addresses of the cluster.

use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::{IpAdd, Ipv4Net};
use playpen_api::lab::ControlPlaneSettings;
use playpen_protocol::control_plane::API_SERVER_PORT;

/// Its port is the one that guests know, since it writes that into the `kubernetes` Service.
pub(super) const API_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, API_SERVER_PORT);
pub(super) const SCHEDULER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10259);
pub(super) const ETCD: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 2379);

/// Where the runner serves its holder, behind the relay.
pub(super) const HOLDER_API: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6444);

/// That of the Service `kubernetes`.
pub(super) fn api_service(settings: &ControlPlaneSettings) -> Ipv4Addr {
    nth(settings.services(), 1)
}

/// As kubeadm has it.
pub(super) fn dns_service(settings: &ControlPlaneSettings) -> Ipv4Addr {
    nth(settings.services(), 10)
}

pub(super) fn nth(subnet: Ipv4Net, index: u32) -> Ipv4Addr {
    subnet.network().saturating_add(index)
}
