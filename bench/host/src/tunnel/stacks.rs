//! The ways of joining the two hosts.

use std::any::Any;

use anyhow::Result;
use base64::prelude::*;
use playpen_tunnel::{Config, Tunnel, inner_mtu};
use x25519_dalek::{PublicKey, StaticSecret};

use super::watching::Watching;
use crate::hosts::{Daemon, Host, Hosts, PATH_MTU, eventually};

const GUEST_MTU: u16 = 1500;
const VNI: u32 = 12001;
const VXLAN_PORT: u16 = 4789;
/// IPv4, UDP, VXLAN and Ethernet.
const VXLAN_OVERHEAD: u16 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stack {
    Playpen,
    /// Playpen, but for the watcher that a runner puts on each cable.
    Unwatched,
    StockVxlan,
    PlainWireguard,
}

/// One host's private key, and the other's public one.
struct Keys {
    private: [u8; 32],
    peer: [u8; 32],
}

impl Stack {
    pub const ALL: [Self; 4] = [Self::Playpen, Self::Unwatched, Self::StockVxlan, Self::PlainWireguard];

    pub fn name(self) -> &'static str {
        match self {
            Self::Playpen => "playpen",
            Self::Unwatched => "unwatched",
            Self::StockVxlan => "stock_vxlan",
            Self::PlainWireguard => "plain_wireguard",
        }
    }

    /// Makes the hosts' guest addresses reach each other, until the result is dropped.
    pub fn connect(self, hosts: &Hosts, watching: &Watching) -> Result<Vec<Box<dyn Any>>> {
        let [a, b]: [[u8; 32]; 2] = rand::random();
        let keys = [(a, b), (b, a)].map(|(private, other)| Keys {
            private,
            peer: PublicKey::from(&StaticSecret::from(other)).to_bytes(),
        });
        let mut ends: Vec<Box<dyn Any>> = Vec::new();
        for ((host, peer), keys) in hosts.pairs().into_iter().zip(keys) {
            let is_client = host.number == hosts.client.number;
            ends.push(match self {
                Self::Playpen | Self::Unwatched => {
                    let tunnel = playpen(host, peer, &keys, is_client)?;
                    tunnel.cables()[0]
                        .set_watcher((self == Self::Playpen && !is_client).then(|| watching.watcher()));
                    Box::new(tunnel)
                }
                Self::StockVxlan | Self::PlainWireguard => {
                    Box::new(stock(host, peer, &keys, self == Self::StockVxlan)?)
                }
            });
        }
        Ok(ends)
    }
}

fn playpen(host: &Host, peer: &Host, keys: &Keys, is_client: bool) -> Result<Tunnel> {
    let config = Config {
        private_key: keys.private,
        peer_public_key: keys.peer,
        endpoint: is_client.then(|| peer.endpoint()),
        local_address: host.tunnel_address(),
        peer_address: peer.tunnel_address(),
        vni: VNI,
        vxlan_port: VXLAN_PORT,
        mtu: inner_mtu(PATH_MTU.into()),
    };
    let ip = host.namespace.open_tun("wg0")?;
    let ethernet = host.namespace.open_tap("vxlan0")?;
    host.bring_up("wg0", config.mtu, host.tunnel_address().into())?;
    host.bring_up("vxlan0", GUEST_MTU, host.guest_address())?;
    let socket = if host.ipv6 { host.namespace.udp6_socket()? } else { host.namespace.udp_socket()? };
    rustix::net::bind(&socket, &host.endpoint())?;
    Ok(Tunnel::start(config, socket.into(), ip, vec![ethernet])?)
}

/// It gets the largest MTUs at which nothing is fragmented. That spares it a guest's full-size packets.
fn stock(host: &Host, peer: &Host, keys: &Keys, with_vxlan: bool) -> Result<Daemon> {
    // The name is that of its control socket too. The hosts share a file system, and `wg` removes a dead
    // socket even as its successor appears.
    let name = format!("wg{}", rand::random::<u32>());
    let daemon = host.start(&format!("wireguard-go --foreground {name}"))?;
    let [private, public] = [keys.private, keys.peer].map(|key| BASE64_STANDARD.encode(key));
    let config = format!(
        "[Interface]\nPrivateKey={private}\nListenPort={}\n\
         [Peer]\nPublicKey={public}\nEndpoint={}\nAllowedIPs={},{}\n",
        host.endpoint().port(),
        peer.endpoint(),
        peer.tunnel_address(),
        peer.guest_address(),
    );
    eventually(|| host.run_with_input(&format!("wg setconf {name} /dev/stdin"), &config))?;

    let mtu = PATH_MTU - if host.ipv6 { 80 } else { 60 };
    if with_vxlan {
        let remote = peer.tunnel_address();
        host.bring_up(&name, mtu, host.tunnel_address().into())?;
        host.run(&format!("ip link add vxlan0 type vxlan id {VNI} remote {remote} dstport {VXLAN_PORT}"))?;
        host.bring_up("vxlan0", mtu - VXLAN_OVERHEAD, host.guest_address())?;
    } else {
        host.bring_up(&name, mtu, host.guest_address())?;
    }
    Ok(daemon)
}
