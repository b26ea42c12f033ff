//! Where the tunnel's datagrams go.

use std::{
    net::{Ipv6Addr, SocketAddr},
    str::FromStr,
};

use playpen_api::{Endpoint, InternalHost, names};

use crate::{Error, Result};

/// Replaces the host of an answer's endpoint, its port, or both. It is read from `HOST`, `:PORT` or `HOST:PORT`.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct EndpointOverride {
    host: Option<String>,
    port: Option<u16>,
}

impl EndpointOverride {
    /// The host and the port to use.
    pub fn apply<'a>(&'a self, given: &'a Endpoint) -> (&'a str, u16) {
        (
            self.host.as_deref().unwrap_or_else(|| host_from_here(given)),
            self.port.unwrap_or(given.wire_guard_udp_port),
        )
    }

    pub(super) fn has_port(&self) -> bool {
        self.port.is_some()
    }

    pub(super) async fn resolve(&self, given: &Endpoint) -> Result<SocketAddr> {
        let (host, port) = self.apply(given);
        look_up(host, port).await
    }

    /// Fails if its host is unknown.
    pub(super) async fn check(&self) -> Result<()> {
        match &self.host {
            Some(host) => look_up(host, 0).await.map(drop),
            None => Ok(()),
        }
    }
}

/// The node's internal address if this is a pod of its cluster, which a firewall may keep from the external one.
fn host_from_here(given: &Endpoint) -> &str {
    let is_here = |internal: &&InternalHost| {
        let authority = std::fs::read(InternalHost::AUTHORITY_FILE);
        authority.is_ok_and(|authority| InternalHost::cluster_of(authority) == internal.cluster)
    };
    given.internal.as_ref().filter(is_here).map_or(&given.host, |internal| &internal.host)
}

async fn look_up(host: &str, port: u16) -> Result<SocketAddr> {
    let found = tokio::net::lookup_host((host, port)).await;
    let addresses = found.map_err(Error::system(format!("look up the machine's host {host:?}")))?;
    // A host port is far more often forwarded for IPv4.
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| Error::Answer("its host has no address".into()))
}

impl From<SocketAddr> for EndpointOverride {
    fn from(address: SocketAddr) -> Self {
        Self { host: Some(address.ip().to_string()), port: Some(address.port()) }
    }
}

impl FromStr for EndpointOverride {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                let port = port.parse().ok().filter(|port| *port > 0);
                (Some(host).filter(|host| !host.is_empty()), Some(port.ok_or("use a port from 1 to 65535")?))
            }
            _ => (Some(text), None),
        };
        let usage = "use HOST, :PORT or HOST:PORT, with an IPv6 address in brackets";
        Ok(Self { host: host.map(|host| host_name(host).ok_or(usage)).transpose()?.map(str::to_owned), port })
    }
}

/// `text` without any brackets, if it is a name or an IP address.
pub(crate) fn host_name(text: &str) -> Option<&str> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    // A resolver would take a bare number for an address, though a port was meant.
    let is_name = names::is_plain(text) && !text.bytes().all(|byte| byte.is_ascii_digit());
    (is_name || bare.parse::<Ipv6Addr>().is_ok()).then_some(bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_out_comes_from_the_answer() {
        let given = Endpoint::host_port("node".into(), 52820);
        for (text, expected) in [
            ("nat.example", ("nat.example", 52820)),
            (" 192.0.2.1:7\n", ("192.0.2.1", 7)),
            (":7", ("node", 7)),
            ("fd00::7", ("fd00::7", 52820)),
            ("[fd00::1]", ("fd00::1", 52820)),
            ("[fd00::1]:7", ("fd00::1", 7)),
        ] {
            assert_eq!(text.parse::<EndpointOverride>().unwrap().apply(&given), expected);
        }
        for text in ["", ":", "7", "a:0", "a:65536", "a b", "udp://a:7", "[a]:7", "a\nPostUp = x"] {
            assert!(text.parse::<EndpointOverride>().is_err(), "{text}");
        }
    }
}
