//! What lies between the two ends: a NAT that can lose datagrams, limit their size and change its port.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::JoinHandle,
};

use playpen_netlink::Namespace;
use rand::{Rng, SeedableRng, rngs::StdRng};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The first byte of WireGuard's answer to a handshake.
const HANDSHAKE_RESPONSE: u8 = 2;

/// How many datagrams go one way before the other has its turn.
const TURN: usize = 64;

#[derive(Default)]
pub struct Conditions {
    /// The share of datagrams that is lost, each way.
    pub loss_percent: AtomicUsize,
    /// Longer datagrams vanish, unless this is 0.
    pub longest: AtomicUsize,
    /// Set, it gives the client another port, and forgets the old one.
    pub moves: AtomicBool,
    pub lost: AtomicUsize,
    pub answers: AtomicUsize,
    pub handshakes: AtomicUsize,
    pub longest_seen: AtomicUsize,
    ends: AtomicBool,
}

pub struct Path {
    /// Where the client is to send, on this host's loopback.
    pub address: SocketAddr,
    pub conditions: Arc<Conditions>,
    thread: Option<JoinHandle<()>>,
}

fn socket(namespace: &Namespace) -> UdpSocket {
    let socket = UdpSocket::from(namespace.udp_socket().unwrap());
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

impl Path {
    /// Leads to a port on the loopback of `namespace`.
    pub fn to(namespace: &Namespace, port: u16) -> Self {
        let near = socket(&Namespace::current());
        let far = [(); 2].map(|()| socket(namespace));
        let address = near.local_addr().unwrap();
        let conditions = Arc::<Conditions>::default();
        let shared = Arc::clone(&conditions);
        let thread = std::thread::spawn(move || shared.carry(&near, &far, ([127, 0, 0, 1], port).into()));
        Self { address, conditions, thread: Some(thread) }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.conditions.ends.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Conditions {
    fn carry(&self, near: &UdpSocket, far: &[UdpSocket; 2], server: SocketAddr) {
        let mut random = StdRng::seed_from_u64(1);
        let mut buffer = [0; 2048];
        let mut client = None;
        while !self.ends.load(Relaxed) {
            let far = &far[usize::from(self.moves.load(Relaxed))];
            let mut waits = [near, far].map(|socket| PollFd::new(socket, PollFlags::IN));
            let _ = poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: 50_000_000 }));
            for _ in 0..TURN {
                let Ok((length, from)) = near.recv_from(&mut buffer) else { break };
                client = Some(from);
                if self.lets_through(&buffer[..length], &mut random) {
                    let _ = far.send_to(&buffer[..length], server);
                }
            }
            for _ in 0..TURN {
                let (Ok(length), Some(client)) = (far.recv(&mut buffer), client) else { break };
                self.answers.fetch_add(1, Relaxed);
                self.handshakes.fetch_add((buffer[0] == HANDSHAKE_RESPONSE).into(), Relaxed);
                if self.lets_through(&buffer[..length], &mut random) {
                    let _ = near.send_to(&buffer[..length], client);
                }
            }
        }
    }

    fn lets_through(&self, datagram: &[u8], random: &mut StdRng) -> bool {
        self.longest_seen.fetch_max(datagram.len(), Relaxed);
        let is_lost = random.random_range(0..100) < self.loss_percent.load(Relaxed);
        self.lost.fetch_add(is_lost.into(), Relaxed);
        !is_lost && !(1..datagram.len()).contains(&self.longest.load(Relaxed))
    }
}
