//! Carries TCP connections out of the namespace and into it, and IPMI to a BMC.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use playpen_api::{Allocation, IpmiInfo};
use playpen_netlink::Namespace;
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{datagrams, mapping::PortMapping};
use crate::{Error, Result, answer::pick};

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
        self.relay(listener, target_of(mapping), move || TcpStream::connect(target.clone()));
        Ok(address)
    }

    /// The namespace is held weakly, since dropping it is what ends its processes.
    pub fn publish(
        &mut self,
        port: Published,
        namespace: &Arc<Namespace>,
        machines: &Allocation,
    ) -> Result<SocketAddr> {
        let address = match &port.target {
            Inside::Loopback => None,
            Inside::Guest(machine, nic) => Some(guest_address(machines, *machine, nic.as_deref())?),
            Inside::Bmc(machine) => {
                Some(pick(&machines.all_machines(), *machine)?.access.wire_guard.server_address.addr().into())
            }
            Inside::Address(address) => Some(*address),
        };
        let namespace = Arc::downgrade(namespace);
        let to_port = port.mapping.to_port;
        let listener = match port.socket {
            Socket::Tcp(listener) => listener,
            Socket::Ipmi(socket) => {
                self.relay_ipmi(socket, namespace, address.unwrap_or(Ipv4Addr::LOCALHOST.into()));
                return Ok(port.address);
            }
        };
        self.relay(listener, target_of(&port.mapping), move || {
            let namespace = namespace.clone();
            async move {
                match address {
                    Some(address) => dial(&namespace, (address, to_port).into()).await,
                    None => dial_loopback(&namespace, to_port).await,
                }
            }
        });
        Ok(port.address)
    }

    /// Gives the connections `grace` to finish. A program may end while what it sent is still on its way.
    pub async fn close(self, grace: Duration) {
        self.closing.cancel();
        let _ = timeout(grace, self.tasks.join_all()).await;
    }

    /// `bmc` is an address in the namespace `job`.
    pub fn relay_ipmi(&mut self, socket: UdpSocket, job: Weak<Namespace>, bmc: IpAddr) {
        let relay = datagrams::relay(socket, job, (bmc, IpmiInfo::PORT).into());
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(relay).map(drop));
    }

    /// `name` is what a warning calls the far end.
    pub fn relay<F>(&mut self, listener: TcpListener, name: String, connect: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = io::Result<TcpStream>> + Send + 'static,
    {
        self.tasks.spawn(playpen_https::relay(listener, name, connect, self.closing.clone()));
    }
}

fn target_of(mapping: &PortMapping) -> String {
    format!("port {} of {}", mapping.to_port, mapping.to_host)
}

/// An open port of the host, whose connections wait until there is a machine to lead them to.
pub(super) struct Published {
    address: SocketAddr,
    socket: Socket,
    mapping: PortMapping,
    target: Inside,
}

enum Socket {
    Tcp(TcpListener),
    Ipmi(UdpSocket),
}

enum Inside {
    Loopback,
    /// A machine by its index, and one of its NICs as `--nic` names it.
    Guest(usize, Option<String>),
    Bmc(usize),
    Address(IpAddr),
}

impl Published {
    /// `machines` are the names of the claim's machines.
    pub fn open(mapping: &PortMapping, machines: &[String]) -> Result<Self> {
        let host = mapping.to_host.as_str();
        let machine = |name: &str| {
            let found = machines.iter().position(|own| own == name).or((name == "guest").then_some(0));
            found.ok_or_else(|| {
                Error::Option(format!(
                    "cannot publish a port of {host:?}: use guest, bmc, localhost or an IP address, or NAME, NAME.NIC \
                     or bmc.NAME for one of {}",
                    machines.join(", ")
                ))
            })
        };
        let target = match (host.parse(), host.split_once('.')) {
            (Ok(address), _) => Inside::Address(address),
            _ if host == "localhost" => Inside::Loopback,
            _ if host == "bmc" => Inside::Bmc(0),
            (_, Some(("bmc", name))) => Inside::Bmc(machine(name)?),
            (_, Some((name, nic))) => Inside::Guest(machine(name)?, Some(nic.into())),
            (_, None) => Inside::Guest(machine(host)?, None),
        };
        let address = (mapping.address.unwrap_or(Ipv4Addr::LOCALHOST.into()), mapping.port).into();
        let host = Namespace::current();
        let (address, socket) = if mapping.is_ipmi() {
            let (address, socket) = listen_for_ipmi(&host, address, "on this host")?;
            (address, Socket::Ipmi(socket))
        } else {
            let (address, listener) = listen(&host, address, "on this host")?;
            (address, Socket::Tcp(listener))
        };
        Ok(Self { address, socket, mapping: mapping.clone(), target })
    }
}

/// Without `nic`, that of its first NIC that has one.
fn guest_address(machines: &Allocation, machine: usize, nic: Option<&str>) -> Result<IpAddr> {
    let all = machines.all_hardware();
    let machine = pick(&all, machine)?;
    let cannot = |cause: String| Error::Option(format!("cannot publish a port of {}: {cause}", machine.name));
    let address = match nic {
        Some(nic) => machine.nics[machine.find_nic(nic).map_err(|error| cannot(error.to_string()))?].address,
        None => machine.nics.iter().find_map(|nic| nic.address),
    };
    address.ok_or_else(|| cannot("it has no address there; give the one that the guest has".into()))
}

pub(super) async fn dial(namespace: &Weak<Namespace>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = namespace.upgrade().ok_or(io::ErrorKind::NotConnected)?.async_tcp_socket(address.ip())?;
    socket.connect(address).await
}

/// A server on `localhost` may have either family.
pub(super) async fn dial_loopback(namespace: &Weak<Namespace>, port: u16) -> io::Result<TcpStream> {
    match dial(namespace, (Ipv4Addr::LOCALHOST, port).into()).await {
        Err(error) => dial(namespace, (Ipv6Addr::LOCALHOST, port).into()).await.or(Err(error)),
        connected => connected,
    }
}

pub(super) fn listen(
    namespace: &Namespace,
    address: SocketAddr,
    place: &str,
) -> Result<(SocketAddr, TcpListener)> {
    let open = || {
        let socket = namespace.async_tcp_socket(address.ip())?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok((socket.local_addr()?, socket.listen(1024)?))
    };
    open().map_err(Error::system(format!("listen on {address} {place}")))
}

pub(super) fn listen_for_ipmi(
    namespace: &Namespace,
    address: SocketAddr,
    place: &str,
) -> Result<(SocketAddr, UdpSocket)> {
    let open = datagrams::bind(namespace, address).and_then(|socket| Ok((socket.local_addr()?, socket)));
    open.map_err(Error::system(format!("listen for UDP on {address} {place}")))
}
