//! Carries TCP connections out of the namespace and into it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use playpen_api::Access;
use playpen_netlink::Namespace;
use socket2::{SockRef, Socket};
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::PortMapping;
use crate::{Error, Result};

/// Bounds the connections through one port. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
/// For each direction of each connection.
const BUFFER_BYTES: usize = 128 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to leave a listener that cannot accept, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Opens a port in the namespace, and returns the work of leading it out.
pub(super) fn forward(
    namespace: &Namespace,
    mapping: &PortMapping,
) -> Result<(SocketAddr, impl Future<Output = ()> + use<>)> {
    let on = |address: IpAddr| listen(namespace, (address, mapping.port).into(), "in the namespace");
    let (address, listener) = match mapping.address {
        Some(address) => on(address)?,
        None => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into()))?,
    };
    let target = (mapping.to_host.clone(), mapping.to_port);
    Ok((address, serve(listener, mapping.clone(), move || TcpStream::connect(target.clone()))))
}

/// An open port of the host, whose connections wait until there is a machine to lead them to.
pub(super) struct Published {
    pub address: SocketAddr,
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

    /// The namespace is held weakly, since dropping it is what ends its processes.
    pub fn lead_into(self, namespace: &Arc<Namespace>, access: &Access) -> impl Future<Output = ()> + use<> {
        let (first, second) = match self.target {
            Inside::Loopback => (Ipv4Addr::LOCALHOST.into(), Some(Ipv6Addr::LOCALHOST.into())),
            Inside::Guest => (access.network.guest_ipv4.into(), None),
            Inside::Bmc => (access.wire_guard.server_address.addr().into(), None),
            Inside::Address(address) => (address, None::<IpAddr>),
        };
        let (namespace, port) = (Arc::downgrade(namespace), self.mapping.to_port);
        serve(self.listener, self.mapping, move || {
            let namespace = namespace.clone();
            async move {
                match (dial(&namespace, (first, port).into()).await, second) {
                    (Err(error), Some(second)) => {
                        dial(&namespace, (second, port).into()).await.or(Err(error))
                    }
                    (outcome, _) => outcome,
                }
            }
        })
    }
}

/// A socket of `namespace`, in the family of `address`.
pub(crate) fn tcp_socket(namespace: &Namespace, address: IpAddr) -> io::Result<TcpSocket> {
    let made = if address.is_ipv4() { namespace.tcp_socket() } else { namespace.tcp6_socket() };
    let socket = Socket::from(made.map_err(io::Error::other)?);
    socket.set_nonblocking(true)?;
    Ok(TcpSocket::from_std_stream(socket.into()))
}

async fn dial(namespace: &Weak<Namespace>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = tcp_socket(&*namespace.upgrade().ok_or(io::ErrorKind::NotConnected)?, address.ip())?;
    socket.connect(address).await
}

fn listen(namespace: &Namespace, address: SocketAddr, place: &str) -> Result<(SocketAddr, TcpListener)> {
    let open = || {
        let socket = tcp_socket(namespace, address.ip())?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(1024)?))
    };
    open().map_err(Error::system(format!("listen on {address} {place}")))
}

async fn serve<F>(listener: TcpListener, mapping: PortMapping, connect: impl Fn() -> F)
where
    F: Future<Output = io::Result<TcpStream>> + Send + 'static,
{
    let target: Arc<str> = format!("port {} of {}", mapping.to_port, mapping.to_host).into();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((near, _)) => drop(connections.spawn(carry(near, connect(), Arc::clone(&target)))),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
        }
    }
}

/// Only a connection that both ends finished is closed in order. Any other is reset, so that a cut transfer
/// cannot pass for a whole one.
async fn carry(mut near: TcpStream, connect: impl Future<Output = io::Result<TcpStream>>, target: Arc<str>) {
    let reset_on_close = |stream: &TcpStream, reset: bool| {
        let _ = SockRef::from(stream).set_linger(reset.then_some(Duration::ZERO));
    };
    reset_on_close(&near, true);
    let mut far = match timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(far) => far,
        Err(error) => return tracing::warn!("cannot carry a connection to {target}: {error}"),
    };
    reset_on_close(&far, true);
    // The two ends have made their own choice about small packets.
    let _ = (near.set_nodelay(true), far.set_nodelay(true));
    if copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES).await.is_ok() {
        reset_on_close(&near, false);
        reset_on_close(&far, false);
    }
}
