//! One session: which of its packets have been seen, and which of its requests have been answered.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::bmc::{Bmc, Privilege};
use crate::handshake::Login;
use crate::message::{Answer, Envelope, Request, netfn};
use crate::packet::{self, kind};

/// Bounds the sessions that are open.
pub const MAX_SESSIONS: usize = 32;

/// How long a session lasts without a packet (6.12.15).
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Bounds the requests that are remembered, and so those that may wait for an answer. A client uses a sequence number
/// again after 64.
const REMEMBERED: usize = 8;

/// How long a restart that is asked for again, with nothing between, counts as the same.
pub(crate) const SAME_RESTART: Duration = Duration::from_secs(2);

pub(crate) struct Session {
    pub login: Login,
    /// Where its latest packet came from.
    pub peer: SocketAddr,
    pub last_heard: Instant,
    pub privilege: Privilege,
    /// It is kept after that only to repeat its last answer.
    pub is_closed: bool,
    pub window: Window,
    sent: u32,
    exchanges: VecDeque<Exchange>,
    /// Whether its sequence numbers tell requests apart. Some clients use one for all.
    numbers_requests: bool,
}

struct Exchange {
    serial: u64,
    /// The packet that last brought it.
    packet: u32,
    heard: Instant,
    envelope: Envelope,
    request: Request,
    answer: Option<Answer>,
}

/// What to do about a request.
pub(crate) enum Arrival {
    New,
    /// Send this again.
    Answered(Vec<u8>),
    /// It is at work already, it is a replay, or too many others are at work.
    Dropped,
}

impl Session {
    pub fn new(login: Login, peer: SocketAddr, now: Instant) -> Self {
        Self {
            privilege: login.ceiling.min(Privilege::User),
            login,
            peer,
            last_heard: now,
            is_closed: false,
            window: Window::default(),
            sent: 0,
            exchanges: VecDeque::new(),
            numbers_requests: true,
        }
    }

    /// Notes a request under the name `serial`, unless it repeats one. `is_fresh` is whether its packet is new.
    pub fn arrive(
        &mut self,
        serial: u64,
        packet: u32,
        is_fresh: bool,
        envelope: Envelope,
        request: &Request,
    ) -> Arrival {
        let numbers_requests = self.numbers_requests;
        let now = self.last_heard;
        let latest = self.exchanges.back().map(|latest| latest.serial);
        // FreeIPMI gives a retransmission a new number. That is sure only while the first is at work, and is assumed
        // afterwards where a second action would do harm.
        let restarts =
            matches!((request.netfn, request.command, &request.data[..]), (netfn::CHASSIS, 0x02, [2 | 3]));
        let is_repeat = |earlier: &&mut Exchange| {
            let is_alike = earlier.answer.is_none()
                || numbers_requests && earlier.envelope == envelope
                || restarts && latest == Some(earlier.serial) && now - earlier.heard < SAME_RESTART;
            earlier.request == *request && if is_fresh { is_alike } else { earlier.packet == packet }
        };
        if let Some(earlier) = self.exchanges.iter_mut().rev().find(is_repeat) {
            earlier.packet = packet;
            earlier.heard = now;
            earlier.envelope = envelope;
            let reply = earlier.answer.as_ref().map(|answer| envelope.reply(request, answer));
            return reply.map_or(Arrival::Dropped, Arrival::Answered);
        }
        if !is_fresh || self.is_closed {
            return Arrival::Dropped;
        }
        if self.exchanges.back().is_some_and(|last| last.envelope == envelope) {
            self.numbers_requests = false;
        }
        if self.exchanges.len() == REMEMBERED {
            let Some(oldest) = self.exchanges.iter().position(|exchange| exchange.answer.is_some()) else {
                return Arrival::Dropped;
            };
            self.exchanges.remove(oldest);
        }
        self.exchanges.push_back(Exchange {
            serial,
            packet,
            heard: now,
            envelope,
            request: request.clone(),
            answer: None,
        });
        Arrival::New
    }

    /// The datagram that answers a request, if that is this session's.
    pub fn answer(&mut self, serial: u64, answer: &Answer, bmc: &mut impl Bmc) -> Option<Vec<u8>> {
        let exchange = self.exchanges.iter_mut().find(|exchange| exchange.serial == serial)?;
        let message = exchange.envelope.reply(&exchange.request, answer);
        exchange.answer = Some(answer.clone());
        Some(self.seal(kind::MESSAGE, &message, bmc))
    }

    pub fn seal(&mut self, kind: u8, payload: &[u8], bmc: &mut impl Bmc) -> Vec<u8> {
        // Zero is for packets outside a session.
        self.sent = self.sent.wrapping_add(1).max(1);
        let Login { keys, client_id, .. } = &self.login;
        packet::sealed(keys, kind, *client_id, self.sent, &keys.encrypt(bmc.random(), payload))
    }
}

/// The sequence numbers of the last 32 packets, which may come in any order.
#[derive(Debug, Default)]
pub(crate) struct Window {
    highest: Option<u32>,
    /// Bit `n` is for the number that is `n` below the highest.
    seen: u32,
}

impl Window {
    /// Notes a packet, and returns whether it is new.
    pub fn admit(&mut self, sequence: u32) -> bool {
        let ahead = self.highest.map_or(1, |highest| sequence.wrapping_sub(highest).cast_signed());
        if ahead > 0 {
            self.highest = Some(sequence);
            self.seen = self.seen.unbounded_shl(ahead.unsigned_abs()) | 1;
            return true;
        }
        let bit = 1u32.unbounded_shl(ahead.unsigned_abs());
        let is_new = bit & !self.seen != 0;
        self.seen |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_new_once_in_any_order_unless_it_is_too_old_to_tell() {
        let mut window = Window::default();
        let sequences = [u32::MAX - 1, 2, u32::MAX, 2, u32::MAX - 1, 40, 9, 8, 9];
        let expected = [true, true, true, false, false, true, true, false, false];
        assert_eq!(sequences.map(|sequence| window.admit(sequence)), expected);
    }
}
