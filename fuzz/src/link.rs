//! A client and a server on a simulated network and clock, through idle spells, changes of key and faults.
//!
//! Outside a fault and the bounded time to recover from it, every frame arrives at once and unchanged.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use boringtun::x25519::{PublicKey, StaticSecret};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use mock_instant::MockClock;

use crate::Config;
use crate::engine::{Engine, HEADROOM, Host, Side};
use crate::outbox::{Outbox, Path};
use crate::packet::ipv4::{self, Header};
use crate::packet::virtio::Offload;
use crate::reference::pattern;
use crate::samples::ipv4_packet;

const CLIENT: usize = 0;
const SERVER: usize = 1;
const MTU: u16 = 1420;
/// A keepalive's interval, and the longest wait between two handshakes.
const RECOVERY_SECONDS: u16 = 10 + 5;
/// What a client that has something to send takes to notice that the server has lost its keys.
const NOTICE_SECONDS: u16 = 15;

#[derive(Arbitrary, Debug)]
pub struct Input(Vec<Event>);

#[derive(Arbitrary, Debug)]
enum Event {
    Frame {
        from_server: bool,
        length: u16,
    },
    Idle {
        seconds: u16,
    },
    /// Nothing arrives at one end or both, while one or both may keep sending.
    Outage {
        seconds: u16,
        deaf: [bool; 2],
        talking: [bool; 2],
    },
    /// The client turns up at another port, on a path of another width.
    Move {
        narrower_by: u16,
    },
    ServerRestart,
    /// From a stranger.
    Datagram {
        to_server: bool,
        bytes: Vec<u8>,
    },
    /// From the peer, who has the keys.
    Packet {
        from_server: bool,
        protocol: u8,
        units: u8,
        more_fragments: bool,
        payload: Vec<u8>,
    },
}

#[derive(Default)]
struct Delivered {
    packets: Vec<Vec<u8>>,
    frames: Vec<Vec<u8>>,
}

impl Host for Delivered {
    fn deliver(&mut self, side: Side, _: Offload, bytes: &[u8]) {
        if side == Side::Ip { &mut self.packets } else { &mut self.frames }.push(bytes.to_vec());
    }
}

struct Link {
    ends: [Engine; 2],
    outboxes: [Outbox; 2],
    /// Each end, as the other reaches it.
    paths: [Path; 2],
    deaf: [bool; 2],
    /// The largest packet whose datagram gets through.
    width: usize,
    now: Instant,
}

fn path(port: u16) -> Path {
    Path::to(([192, 0, 2, 1], port).into())
}

fn address(end: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 88, 0, 2 - end as u8)
}

fn engine(end: usize, now: Instant) -> Engine {
    let key = |end: usize| [end as u8 * 64 + 8; 32];
    let config = Config {
        private_key: key(end),
        peer_public_key: PublicKey::from(&StaticSecret::from(key(1 - end))).to_bytes(),
        endpoint: (end == CLIENT).then(|| path(1).remote),
        local_address: address(end),
        peer_address: address(1 - end),
        vni: 1,
        vxlan_port: 4789,
        mtu: MTU,
    };
    Engine::new(&config, 1, true, now)
}

impl Link {
    /// Carries datagrams until there are none, and returns the frames that each end was given.
    fn carry(&mut self) -> [Vec<Vec<u8>>; 2] {
        let mut hosts = <[Delivered; 2]>::default();
        while let Some(from) = (0..2).find(|&end| self.outboxes[end].used() > 0) {
            let to = 1 - from;
            let batch = self.outboxes[from].front().unwrap();
            let bytes = batch.bytes.to_vec();
            let size = batch.size;
            let is_heard = !self.deaf[to] && batch.path.remote == self.paths[to].remote;
            self.outboxes[from].consume(bytes.len());

            let end = &mut self.ends[to];
            let outbox = &mut self.outboxes[to];
            let host = &mut hosts[to];
            end.handle_timeout(self.now, outbox);
            for datagram in
                bytes.chunks(size).filter(|datagram| is_heard && datagram.len() <= self.width + 32)
            {
                end.receive(datagram, self.paths[from], self.now, outbox, host);
            }
            end.finish_receiving(self.now, outbox, host);
            for mut answer in host.packets.drain(..).filter_map(|packet| echo(&packet)) {
                end.send_packet(Offload::default(), &mut answer, outbox);
            }
        }
        hosts.map(|host| host.frames)
    }

