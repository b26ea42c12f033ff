//! Carries IPMI's datagrams between a port and a BMC. Each client gets a socket of its own, so answers find their way.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use playpen_netlink::Namespace;
use tokio::{
    net::UdpSocket,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// Bounds the clients that are remembered. The one that has been silent longest makes room.
const MAX_CLIENTS: usize = 32;

/// Longer than a BMC keeps a silent session.
const IDLE_TIME: Duration = Duration::from_secs(120);

/// Above any of IPMI's.
const MAX_DATAGRAM_BYTES: usize = 1024;

struct Client {
    socket: Arc<UdpSocket>,
    last_heard: Instant,
    _answers: AbortOnDropHandle<()>,
}

pub(super) fn bind(namespace: &Namespace, address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = if address.is_ipv4() { namespace.udp_socket() } else { namespace.udp6_socket() };
    let socket = socket.map_err(io::Error::other)?;
    rustix::net::bind(&socket, &address)?;
    let socket = std::net::UdpSocket::from(socket);
    socket.set_nonblocking(true)?;
    socket.try_into()
}

/// Runs until it is dropped. `bmc` is an address in the namespace `job`. What cannot be carried is lost, as on any path.
pub(super) async fn relay(port: UdpSocket, job: Weak<Namespace>, bmc: SocketAddr) {
    let port = Arc::new(port);
    let mut clients = HashMap::<SocketAddr, Client>::new();
    let mut buffer = [0; MAX_DATAGRAM_BYTES];
    loop {
        let received = timeout(IDLE_TIME, port.recv_from(&mut buffer)).await;
        clients.retain(|_, client| client.last_heard.elapsed() < IDLE_TIME);
        let Ok(Ok((length, from))) = received else { continue };
        let client = match clients.remove(&from) {
            Some(known) => Ok(known),
            None => meet(&port, from, &job, bmc).await,
        };
        let Ok(client) = client else { continue };
        let _ = client.socket.send(&buffer[..length]).await;

        let idlest = clients.iter().min_by_key(|(_, client)| client.last_heard).map(|(address, _)| *address);
        idlest.filter(|_| clients.len() == MAX_CLIENTS).and_then(|idlest| clients.remove(&idlest));
        clients.insert(from, Client { last_heard: Instant::now(), ..client });
    }
}

async fn meet(
    port: &Arc<UdpSocket>,
    client: SocketAddr,
    job: &Weak<Namespace>,
    bmc: SocketAddr,
) -> io::Result<Client> {
    let job = job.upgrade().ok_or(io::ErrorKind::NotConnected)?;
    let socket = Arc::new(bind(&job, ([0; 4], 0).into())?);
    socket.connect(bmc).await?;
    let answers = tokio::spawn(carry_answers(Arc::clone(&socket), Arc::clone(port), client));
    Ok(Client { socket, last_heard: Instant::now(), _answers: AbortOnDropHandle::new(answers) })
}

async fn carry_answers(bmc: Arc<UdpSocket>, port: Arc<UdpSocket>, client: SocketAddr) {
    let mut buffer = [0; MAX_DATAGRAM_BYTES];
    loop {
        // An error is the news of one datagram that was refused.
        if let Ok(length) = bmc.recv(&mut buffer).await {
            let _ = port.send_to(&buffer[..length], client).await;
        }
    }
}
