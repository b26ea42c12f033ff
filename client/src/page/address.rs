//! Where a page listens.

use std::{
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

use tokio::net::TcpListener;

use crate::{Error, Result};

/// An address of loopback, as `PORT`, `:PORT`, `localhost:PORT` or `IP:PORT`. By default it is any free port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ListenAddress(SocketAddr);

impl Default for ListenAddress {
    fn default() -> Self {
        Self((Ipv4Addr::LOCALHOST, 0).into())
    }
}

impl ListenAddress {
    pub(super) fn new(address: SocketAddr) -> Result<Self, String> {
        match address.ip().is_loopback() {
            true => Ok(Self(address)),
            false => {
                Err("the page has no TLS, so it listens only on loopback; from another host, use `ssh -L`"
                    .into())
            }
        }
    }

    /// Opens it.
    pub async fn listen(self) -> Result<TcpListener> {
        TcpListener::bind(self.0).await.map_err(Error::system(format!("listen on {}", self.0)))
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let port = text.strip_prefix("localhost").unwrap_or(&text).trim_start_matches(':').parse::<u16>();
        let address = text.parse().or_else(|_| port.map(|port| (Ipv4Addr::LOCALHOST, port).into()));
        Self::new(address.map_err(|_| "use a port, or an address such as 127.0.0.1:8080")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_named_in_any_usual_way_and_only_on_loopback() {
        for text in ["80", ":80", " LocalHost:80\n", "127.0.0.1:80"] {
            assert_eq!(text.parse(), Ok(ListenAddress((Ipv4Addr::LOCALHOST, 80).into())));
        }
        assert!("[::1]:0".parse::<ListenAddress>().is_ok());
        for (text, words) in [("0.0.0.0:80", "loopback"), ("[::]:80", "loopback"), ("host:80", "a port")] {
            assert!(text.parse::<ListenAddress>().unwrap_err().contains(words));
        }
    }
}
