//! Carries TCP connections out of the namespace and into it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use playpen_api::Access;
use playpen_netlink::Namespace;
use socket2::{SockRef, Socket};
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpSocket, TcpStream},
    task::{JoinSet, spawn_blocking},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::PortMapping;
use crate::{Error, Result};

/// Bounds the connections through one port. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
/// For each direction of each connection.
const BUFFER_BYTES: usize = 128 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to leave a listener that cannot accept, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
        self.lead(listener, mapping, move || TcpStream::connect(target.clone()));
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
        let (namespace, to_port) = (Arc::downgrade(namespace), port.mapping.to_port);
        self.lead(port.listener, &port.mapping, move || {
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

    fn lead<F>(&mut self, listener: TcpListener, to: &PortMapping, connect: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = io::Result<TcpStream>> + Send + 'static,
    {
        let name = format!("port {} of {}", to.to_port, to.to_host);
        let (target, closing) = (Arc::new(Target { name, has_failed: false.into() }), self.closing.clone());
        self.tasks.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                        Ok((near, _)) => drop(connections.spawn(carry(near, connect(), Arc::clone(&target)))),
                        Err(_) => sleep(ACCEPT_PAUSE).await,
                    },
                    () = closing.cancelled(), if connections.is_empty() => return,
                }
            }
        });
    }
}

struct Target {
    name: String,
    has_failed: AtomicBool,
}

impl Target {
    /// Only the first time, since a script that waits for a port fails to connect again and again.
    fn warn(&self, error: &io::Error) {
        if !self.has_failed.swap(true, Relaxed) {
            let warning = format!("cannot carry a connection to {}: {error}", self.name);
            // A log that nobody reads must not stop the runtime, which also keeps the lease.
            spawn_blocking(move || tracing::warn!("{warning}"));
        }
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

/// Only a connection that both ends finished is closed in order. Any other is reset, so that a cut transfer
/// cannot pass for a whole one.
async fn carry(
    mut near: TcpStream,
    connect: impl Future<Output = io::Result<TcpStream>>,
    target: Arc<Target>,
) {
    let reset_on_close = |stream: &TcpStream, reset: bool| {
        let _ = SockRef::from(stream).set_linger(reset.then_some(Duration::ZERO));
    };
    reset_on_close(&near, true);
    let mut far = match timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(far) => far,
        Err(error) => return target.warn(&error),
    };
    reset_on_close(&far, true);
    // The two ends have made their own choice about small packets.
    let _ = (near.set_nodelay(true), far.set_nodelay(true));
    if copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES).await.is_ok() {
        reset_on_close(&near, false);
        reset_on_close(&far, false);
    }
}
