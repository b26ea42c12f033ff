//! What one end of a tunnel has to know.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use crate::packet::vxlan;
use crate::{Error, Result};

/// The smallest inner MTU. Below it, little but headers would be sent.
pub(crate) const MIN_MTU: u16 = 256;
/// The largest inner MTU, and so the largest packet that is ever encrypted.
pub(crate) const MAX_MTU: u16 = 9000;
/// What WireGuard adds at most: 40 bytes of IPv6, 8 of UDP and 32 of its own.
const WIREGUARD_OVERHEAD: u16 = 80;

/// The largest MTU that Linux lets a TAP have. One that is a bridge's port should have it, since a bridge drops
/// in silence what a port is too narrow for.
pub const TAP_MTU: u32 = 65_521;

/// One end of a tunnel.
#[derive(Clone)]
pub struct Config {
    /// Our X25519 private key.
    pub private_key: [u8; 32],
    /// The X25519 public key of the one peer that we talk to.
    pub peer_public_key: [u8; 32],
    /// With an endpoint we are the client: we start handshakes, and keep NAT mappings alive. Without one we
    /// are the server, and answer to wherever the last authenticated packet came from.
    pub endpoint: Option<SocketAddr>,
    /// Our address inside the tunnel. Only packets to and from the server's address are carried. Their other
    /// end may be any address on the client's side, so a server must route all that it sends from its address
    /// into the tunnel, or a client could have it answer to a third party.
    pub local_address: Ipv4Addr,
    /// The peer's address inside the tunnel.
    pub peer_address: Ipv4Addr,
    /// The VXLAN network identifier of the first cable, of 24 bits. Each further cable has the next.
    pub vni: u32,
    /// The UDP port of VXLAN inside the tunnel, the same at both ends.
    pub vxlan_port: u16,
    /// The MTU of the WireGuard link: see [`inner_mtu`]. Give the TUN the same. A TAP may have any.
    ///
    /// It is an upper bound, and the two ends need not agree: each finds out whether the path and the peer
    /// take this much, and sends less if not.
    pub mtu: u16,
}

impl Config {
    pub(crate) fn check(&self, cables: usize) -> Result<()> {
        let Self { endpoint, local_address, peer_address, vni, vxlan_port, mtu, .. } = *self;
        let problem = if !(MIN_MTU..=MAX_MTU).contains(&mtu) {
            format!("its MTU is {mtu}, and must be from {MIN_MTU} to {MAX_MTU}")
        } else if vni as usize + cables.saturating_sub(1) > vxlan::MAX_VNI as usize {
            format!("its first VNI is {vni}, and that of every cable must be at most {}", vxlan::MAX_VNI)
        } else if vxlan_port == 0 {
            "its VXLAN port is 0: the usual one is 4789".to_owned()
        } else if local_address == peer_address {
            format!("both ends have the address {local_address}: give each its own")
        } else if let Some(endpoint) = endpoint.filter(|endpoint| endpoint.port() == 0) {
            format!("the endpoint {endpoint} needs a port")
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("endpoint", &self.endpoint)
            .field("local_address", &self.local_address)
            .field("peer_address", &self.peer_address)
            .field("vni", &self.vni)
            .field("vxlan_port", &self.vxlan_port)
            .field("mtu", &self.mtu)
            .finish_non_exhaustive()
    }
}

/// The MTU for a tunnel whose datagrams leave by a link with this MTU.
///
/// A link of over 1500 bytes counts as 1500, since the rest of the path rarely matches it.
pub fn inner_mtu(link_mtu: u32) -> u16 {
    (link_mtu.min(1500) as u16).saturating_sub(WIREGUARD_OVERHEAD)
}

#[cfg(test)]
impl Config {
    /// A client and a server that match.
    pub(crate) fn pair(endpoint: SocketAddr) -> [Self; 2] {
        use boringtun::x25519::{PublicKey, StaticSecret};
        [(2, 1, Some(endpoint)), (1, 2, None)].map(|(ours, theirs, endpoint)| Self {
            private_key: [ours * 77; 32],
            peer_public_key: PublicKey::from(&StaticSecret::from([theirs * 77; 32])).to_bytes(),
            endpoint,
            local_address: Ipv4Addr::new(10, 88, 0, ours),
            peer_address: Ipv4Addr::new(10, 88, 0, theirs),
            vni: 12001,
            vxlan_port: 4789,
            mtu: 1370,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config() -> Config {
        let [client, _] = Config::pair(([192, 0, 2, 1], 51820).into());
        client
    }

    #[test]
    fn the_inner_mtu_leaves_room_for_wireguard_over_ipv6() {
        assert_eq!([65536, 1500, 1450, 68].map(inner_mtu), [1420, 1420, 1370, 0]);
    }

    #[test]
    fn debug_output_has_no_key() {
        let printed = format!("{:?}", config());
        assert!(!printed.contains("key") && !printed.contains("154"), "{printed}");
    }

    #[test]
    fn a_config_that_cannot_work_is_refused_by_name() {
        assert!(config().check(2).is_ok());
        for (config, word) in [
            (Config { mtu: 0, ..config() }, "MTU"),
            (Config { vni: (1 << 24) - 1, ..config() }, "VNI"),
            (Config { vxlan_port: 0, ..config() }, "VXLAN port"),
            (Config { peer_address: config().local_address, ..config() }, "both ends"),
            (Config { endpoint: Some(([192, 0, 2, 1], 0).into()), ..config() }, "endpoint"),
        ] {
            assert!(config.check(2).unwrap_err().to_string().contains(word), "{config:?}");
        }
    }
}
