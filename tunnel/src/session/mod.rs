//! WireGuard with one peer. boringtun has the protocol; this decides when to shake hands, and where to.

use std::time::{Duration, Instant};

use boringtun::noise::errors::WireGuardError;
use boringtun::noise::{Tunn, TunnResult};

use crate::config::{Config, MAX_MTU};
use crate::outbox::{Outbox, Path};
use crate::packet::MAX_PACKET;

/// How often [`Session::tick`] is due. boringtun takes the time of the last tick for the time of each packet.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// Well inside the 30 seconds after which many NATs forget a UDP flow.
const KEEPALIVE_SECONDS: u16 = 10;
/// The client renews its keys at this age, just before boringtun would. boringtun does so only under traffic,
/// so the keys of an idle tunnel would lapse, and the next packet would wait for a handshake.
const REKEY_AFTER: Duration = Duration::from_secs(110);
/// The wait for a handshake's answer starts here and doubles. With WireGuard's own fixed 5 seconds, one lost
/// datagram would hold up a job for that long.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(4);

// A message's first byte.
const INITIATION: u8 = 1;
const RESPONSE: u8 = 2;
const COOKIE: u8 = 3;
const DATA: u8 = 4;

/// Where the most significant byte of a data message's counter is.
const COUNTER_TOP_BYTE: usize = 15;
/// What encryption adds to a packet.
const DATA_OVERHEAD: usize = 32;
/// The longest message that holds no packet.
const INITIATION_LEN: usize = 148;

/// Where [`Session::receive`] decrypts to. boringtun panics if it is shorter than the datagram.
pub(crate) struct Plaintext(Box<[u8]>);

impl Plaintext {
    pub(crate) fn new() -> Self {
        Self(vec![0; MAX_PACKET].into())
    }
}

enum Role {
    /// Sends to the endpoint that it was given, always.
    Client { server: Path, next_handshake: Instant, retry: Duration },
    /// Follows the client to wherever its last authenticated message came from.
    Server { client: Option<Path> },
}

pub(crate) struct Session {
    noise: Tunn,
    role: Role,
    established: bool,
    last_heard: Option<Instant>,
    rejected: u64,
}

impl Session {
    /// A client sends its first handshake at the first tick.
    pub(crate) fn new(config: &Config, now: Instant) -> Self {
        let role = match config.endpoint {
            Some(remote) => {
                Role::Client { server: Path::to(remote), next_handshake: now, retry: FIRST_RETRY }
            }
            None => Role::Server { client: None },
        };
        let keepalive = config.endpoint.map(|_| KEEPALIVE_SECONDS);
        // 24 bits; boringtun counts sessions in the other 8.
        let index = rand::random::<u32>() >> 8;
        // With no rate limiter given, it makes one that demands cookies beyond 10 handshakes a second.
        let noise =
            Tunn::new(config.private_key.into(), config.peer_public_key.into(), None, keepalive, index, None);
        Self { noise, role, established: false, last_heard: None, rejected: 0 }
    }

    /// Whether the peer has ever shown that it holds the keys of a handshake.
    pub(crate) fn is_established(&self) -> bool {
        self.established
    }

    /// Where packets go, if there are keys to send them with right now.
    pub(crate) fn live_path(&self) -> Option<Path> {
        self.path().filter(|_| self.noise.time_since_last_handshake().is_some())
    }

    /// When the peer last sent something that only it could have.
    pub(crate) fn last_heard(&self) -> Option<Instant> {
        self.last_heard
    }

    /// How many datagrams were not the peer's, or were repeats.
    pub(crate) fn rejected(&self) -> u64 {
        self.rejected
    }

    /// Encrypts a packet. While there are no keys, boringtun holds up to 256 for [`Session::send_held`].
    pub(crate) fn send(&mut self, packet: &[u8], outbox: &mut Outbox) {
        if let Some(path) = self.path() {
            self.send_by(path, packet, outbox);
        }
    }

    pub(crate) fn send_by(&mut self, path: Path, packet: &[u8], outbox: &mut Outbox) {
        if packet.len() <= MAX_MTU.into() {
            let room = (packet.len() + DATA_OVERHEAD).max(INITIATION_LEN);
            outbox.push_with(path, room, |out| datagram_len(self.noise.encapsulate(packet, out)));
        }
    }