    fn send(&mut self, from: usize, frame: &[u8]) {
        let mut buffer = [&[0; HEADROOM], frame].concat();
        self.ends[from].handle_timeout(self.now, &mut self.outboxes[from]);
        self.ends[from].send_frame(0, Offload::default(), &mut buffer, &mut self.outboxes[from]);
    }

    fn pass(&mut self, seconds: u16, talking: [bool; 2]) {
        for _ in 0..seconds {
            for end in [CLIENT, SERVER].into_iter().filter(|end| talking[*end]) {
                self.send(end, &[0; 300]);
            }
            self.carry();
            self.sleep_until(self.now + Duration::from_secs(1));
        }
    }

    /// Wakes each end only when it has asked to be woken.
    fn sleep_until(&mut self, limit: Instant) {
        loop {
            let requests = [CLIENT, SERVER].map(|end| Some((self.ends[end].poll_timeout()?, end)));
            let next = requests.into_iter().flatten().min().filter(|(due, _)| *due <= limit);
            let Some((due, end)) = next else { return self.advance_to(limit) };
            self.advance_to(due);
            self.ends[end].handle_timeout(self.now, &mut self.outboxes[end]);
            assert!(self.ends[end].poll_timeout().is_none_or(|next| next > self.now), "the loop would spin");
            self.carry();
        }
    }

    fn advance_to(&mut self, time: Instant) {
        let step = time.saturating_duration_since(self.now);
        self.now += step;
        MockClock::advance(step);
    }

    fn assert_crosses(&mut self, from: usize, length: usize) {
        let frame = pattern(length);
        self.send(from, &frame);
        assert_eq!(self.carry()[1 - from], [frame], "from end {from}");
    }
}

/// As the host's kernel answers a ping.
fn echo(packet: &[u8]) -> Option<Vec<u8>> {
    let (header, message) = Header::parse(packet)?;
    let back = Header { source: header.destination, destination: header.source, ..header };
    let rest =
        message.strip_prefix(&[8]).filter(|_| header.protocol == ipv4::ICMP && !header.is_fragment())?;
    Some(ipv4_packet(back, &[&[0], rest].concat()))
}

pub fn check(Input(events): Input) {
    let now = Instant::now();
    let mut link = Link {
        ends: [CLIENT, SERVER].map(|end| engine(end, now)),
        outboxes: [Outbox::new(), Outbox::new()],
        paths: [path(2), path(1)],
        deaf: [false; 2],
        width: MTU.into(),
        now,
    };
    link.pass(1, [false; 2]);
    for event in events.into_iter().take(12) {
        match event {
            Event::Frame { from_server, length } => {
                link.assert_crosses(from_server.into(), usize::from(length % 1505) + 14);
            }
            Event::Idle { seconds } => link.pass(seconds % 700, [false; 2]),
            Event::Outage { seconds, deaf, talking } => {
                link.deaf = deaf;
                link.pass(seconds % 700, talking);
                link.deaf = [false; 2];
                link.pass(RECOVERY_SECONDS, [false; 2]);
            }
            Event::Move { narrower_by } => {
                link.paths[CLIENT] = path(link.paths[CLIENT].remote.port() + 1);
                link.width = (MTU - narrower_by % 1100).into();
                link.pass(2 * RECOVERY_SECONDS, [true, false]);
            }
            Event::ServerRestart => {
                link.ends[SERVER] = engine(SERVER, link.now);
                link.pass(NOTICE_SECONDS + RECOVERY_SECONDS, [true, false]);
            }
            Event::Datagram { to_server, bytes } => {
                let to = usize::from(to_server);
                let mut host = Delivered::default();
                link.ends[to].handle_timeout(link.now, &mut link.outboxes[to]);
                link.carry();
                link.ends[to].receive(&bytes, path(999), link.now, &mut link.outboxes[to], &mut host);
                assert!(host.packets.is_empty() && host.frames.is_empty() && link.outboxes[to].used() == 0);
            }
            Event::Packet { from_server, protocol, units, more_fragments, payload } => {
                let from = usize::from(from_server);
                let whole = Header::new(address(from), address(1 - from), protocol, u16::MAX);
                let header = Header { offset: usize::from(units) * 8, more_fragments, ..whole };
                link.ends[from].handle_timeout(link.now, &mut link.outboxes[from]);
                link.ends[from].send_packet(Offload::default(), &mut ipv4_packet(header, &payload), &mut link.outboxes[from]);
                link.carry();
            }
        }
    }
    link.assert_crosses(SERVER, 1514);
    link.assert_crosses(CLIENT, 1514);
}
