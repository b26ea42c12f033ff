//! The runner's links, and the tunnel that joins them to the holder of its claim.
//!
//! The frames of each NIC cross a sealed bridge of its own, and never meet this namespace's IP stack. The holder's packets do
//! meet it, but the tunnel passes only those to the server address, the TUN forwards nothing, and all
//! that comes from that address is routed back into the tunnel.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::time::Duration;

use playpen_api::lab::MAX_NICS;
use playpen_api::runner::{REDFISH_PORT, RunnerSettings};
use playpen_api::{IpmiInfo, PrivateKey, PublicKey};
use playpen_netlink::{Device, Links, Namespace};
use playpen_tunnel::{Config, TAP_MTU, Tunnel};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::error::RunnerError;
use crate::qemu::tap_name;

/// Some clients cannot be given a port.
const BMC_PORTS: [u16; 2] = [REDFISH_PORT, 443];

/// Bounds the connections that wait for the BMC to accept them.
const BACKLOG: i32 = 128;

/// How long the BMC's data may go unacknowledged. TCP's own limit would let a client that has vanished keep
/// its place at the console for a quarter of an hour.
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(60);

/// The tunnel's end of a NIC's bridge. No setting may have a `+`, so none clashes with the names of a NIC's links.
fn cable_name(nic: usize) -> String {
    format!("cable+{nic}")
}

/// The BMC's, inside the tunnel.
pub(crate) struct BmcSockets {
    pub redfish: Vec<TcpListener>,
    pub ipmi: tokio::net::UdpSocket,
}

/// Links that are ready for a tunnel. They get their addresses from the claim.
pub(crate) struct Network {
    links: Links,
    ready_nics: usize,
    socket: UdpSocket,
    tun: Device,
    pub mtu: u16,
}

impl Network {
    pub async fn prepare(
        namespace: &Namespace,
        links: Links,
        settings: &RunnerSettings,
        socket: UdpSocket,
        link_mtu: u32,
    ) -> Result<Self, RunnerError> {
        let mtu = playpen_tunnel::inner_mtu(link_mtu);
        let tun = namespace.open_tun(&settings.wireguard_interface)?;
        links.disable_ipv6_autoconfiguration(tun.name()).await?;
        links.disable_forwarding(tun.name()).await?;
        links.set_mtu(tun.name(), mtu.into()).await?;
        links.set_up(tun.name()).await?;

        // A runner whose claim is waiting already gains nothing by making more than that will need.
        let ready_nics = if settings.skip_trial { 1 } else { MAX_NICS };
        add_nics(namespace, &links, 0..ready_nics).await?;
        Ok(Self { links, ready_nics, socket, tun, mtu })
    }

    /// Starts the tunnel for the one key that it will answer, and opens the BMC's ports inside it.
    pub async fn connect(
        self,
        member: &RunnerSettings,
        key: &PrivateKey,
        client_key: PublicKey,
        nics: usize,
    ) -> Result<(Tunnel, BmcSockets), RunnerError> {
        add_nics(&Namespace::current(), &self.links, self.ready_nics..nics).await?;
        let server = member.wireguard_server_address.addr();
        let client = member.wireguard_client_address.addr();
        // Two single addresses and not the subnet, which a cluster's pods may be using too.
        self.links.add_address(self.tun.name(), IpAddr::V4(server).into()).await?;
        self.links.add_route(self.tun.name(), client.into()).await?;
        self.links.route_all_from(self.tun.name(), server).await?;

        let taken =
            |protocol, address| move |cause| RunnerError::Bind { what: "the BMC", protocol, address, cause };
        let listen = |address| listen_on(&self.tun, address).map_err(taken("TCP", address));
        let redfish =
            BMC_PORTS.into_iter().map(|port| listen((server, port).into())).collect::<Result<_, _>>()?;
        let address = (server, IpmiInfo::PORT).into();
        let ipmi =
            bind_to(&self.tun, address, Type::DGRAM).and_then(|socket| UdpSocket::from(socket).try_into());
        let sockets = BmcSockets { redfish, ipmi: ipmi.map_err(taken("UDP", address))? };
        let config = Config {
            private_key: key.to_bytes(),
            peer_public_key: client_key.to_bytes(),
            endpoint: None,
            local_address: server,
            peer_address: client,
            vni: member.vxlan_vni,
            vxlan_port: member.vxlan_port,
            mtu: self.mtu,
        };
        let taps =
            (0..nics).map(|nic| Namespace::current().open_tap(&cable_name(nic))).collect::<Result<_, _>>()?;
        Ok((Tunnel::start(config, self.socket, self.tun, taps)?, sockets))
    }
}

async fn add_nics(namespace: &Namespace, links: &Links, nics: Range<usize>) -> Result<(), RunnerError> {
    for nic in nics {
        let ends = [cable_name(nic), tap_name(nic)];
        for end in &ends {
            namespace.make_persistent_tap(end)?;
            links.set_mtu(end, TAP_MTU).await?;
        }
        links.add_sealed_bridge(&format!("br+{nic}"), &[&ends[0], &ends[1]]).await?;
    }
    Ok(())
}

/// The address alone would not keep the pod's neighbours out: Linux would answer for it on `eth0` too.
fn bind_to(device: &Device, address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, kind.nonblocking(), None)?;
    socket.bind_device(Some(device.name().as_bytes()))?;
    socket.bind(&address.into()).map(|()| socket)
}

fn listen_on(device: &Device, address: SocketAddr) -> io::Result<TcpListener> {
    let socket = bind_to(device, address, Type::STREAM)?;
    socket.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT))?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