    /// Sends the packets that were waiting for a handshake, if one has finished.
    pub(crate) fn send_held(&mut self, outbox: &mut Outbox) {
        if let Some(path) = self.live_path() {
            let room = usize::from(MAX_MTU) + DATA_OVERHEAD;
            while outbox.push_with(path, room, |out| datagram_len(self.noise.decapsulate(None, &[], out))) {}
        }
    }

    /// Takes any datagram, and returns the IPv4 packet in it if there is one and the peer sent it.
    pub(crate) fn receive<'a>(
        &mut self,
        datagram: &[u8],
        from: Path,
        now: Instant,
        plaintext: &'a mut Plaintext,
        outbox: &mut Outbox,
    ) -> Option<&'a [u8]> {
        let Some(kind) = kind_if_safe(datagram) else {
            self.rejected += 1;
            return None;
        };
        let packet = match self.noise.decapsulate(Some(from.remote.ip()), datagram, &mut plaintext.0) {
            TunnResult::Err(error) => {
                tracing::trace!(from = %from.remote, ?error, "dropped a datagram");
                self.rejected += 1;
                return None;
            }
            TunnResult::WriteToNetwork(answer) => {
                outbox.push(from, answer);
                // Under load anyone is sent a cookie, so that answer proves nothing about the sender.
                if answer.first() == Some(&COOKIE) {
                    return None;
                }
                None
            }
            TunnResult::WriteToTunnelV4(packet, _) => Some(&*packet),
            TunnResult::WriteToTunnelV6(..) | TunnResult::Done => None,
        };
        self.note_authenticated(kind, from, now);
        packet
    }

    fn note_authenticated(&mut self, kind: u8, from: Path, now: Instant) {
        self.last_heard = Some(now);
        // An initiation shows who the peer is, but not yet that our answer reached it.
        self.established |= matches!(kind, RESPONSE | DATA);
        match (&mut self.role, kind) {
            (Role::Client { next_handshake, retry, .. }, RESPONSE) => {
                (*next_handshake, *retry) = (now + REKEY_AFTER, FIRST_RETRY);
            }
            (Role::Server { client }, INITIATION | RESPONSE | DATA) if *client != Some(from) => {
                tracing::debug!(address = %from.remote, "the tunnel's peer is at a new address");
                *client = Some(from);
            }
            _ => {}
        }
    }

    /// Sends the keepalives and handshakes that are due.
    pub(crate) fn tick(&mut self, now: Instant, outbox: &mut Outbox) {
        let mut message = [0; INITIATION_LEN];
        let outcome = self.noise.update_timers(&mut message);
        // boringtun gives up after 90 seconds without an answer. A client never does.
        let gave_up = matches!(outcome, TunnResult::Err(WireGuardError::ConnectionExpired));
        let mut initiated = false;
        if let (TunnResult::WriteToNetwork(message), Some(path)) = (outcome, self.path()) {
            initiated = message.first() == Some(&INITIATION);
            outbox.push(path, message);
        }
        if let Role::Client { server, next_handshake, retry } = &mut self.role
            && (initiated || gave_up || now >= *next_handshake)
        {
            // One that boringtun started, because the server fell silent, gets the quick retries too.
            if !initiated {
                outbox.push_with(*server, INITIATION_LEN, |out| {
                    datagram_len(self.noise.format_handshake_initiation(out, true))
                });
            }
            (*next_handshake, *retry) = (now + *retry, (*retry * 2).min(LAST_RETRY));
        }
    }

    /// Where to send. A server says nothing unasked until the first handshake is through, since boringtun
    /// would start a second one across it.
    fn path(&self) -> Option<Path> {
        match self.role {
            Role::Client { server, .. } => Some(server),
            Role::Server { client } => client.filter(|_| self.established),
        }
    }
}

/// A datagram's type, unless boringtun must not see it. It takes an empty one as a request for the packets
/// that it holds, and its arithmetic overflows on a counter near the top, which no session ever reaches.
fn kind_if_safe(datagram: &[u8]) -> Option<u8> {
    let kind = *datagram.first()?;
    let is_exhausted = kind == DATA && datagram.get(COUNTER_TOP_BYTE) == Some(&u8::MAX);
    (datagram.len() <= MAX_PACKET && !is_exhausted).then_some(kind)
}

fn datagram_len(outcome: TunnResult<'_>) -> usize {
    match outcome {
        TunnResult::WriteToNetwork(datagram) => datagram.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests;
