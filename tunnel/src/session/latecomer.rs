//! Lets a client in whose clock is behind that of the last one with its key.
//!
//! WireGuard tells a replayed initiation by its timestamp, which must always grow. But boringtun's are 27 s ahead of
//! stock WireGuard's, by the leap seconds, and two hosts' clocks may differ by any amount. So a server remembers the
//! initiations themselves. One that is new but stamped too early is answered on the side, and disturbs nothing until
//! its sender has used the keys, which no replay can.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use boringtun::noise::{Packet, Tunn};

/// Enough for eight hours of one client. A replay from before that gets an answer that is of no use to it.
const REMEMBERED: usize = 256;
/// How long the keys wait to be used. A client does so at once, and otherwise starts over after 5 s.
const PATIENCE: Duration = Duration::from_secs(10);

/// Where an initiation has its ephemeral key, which no other has.
const EPHEMERAL_KEY: std::ops::Range<usize> = 8..40;

/// The latest initiations that were the peer's.
#[derive(Default)]
pub(super) struct Initiations(VecDeque<Box<[u8]>>);

impl Initiations {
    pub fn has(&self, initiation: &[u8]) -> bool {
        initiation.get(EPHEMERAL_KEY).is_some_and(|key| self.0.iter().any(|known| **known == *key))
    }

    pub fn add(&mut self, initiation: &[u8]) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.extend(initiation.get(EPHEMERAL_KEY).map(Box::from));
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
