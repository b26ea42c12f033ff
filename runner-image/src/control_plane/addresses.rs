//! Where the programs listen, and the addresses of the cluster.

use std::net::{Ipv4Addr, SocketAddrV4};

use playpen_protocol::control_plane::API_SERVER_PORT;

/// Its port is the one that guests know, since it writes that into the `kubernetes` Service.
pub(super) const API_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, API_SERVER_PORT);
pub(super) const SCHEDULER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10259);
pub(super) const ETCD: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 2379);

/// The addresses of Services, as kubeadm has them.
pub(super) const SERVICE_RANGE: &str = "10.96.0.0/12";
pub(super) const API_SERVICE_IP: &str = "10.96.0.1";
pub(super) const DNS_SERVICE_IP: &str = "10.96.0.10";
