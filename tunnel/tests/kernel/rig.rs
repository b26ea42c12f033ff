//! Two namespaces joined by a tunnel, whose datagrams cross the loopback of a third.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use boringtun::x25519::{PublicKey, StaticSecret};
use playpen_netlink::{Device, Namespace};
use playpen_tunnel::{Config, Diagnostics, Tunnel};
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use socket2::{Socket, Type};

/// Bounds every wait for something that should happen.
pub const DEADLINE: Duration = Duration::from_secs(30);
/// How often a background thread looks whether it should stop.
pub const POLL: Duration = Duration::from_millis(20);

const SERVER: u8 = 1;
const CLIENT: u8 = 2;
pub const SERVER_IP: Ipv4Addr = Ipv4Addr::new(10, 88, 0, SERVER);
pub const SERVER_LAN: Ipv4Addr = Ipv4Addr::new(192, 168, 0, SERVER);
pub const CLIENT_LAN: Ipv4Addr = Ipv4Addr::new(192, 168, 0, CLIENT);

/// The network between the two ends.
pub struct Underlay(Namespace);

impl Underlay {
    pub async fn new(mtu: u32) -> Self {
        let namespace = Namespace::create().unwrap();
        let links = namespace.links().unwrap();
        links.set_mtu("lo", mtu).await.unwrap();
        links.set_up("lo").await.unwrap();
        Self(namespace)
    }

    pub fn bind(&self, address: &str) -> UdpSocket {
        bind(&self.0, address.parse().unwrap())
    }

    /// A client and a server, connected.
    pub async fn connect(&self) -> (End, End) {
        connect(self.bind("0.0.0.0:0"), self.bind("0.0.0.0:51820"), "127.0.0.1:51820").await
    }
}

pub async fn connect(client: UdpSocket, server: UdpSocket, endpoint: &str) -> (End, End) {
    let server = End::start(server_config(), server).await;
    let client = End::start(client_config(endpoint), client).await;
    client.established().await;
    server.established().await;
    (client, server)
}

pub fn server_config() -> Config {
    config(SERVER, CLIENT)
}

pub fn client_config(endpoint: &str) -> Config {
    Config { endpoint: Some(endpoint.parse().unwrap()), ..config(CLIENT, SERVER) }
}

fn config(ours: u8, theirs: u8) -> Config {
    Config {
        private_key: [ours; 32],
        peer_public_key: PublicKey::from(&StaticSecret::from([theirs; 32])).to_bytes(),
        endpoint: None,
        local_address: Ipv4Addr::new(10, 88, 0, ours),
        peer_address: Ipv4Addr::new(10, 88, 0, theirs),
        vni: 12001,
        vxlan_port: 4789,
        mtu: 1370,
    }
}

/// A namespace with `wg0` on 10.88.0.0/24 and `vxlan0` on 192.168.0.0/24.
pub struct End {
    pub tunnel: Tunnel,
    pub namespace: Namespace,
}

impl End {
    pub async fn start(config: Config, socket: UdpSocket) -> Self {
        Self::start_with(config, socket, Namespace::open_tap).await
    }

    pub async fn start_with(
        config: Config,
        socket: UdpSocket,
        open_tap: fn(&Namespace, &str) -> playpen_netlink::Result<Device>,
    ) -> Self {
        let namespace = Namespace::create().unwrap();
        let ip = namespace.open_tun("wg0").unwrap();
        let ethernet = open_tap(&namespace, "vxlan0").unwrap();
        let links = namespace.links().unwrap();
        links.set_mtu("wg0", config.mtu.into()).await.unwrap();
        let host = config.local_address.octets()[3];
        for (name, subnet) in [("wg0", "10.88.0"), ("vxlan0", "192.168.0")] {
            links.add_address(name, format!("{subnet}.{host}/24").parse().unwrap()).await.unwrap();
            links.set_up(name).await.unwrap();
        }
        Self { tunnel: Tunnel::start(config, socket, ip, vec![ethernet]).unwrap(), namespace }
    }

    pub async fn established(&self) {
        tokio::time::timeout(DEADLINE, self.tunnel.established()).await.expect("no handshake");
    }
}

