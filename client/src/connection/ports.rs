//! Carries TCP connections out of the namespace and into it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use playpen_api::Access;
use playpen_netlink::Namespace;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::mapping::PortMapping;
use crate::{Error, Result};

/// The work of every port. Dropping it resets their connections.
#[derive(Debug, Default)]
pub(super) struct Ports {
    tasks: JoinSet<()>,
    closing: CancellationToken,
}

impl Ports {
    /// Opens a port in the namespace, and leads it out.
    pub fn forward(&mut self, namespace: &Namespace, mapping: &PortMapping) -> Result<SocketAddr> {
        let on = |address: IpAddr| listen(namespace, (address, mapping.port).into(), "in the namespace");
        let (address, listener) = match mapping.address {
            Some(address) => on(address)?,
            None => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into()))?,
        };
        let target = (mapping.to_host.clone(), mapping.to_port);
        self.relay(listener, mapping, move || TcpStream::connect(target.clone()));
        Ok(address)
    }

    /// The namespace is held weakly, since dropping it is what ends its processes.
    pub fn publish(&mut self, port: Published, namespace: &Arc<Namespace>, access: &Access) -> SocketAddr {
        let (first, second) = match port.target {
            Inside::Loopback => (Ipv4Addr::LOCALHOST.into(), Some(Ipv6Addr::LOCALHOST.into())),
            Inside::Guest => (access.network.guest_ipv4.into(), None),
            Inside::Bmc => (access.wire_guard.server_address.addr().into(), None),
            Inside::Address(address) => (address, None::<IpAddr>),
        };
        let namespace = Arc::downgrade(namespace);
        let to_port = port.mapping.to_port;
        self.relay(port.listener, &port.mapping, move || {
            let namespace = namespace.clone();
            async move {
                match (dial(&namespace, (first, to_port).into()).await, second) {
                    (Err(error), Some(second)) => {
                        dial(&namespace, (second, to_port).into()).await.or(Err(error))
                    }
                    (outcome, _) => outcome,
                }
            }
        });
        port.address
    }

    /// Gives the connections `grace` to finish. A program may end while what it sent is still on its way.
    pub async fn close(self, grace: Duration) {
        self.closing.cancel();
        let _ = timeout(grace, self.tasks.join_all()).await;
    }

    fn relay<F>(&mut self, listener: TcpListener, to: &PortMapping, connect: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = io::Result<TcpStream>> + Send + 'static,
    {
        let name = format!("port {} of {}", to.to_port, to.to_host);
        self.tasks.spawn(playpen_https::relay(listener, name, connect, self.closing.clone()));
    }
}

/// An open port of the host, whose connections wait until there is a machine to lead them to.
pub(super) struct Published {
    address: SocketAddr,
    listener: TcpListener,
    mapping: PortMapping,
    target: Inside,
}

enum Inside {
    Loopback,
    Guest,
    Bmc,
    Address(IpAddr),
}

impl Published {
    pub fn open(mapping: &PortMapping) -> Result<Self> {
        let target = match mapping.to_host.as_str() {
            "localhost" => Inside::Loopback,
            "guest" => Inside::Guest,
            "bmc" => Inside::Bmc,
            host => Inside::Address(host.parse().map_err(|_| {
                Error::Option(format!(
                    "cannot publish a port of {host:?}: use guest, bmc, localhost or an IP address"
                ))
            })?),
        };
        let address = (mapping.address.unwrap_or(Ipv4Addr::LOCALHOST.into()), mapping.port).into();
        let (address, listener) = listen(&Namespace::current(), address, "on this host")?;
        Ok(Self { address, listener, mapping: mapping.clone(), target })
    }
}

async fn dial(namespace: &Weak<Namespace>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = namespace.upgrade().ok_or(io::ErrorKind::NotConnected)?.async_tcp_socket(address.ip())?;
    socket.connect(address).await
}

fn listen(namespace: &Namespace, address: SocketAddr, place: &str) -> Result<(SocketAddr, TcpListener)> {
    let open = || {
        let socket = namespace.async_tcp_socket(address.ip())?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(1024)?))
    };
    open().map_err(Error::system(format!("listen on {address} {place}")))
}
