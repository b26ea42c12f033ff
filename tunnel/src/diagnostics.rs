//! What a tunnel can tell about its path, above all when no handshake comes.

use std::io;
use std::sync::Arc;
use std::time::Instant;

/// What one end knows of its path and its peer, from [`Tunnel::diagnostics`](crate::Tunnel::diagnostics).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnostics {
    /// Whether the first handshake is through.
    pub established: bool,
    /// When the peer last sent something that only it could have. An idle client is heard every 10 seconds,
    /// and an idle server only at each change of keys, about every two minutes.
    pub last_heard: Option<Instant>,
    /// How many datagrams came that were not the peer's, or were repeats.
    pub rejected: u64,
    /// Why this host would not send the latest datagram, if it would not.
    pub send_error: Option<Arc<io::Error>>,
    /// The network's latest answer to a client's handshakes. `None` once the first is through.
    pub unreachable: Option<Unreachable>,
    /// The MTU in use: [`Config::mtu`](crate::Config::mtu), or less if the path or the peer takes less.
    pub mtu: u16,
}

/// What an ICMP error said could not be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unreachable {
    /// The host is there, but nothing listens on the port or a firewall says so.
    Port,
    /// The host does not answer, or a firewall on the way refuses it.
    Host,
    /// A router has no way to the host's network.
    Network,
}

impl Unreachable {
    /// From the number by which the kernel reports an ICMP error.
    pub(crate) fn from_errno(errno: i32) -> Option<Self> {
        match errno {
            libc::ECONNREFUSED => Some(Self::Port),
            libc::EHOSTUNREACH | libc::EHOSTDOWN | libc::EACCES => Some(Self::Host),
            libc::ENETUNREACH => Some(Self::Network),
            _ => None,
        }
    }
}

impl Diagnostics {
    /// Why a client has had no handshake, as a clause to follow "no handshake with ENDPOINT: ".
    pub fn likely_cause(&self) -> String {
        let cause = match (self.unreachable, self.send_error.as_deref()) {
            (Some(Unreachable::Port), _) => "nothing listens on that UDP port, or a firewall rejects it",
            (Some(Unreachable::Host), _) => "that host is down or unreachable, or a firewall rejects it",
            (Some(Unreachable::Network), _) => "a router on the way has no route to that network",
            (None, Some(error)) => match error.kind() {
                io::ErrorKind::PermissionDenied => "a firewall on this host forbids sending there",
                io::ErrorKind::NetworkUnreachable | io::ErrorKind::HostUnreachable => {
                    "this host has no route to that address"
                }
                _ => return format!("this host cannot send there ({error})"),
            },
            (None, None) if self.last_heard.is_some() => {
                "the peer was heard, but the handshake did not finish"
            }
            (None, None) if self.rejected > 0 => {
                "something answers, but it is not the expected WireGuard peer"
            }
            (None, None) => {
                "nothing came back, so a firewall or NAT drops UDP, or the address or a key is wrong"
            }
        };
        cause.to_owned()
    }
}
