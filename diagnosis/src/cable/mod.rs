//! What the frames of one NIC show of a boot. It follows the guest as a client, and passes over what its neighbours do.

mod dhcp;
mod dhcp6;
mod http;
mod recent;
#[cfg(test)]
mod tests;
mod tftp;

use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};

use crate::observation::Observation;

/// Which way a frame goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The guest has sent it.
    FromGuest,
    /// The network has.
    ToGuest,
}

/// Watches one cable.
#[derive(Debug)]
pub struct CableWatcher {
    network: String,
    dhcp: dhcp::Watcher,
    dhcp6: dhcp6::Watcher,
    tftp: tftp::Watcher,
    http: http::Watcher,
}

impl CableWatcher {
    /// For a cable that leads to the network of this name.
    pub fn new(network: String) -> Self {
        Self {
            network,
            dhcp: Default::default(),
            dhcp6: Default::default(),
            tftp: Default::default(),
            http: Default::default(),
        }
    }

    /// Reads an Ethernet frame. Its checksums may be unfinished, and it may be many TCP segments in one.
    pub fn see(&mut self, direction: Direction, frame: &[u8]) -> Option<Observation> {
        use Direction::{FromGuest, ToGuest};

        let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
        let (from, to): (IpAddr, IpAddr) = match packet.net? {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            _ => return None,
        };
        let ends = |from_port, to_port| {
            let source = SocketAddr::new(from, from_port);
            let destination = SocketAddr::new(to, to_port);
            if direction == FromGuest { (source, destination) } else { (destination, source) }
        };
        let datagram = match packet.transport? {
            TransportSlice::Udp(datagram) => datagram,
            TransportSlice::Tcp(segment) => {
                let ends = ends(segment.source_port(), segment.destination_port());
                return match direction {
                    FromGuest => self.http.sent(ends, &segment),
                    ToGuest => self.http.received(ends, &segment),
                };
            }
            _ => return None,
        };
        let (guest, server) = ends(datagram.source_port(), datagram.destination_port());
        let payload = datagram.payload();
        let is_dhcp = matches!(server.port(), dhcp::SERVER_PORT | dhcp::PROXY_PORT) && server.is_ipv4();
        let is_dhcp6 = guest.port() == dhcp6::CLIENT_PORT && server.is_ipv6();
        match direction {
            FromGuest if is_dhcp => self.dhcp.sent(&self.network, payload),
            ToGuest if is_dhcp => self.dhcp.received(&self.network, server.ip(), payload),
            FromGuest if is_dhcp6 => self.dhcp6.sent(&self.network, payload),
            ToGuest if is_dhcp6 => self.dhcp6.received(&self.network, server.ip(), payload),
            FromGuest if server.port() == tftp::PORT => self.tftp.sent(guest, server, payload),
            FromGuest => None,
            ToGuest => self.tftp.received(guest, payload),
        }
    }
}
