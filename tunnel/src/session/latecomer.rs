//! Lets a client in whose clock is behind that of the last one with its key.
//!
//! WireGuard tells a replayed initiation by its timestamp, which must always grow. But boringtun's are 27 s ahead of
//! stock WireGuard's, by the leap seconds, and two hosts' clocks may differ by any amount. So a server remembers the
//! initiations themselves. One that is new but stamped too early is answered on the side, and disturbs nothing until
//! its sender has used the keys, which no replay can.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use boringtun::noise::{Packet, Tunn};

/// Enough for eight hours of one client. A replay from before that gets an answer that is of no use to it.
const REMEMBERED: usize = 256;
/// How long the keys wait to be used. A client does so at once, and otherwise starts over after 5 s.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where an initiation has its ephemeral key, which no other has.
const EPHEMERAL_KEY: Range<usize> = 8..40;
/// Where it has the part of its sender's index that boringtun keeps from one to the next.
const SENDER: Range<usize> = 5..8;

/// The latest initiations that were the peer's.
#[derive(Default)]
pub(super) struct Initiations {
    keys: VecDeque<Box<[u8]>>,
    /// That of the last one that came in order.
    sender: Option<Box<[u8]>>,
}

impl Initiations {
    pub fn has(&self, initiation: &[u8]) -> bool {
        initiation.get(EPHEMERAL_KEY).is_some_and(|key| self.keys.iter().any(|known| **known == *key))
    }

    /// Whether an early one is only the present client's, which the network has held up behind its retry.
    pub fn is_overtaken(&self, initiation: &[u8]) -> bool {
        self.sender.as_deref() == initiation.get(SENDER)
    }

    pub fn accept(&mut self, initiation: &[u8]) {
        self.sender = initiation.get(SENDER).map(Box::from);
        self.add(initiation);
    }

    pub fn add(&mut self, initiation: &[u8]) {
        if self.keys.len() == REMEMBERED {
            self.keys.pop_front();
        }
        self.keys.extend(initiation.get(EPHEMERAL_KEY).map(Box::from));
    }
}

/// The server's half of such a handshake.
pub(super) struct Latecomer {
    pub noise: Tunn,
    index: u32,
    until: Instant,
}

impl Latecomer {
    /// `index` is that of `noise`.
    pub fn new((noise, index): (Tunn, u32), now: Instant) -> Self {
        Self { noise, index, until: now + PATIENCE }
    }

    pub fn is_addressed_by(&self, datagram: &[u8]) -> bool {
        matches!(
            Tunn::parse_incoming_packet(datagram),
            Ok(Packet::PacketData(data)) if data.receiver_idx >> 8 == self.index
        )
    }

    pub fn has_lapsed(&self, now: Instant) -> bool {
        now >= self.until
    }
}
