//! A BMC and a client to try the core with, and the check that the fuzzer and a property test share.

#![allow(clippy::unwrap_used, missing_docs, reason = "it is only for tests")]

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::keys::{Keys, Suite};
use crate::packet::{self, Packet, kind};
use crate::{Bmc, Call, Lan, MAX_SESSIONS, Privilege, Rights, checksum};

pub const PASSWORD: &[u8] = b"the-password";

const PEER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 40000);
const CLIENT_ID: [u8; 4] = [1, 2, 3, 4];

/// It has one user, `admin`.
pub struct FakeBmc {
    pub rights: Option<Rights>,
    pub limit: Option<usize>,
    pub has_viewer: bool,
    pub typed: Vec<u8>,
    drawn: u32,
}

impl Bmc for FakeBmc {
    fn guid(&self) -> [u8; 16] {
        [7; 16]
    }

    fn find_user(&self, name: &[u8]) -> Option<(u64, Vec<u8>)> {
        self.rights.filter(|_| name == b"admin").map(|_| (1, PASSWORD.into()))
    }

    fn note_login(&self, _: &[u8], _: crate::LoginStep) {}

    fn rights(&self, _: u64) -> Option<Rights> {
        self.rights
    }

    fn session_limit(&self) -> Option<usize> {
        self.limit
    }

    fn open_console(&mut self) -> bool {
        assert!(!std::mem::replace(&mut self.has_viewer, true), "the console was open already");
        true
    }

    fn close_console(&mut self) {
        self.has_viewer = false;
    }

    fn type_keys(&mut self, _: bool, keys: &[u8]) -> bool {
        assert!(self.has_viewer, "keys came with no console open");
        self.typed.extend(keys);
        true
    }

    fn random<const N: usize>(&mut self) -> [u8; N] {
        self.drawn += 1;
        std::array::from_fn(|index| self.drawn.to_le_bytes()[index % 4])
    }
}

/// A client's end of a session.
pub struct Client {
    pub id: u32,
    keys: Keys,
    sent: u32,
}

impl Client {
    pub fn seal(&mut self, kind: u8, payload: &[u8]) -> Vec<u8> {
        self.sent += 1;
        packet::sealed(&self.keys, kind, self.id, self.sent, &self.keys.encrypt([9; 16], payload))
    }

    /// `command` is its group, its number and its data.
    pub fn request(&mut self, sequence: u8, command: &[u8]) -> Vec<u8> {
        self.seal(kind::MESSAGE, &message(sequence, command))
    }

    pub fn open(&self, datagram: &[u8]) -> Option<Vec<u8>> {
        if let Packet::Sealed(packet) = Packet::parse(datagram)? { packet.open(&self.keys) } else { None }
    }
}

pub fn message(sequence: u8, command: &[u8]) -> Vec<u8> {
    let head = [0x20, command[0] << 2];
    let body = [&[0x81, sequence << 2], &command[1..]].concat();
    [&head[..], &[checksum(&head)], &body, &[checksum(&body)]].concat()
}

pub struct Rig {
    pub lan: Lan,
    pub bmc: FakeBmc,
    pub now: Instant,
}

impl Default for Rig {
    fn default() -> Self {
        let rights = Some(Rights { slot: 2, privilege: Privilege::Administrator, may_use_console: true });
        let bmc = FakeBmc { rights, limit: None, has_viewer: false, typed: Vec::new(), drawn: 0 };
        Self { lan: Lan::default(), bmc, now: Instant::now() }
    }
}

impl Rig {
    pub fn send(&mut self, datagram: &[u8]) -> Option<Call> {
        self.lan.receive(datagram, PEER, self.now, &mut self.bmc)
    }

    pub fn sent(&mut self) -> Vec<Vec<u8>> {
        std::iter::from_fn(|| self.lan.next_datagram()).map(|(_, datagram)| datagram).collect()
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.lan.wake(self.now, &mut self.bmc);
    }

    /// Sends a step of the handshake twice, as if its first answer was lost. An error is the BMC's status.
    pub fn step(&mut self, kind: u8, payload: &[u8]) -> Result<Vec<u8>, u8> {
        let [first, second] = [(); 2].map(|()| {
            assert!(self.send(&packet::sessionless(kind, payload)).is_none());
            self.sent().pop().unwrap().split_off(16)
        });
        assert_eq!(first, second);
        if first[1] == 0 { Ok(first) } else { Err(first[1]) }
    }