/// Runs iproute2 inside, for what the product itself never needs to do.
pub fn ip(namespace: &Namespace, arguments: &str) {
    run(namespace, "ip", arguments);
}

pub fn run(namespace: &Namespace, program: &str, arguments: &str) {
    let mut command = Command::new(program);
    namespace.enter(&mut command);
    let output = command.args(arguments.split(' ')).output();
    let output =
        output.unwrap_or_else(|error| panic!("these tests need `{program}`, from hack/setup: {error}"));
    assert!(output.status.success(), "{program} {arguments}: {output:?}");
}

/// Waits until what `end` reports meets a condition.
pub async fn diagnosed(end: &End, condition: impl Fn(&Diagnostics) -> bool) -> Diagnostics {
    let deadline = Instant::now() + DEADLINE;
    loop {
        let diagnostics = end.tunnel.diagnostics();
        if condition(&diagnostics) {
            return diagnostics;
        }
        assert!(Instant::now() < deadline, "still {diagnostics:?}");
        tokio::time::sleep(POLL).await;
    }
}

/// A socket inside `namespace`, of either family, that waits no longer than [`DEADLINE`].
fn socket(namespace: &Namespace, address: SocketAddr, kind: Type) -> Socket {
    let socket = match (kind, address.is_ipv6()) {
        (Type::STREAM, false) => namespace.tcp_socket(),
        (Type::STREAM, true) => namespace.tcp6_socket(),
        (_, false) => namespace.udp_socket(),
        (_, true) => namespace.udp6_socket(),
    };
    let socket = Socket::from(socket.unwrap());
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    socket
}

pub fn bind(namespace: &Namespace, address: SocketAddr) -> UdpSocket {
    let socket = socket(namespace, address, Type::DGRAM);
    socket.bind(&address.into()).unwrap();
    socket.into()
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes
}

/// Sends `length` bytes over TCP to an echo server at `address`, and checks every byte that comes back.
pub fn assert_tcp_echoes(
    from: &Namespace,
    to: &Namespace,
    address: impl Into<std::net::IpAddr>,
    length: usize,
) {
    let address = SocketAddr::new(address.into(), 0);
    let listener = socket(to, address, Type::STREAM);
    listener.bind(&address.into()).unwrap();
    listener.listen(1).unwrap();
    let sender = socket(from, address, Type::STREAM);
    sender.connect_timeout(&listener.local_addr().unwrap(), DEADLINE).unwrap();
    let sender = TcpStream::from(sender);
    let (echo, _) = TcpListener::from(listener).accept().unwrap();

    let sent = noise(length);
    let mut received = Vec::with_capacity(length);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            (&sender).write_all(&sent).unwrap();
            sender.shutdown(Shutdown::Write).unwrap();
        });
        threads.spawn(|| {
            std::io::copy(&mut std::io::BufReader::with_capacity(1 << 18, &echo), &mut &echo).unwrap();
            echo.shutdown(Shutdown::Write).unwrap();
        });
        (&sender).read_to_end(&mut received).unwrap();
    });
    assert!(received == sent, "{} bytes came back, and differ from the {length} sent", received.len());
}

/// Sends a datagram that fills a 1500-byte packet each way, forbidding the sender to fragment it.
pub fn assert_full_datagrams_cross(client: &Namespace, server: &Namespace) {
    use rustix::net::sockopt::{Ipv4PathMtuDiscovery, set_ip_mtu_discover};
    let a = bind(client, (CLIENT_LAN, 0).into());
    let b = bind(server, (SERVER_LAN, 0).into());
    for (from, to) in [(&a, &b), (&b, &a)] {
        let sent = noise(1472);
        let mut received = [0; 2000];
        set_ip_mtu_discover(from, Ipv4PathMtuDiscovery::DO).unwrap();
        from.send_to(&sent, to.local_addr().unwrap()).unwrap();
        let length = to.recv(&mut received).unwrap();
        assert_eq!(received[..length], sent);
    }
}

/// A thread that repeats a step, which must return within about [`POLL`], until this is dropped.
pub struct Background {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn repeat(mut step: impl FnMut() + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                step();
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let outcome = self.thread.take().unwrap().join();
        assert!(outcome.is_ok() || std::thread::panicking(), "a background thread failed");
    }
}
