//! WireGuard with one peer. boringtun has the protocol; this decides when to shake hands, and where to.

mod latecomer;

use std::time::{Duration, Instant};

use boringtun::noise::errors::WireGuardError;
use boringtun::noise::{Tunn, TunnResult};
use boringtun::x25519::{PublicKey, StaticSecret};

use self::latecomer::{Initiations, Latecomer};
use crate::config::{Config, MAX_MTU};
use crate::outbox::{Outbox, Path};
use crate::packet::MAX_PACKET;

/// boringtun stamps each packet with the time at which its timers last ran. That is never longer ago than this.
const MAX_CLOCK_AGE: Duration = Duration::from_millis(250);
/// boringtun does not say when its timers are due. A packet may start one for a keepalive (10 s) or for a peer
/// that has fallen silent (15 s), and an initiation one for its retry (5 s). After this long, none is left.
const TIMERS_RUN_FOR: Duration = Duration::from_secs(16);
/// How often it is asked until then. WireGuard's timers are in whole seconds.
const TIMER_RESOLUTION: Duration = Duration::from_secs(1);
/// Just over the age at which boringtun erases keys, which it must do even if the peer never comes back.
const ERASE_KEYS_AFTER: Duration = Duration::from_secs(181);
/// Well inside the 30 seconds after which many NATs forget a UDP flow.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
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
    Client { server: Path, next_handshake: Instant, retry: Duration, next_keepalive: Instant },
    /// Follows the client to wherever it has last used its keys from.
    Server { client: Option<Path> },
}

struct Keys {
    own: StaticSecret,
    peer: PublicKey,
}

impl Keys {
    /// WireGuard's state before any handshake, and the index that the peer will address it by.
    fn begin(&self) -> (Tunn, u32) {
        // 24 bits; boringtun counts sessions in the other 8.
        let index = rand::random::<u32>() >> 8;
        // With no rate limiter given, it makes one that demands cookies beyond 10 handshakes a second.
        (Tunn::new(self.own.clone(), self.peer, None, None, index, None), index)
    }
}

pub(crate) struct Session {
    keys: Keys,
    noise: Tunn,
    initiations: Initiations,
    latecomer: Option<Box<Latecomer>>,
    role: Role,
    established: bool,
    has_keys: bool,
    /// When boringtun's timers last ran.
    clock: Instant,
    /// What `clock` was at the last packet or initiation, if one of boringtun's timers may still be running.
    last_activity: Option<Instant>,
    erase_keys_at: Option<Instant>,
    last_heard: Option<Instant>,
    rejected: u64,
}

impl Session {
    /// A client's first handshake is due at once.
    pub(crate) fn new(config: &Config, now: Instant) -> Self {
        let role = match config.endpoint {
            Some(remote) => Role::Client {
                server: Path::to(remote),
                next_handshake: now,
                retry: FIRST_RETRY,
                next_keepalive: now + KEEPALIVE_INTERVAL,
            },
            None => Role::Server { client: None },
        };
        let keys = Keys { own: config.private_key.into(), peer: config.peer_public_key.into() };
        Self {
            noise: keys.begin().0,
            keys,
            initiations: Initiations::default(),
            latecomer: None,
            role,
            established: false,
            has_keys: false,
            clock: now,
            last_activity: None,
            erase_keys_at: None,
            last_heard: None,
            rejected: 0,
        }
    }

    /// Whether the peer has ever shown that it holds the keys of a handshake.
    pub(crate) fn is_established(&self) -> bool {
        self.established
    }