    /// Proposes these algorithms, and returns the session's id.
    pub fn propose(&mut self, algorithms: [u8; 3]) -> Result<[u8; 4], u8> {
        let proposals = (0..).zip(algorithms).flat_map(|(kind, number)| [kind, 0, 0, 8, number, 0, 0, 0]);
        let payload = Vec::from_iter([[0; 4], CLIENT_ID].concat().into_iter().chain(proposals));
        Ok(self.step(kind::OPEN_SESSION, &payload)?[8..12].try_into().unwrap())
    }

    pub fn log_in(&mut self, is_sha256: bool, password: &[u8]) -> Result<Client, u8> {
        let suite = if is_sha256 { Suite::Sha256 } else { Suite::Sha1 };
        let id = self.propose(suite.algorithms())?;
        let ours = [5; 16];
        let identity = b"\x14\x05admin";
        let challenge = self.step(kind::RAKP_1, &[&[0; 4][..], &id, &ours, b"\x14\0\0\x05admin"].concat())?;
        let theirs = &challenge[8..24];
        let proof = suite.sign(password, &[theirs, &CLIENT_ID, identity]);
        self.step(kind::RAKP_3, &[&[0; 4][..], &id, &proof].concat())?;
        let keys = Keys::derive(suite, &suite.sign(password, &[&ours, theirs, identity]));
        Ok(Client { id: u32::from_le_bytes(id), keys, sent: 0 })
    }
}

/// Plays a story: each step is what to do, and some bytes to do it with. Nothing may panic or grow without bound, and
/// only a packet that a client has sealed may become a call or a key.
pub fn play(steps: &[(u8, Vec<u8>)]) {
    const RAISE: &[u8] = &[6, 0x3b, 4];
    const ACTIVATE: &[u8] = &[6, 0x48, 1, 1, 0xc0, 0, 0, 0];
    let mut rig = Rig::default();
    let mut clients = vec![rig.log_in(false, PASSWORD).unwrap()];
    let mut calls = Vec::new();
    let mut last = Vec::new();
    for (step, bytes) in steps {
        let choice = step >> 4;
        let index = usize::from(choice) % clients.len();
        let client = &mut clients[index];
        let padded = [bytes, &[0, 0][..]].concat();
        let (datagram, is_sealed) = match step & 0x0f {
            0 => (bytes.clone(), false),
            1 => (packet::sessionless(0x10 + choice % 6, bytes), false),
            2 => (packet::old(&message(choice, &padded)), false),
            3 => (last.clone(), false),
            4 => (last.iter().zip(padded.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect(), false),
            5 => (client.seal(choice & 1, bytes), true),
            6 => (client.request(padded[0], &padded), true),
            7 => (client.request(padded[0], &[&[6, 0x38 + padded[1] % 32], &padded[2..]].concat()), true),
            8 => (client.request(padded[0], RAISE), true),
            9 => (client.request(padded[0], ACTIVATE), true),
            other => {
                match other {
                    10 => clients.extend(rig.log_in(choice & 1 == 0, PASSWORD)),
                    11 => assert!(rig.log_in(true, &[bytes, &b"!"[..]].concat()).is_err()),
                    12 => rig.wait(Duration::from_millis(200) * padded[0].into()),
                    13 if rig.lan.wants_console() => rig.lan.send_console(bytes, rig.now, &mut rig.bmc),
                    14 if choice == 0 => rig.lan.restart(&mut rig.bmc),
                    _ => calls.drain(..).for_each(|it| rig.lan.answer(it, &Ok(bytes.clone()), &mut rig.bmc)),
                }
                continue;
            }
        };
        let typed = rig.bmc.typed.len();
        let call = rig.send(&datagram);
        assert!(is_sealed || call.is_none() && rig.bmc.typed.len() == typed);
        assert!(rig.lan.open_sessions() <= MAX_SESSIONS);
        calls.extend(call.map(|call| call.ticket));
        rig.sent();
        if is_sealed {
            last = datagram;
        }
    }
}