    /// Where packets go, if there are keys to send them with right now.
    pub(crate) fn live_path(&self) -> Option<Path> {
        self.path().filter(|_| self.has_keys)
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
            self.note_activity();
        }
    }

    /// Sends the packets that were waiting for a handshake, if one has finished.
    pub(crate) fn send_held(&mut self, outbox: &mut Outbox) {
        if let Some(path) = self.live_path() {
            let room = usize::from(MAX_MTU) + DATA_OVERHEAD;
            while outbox.push_with(path, room, |out| datagram_len(self.noise.decapsulate(None, &[], out))) {
                self.note_activity();
            }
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
        let is_new = |kind: &u8| *kind != INITIATION || !self.initiations.has(datagram);
        let Some(kind) = kind_if_safe(datagram).filter(is_new) else {
            self.rejected += 1;
            return None;
        };
        let latecomer = self.latecomer.as_mut().filter(|latecomer| latecomer.is_addressed_by(datagram));
        let is_latecomers = latecomer.is_some();
        let noise = latecomer.map_or(&mut self.noise, |latecomer| &mut latecomer.noise);
        let packet = match noise.decapsulate(Some(from.remote.ip()), datagram, &mut plaintext.0) {
            TunnResult::Err(WireGuardError::WrongTai64nTimestamp)
                if matches!(self.role, Role::Server { .. }) && !self.initiations.is_overtaken(datagram) =>
            {
                self.answer_latecomer(datagram, from, now, outbox);
                return None;
            }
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
        if kind == INITIATION {
            self.initiations.accept(datagram);
        } else if let Some(latecomer) = self.latecomer.take_if(|_| is_latecomers) {
            self.noise = latecomer.noise;
            self.erase_keys_at = Some(now + ERASE_KEYS_AFTER);
        }
        self.note_authenticated(kind, from, now);
        if kind == DATA && datagram.len() > DATA_OVERHEAD {
            self.note_activity();
        }
        packet
    }

    fn answer_latecomer(&mut self, initiation: &[u8], from: Path, now: Instant, outbox: &mut Outbox) {
        self.initiations.add(initiation);
        let latecomer = self.latecomer.insert(Latecomer::new(self.keys.begin(), now).into());
        outbox.push_with(from, INITIATION_LEN, |out| {
            datagram_len(latecomer.noise.decapsulate(Some(from.remote.ip()), initiation, out))
        });
        self.note_activity();
    }

    fn note_activity(&mut self) {
        self.last_activity = Some(self.clock);
    }

    fn note_authenticated(&mut self, kind: u8, from: Path, now: Instant) {
        self.last_heard = Some(now);
        // An initiation shows who the peer is, but not yet that our answer reached it.
        self.established |= matches!(kind, RESPONSE | DATA);
        self.has_keys = self.has_keys || self.noise.time_since_last_handshake().is_some();
        if matches!(kind, INITIATION | RESPONSE) {
            self.erase_keys_at = Some(now + ERASE_KEYS_AFTER);
        }
        match (&mut self.role, kind) {
            (Role::Client { next_handshake, retry, .. }, RESPONSE) => {
                *next_handshake = now + REKEY_AFTER;
                *retry = FIRST_RETRY;
            }
            // Whoever has kept an initiation from arriving can send it later, from anywhere.
            (Role::Server { client: Some(_) }, INITIATION) if self.established => {}
            (Role::Server { client }, INITIATION | RESPONSE | DATA) if *client != Some(from) => {
                tracing::debug!(address = %from.remote, "the tunnel's peer is at a new address");
                *client = Some(from);
            }
            _ => {}
        }
    }

    /// When [`Session::handle_timeout`] is next due, if no packet comes first.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let own = match self.role {
            Role::Client { next_handshake, next_keepalive, .. } => Some(next_handshake.min(next_keepalive)),
            Role::Server { .. } => None,
        };
        let boringtun = self.last_activity.map(|_| self.clock + TIMER_RESOLUTION);
        [own, boringtun, self.erase_keys_at].into_iter().flatten().min()
    }

    /// Sends the keepalives and handshakes that are due. It must also be called before packets are handled:
    /// that is when boringtun learns the time, drops old keys and resets its rate limiter.
    pub(crate) fn handle_timeout(&mut self, now: Instant, outbox: &mut Outbox) {
        if now < self.clock + MAX_CLOCK_AGE && self.poll_timeout().is_none_or(|due| now < due) {
            return;
        }
        let initiated = self.run_boringtun_timers(now, outbox);
        self.run_client_timers(initiated, now, outbox);
    }

    /// Returns whether it sent an initiation.
    fn run_boringtun_timers(&mut self, now: Instant, outbox: &mut Outbox) -> bool {
        self.clock = now;
        self.last_activity.take_if(|last| now >= *last + TIMERS_RUN_FOR);
        self.erase_keys_at.take_if(|due| now >= *due);
        self.latecomer.take_if(|latecomer| latecomer.has_lapsed(now));

        let mut message = [0; INITIATION_LEN];
        let outcome = self.noise.update_timers(&mut message);
        self.has_keys = self.noise.time_since_last_handshake().is_some();
        let (TunnResult::WriteToNetwork(message), Some(path)) = (outcome, self.path()) else { return false };
        outbox.push(path, message);
        let initiated = message.first() == Some(&INITIATION);
        if initiated {
            self.note_activity();
        }
        initiated
    }

    fn run_client_timers(&mut self, initiated: bool, now: Instant, outbox: &mut Outbox) {
        let Role::Client { server, next_handshake, retry, next_keepalive } = &mut self.role else { return };
        if now >= *next_keepalive {
            *next_keepalive = now + KEEPALIVE_INTERVAL;
            if self.has_keys {
                outbox
                    .push_with(*server, INITIATION_LEN, |out| datagram_len(self.noise.encapsulate(&[], out)));
            }
        }
        // Keys can lapse ahead of our schedule, as boringtun's clock goes on while the host is suspended.
        let is_retrying = *retry > FIRST_RETRY;
        let is_due = now >= *next_handshake || (!self.has_keys && !is_retrying);
        // boringtun gives up after 90 seconds without an answer. A client never does.
        if is_due && !initiated {
            outbox.push_with(*server, INITIATION_LEN, |out| {
                datagram_len(self.noise.format_handshake_initiation(out, true))
            });
        }
        // One that boringtun started, because the server fell silent, gets the quick retries too.
        if is_due || initiated {
            *next_handshake = now + *retry;
            *retry = (*retry * 2).min(LAST_RETRY);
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
