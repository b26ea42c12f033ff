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
}

impl Session {
    /// A client sends its first handshake at the first tick.
    pub(crate) fn new(config: &Config, now: Instant) -> Self {
        let role = match config.endpoint {
            Some(remote) => {
                Role::Client { server: Path { remote, local: None }, next_handshake: now, retry: FIRST_RETRY }
            }
            None => Role::Server { client: None },
        };
        let keepalive = config.endpoint.map(|_| KEEPALIVE_SECONDS);
        // 24 bits; boringtun counts sessions in the other 8.
        let index = rand::random::<u32>() >> 8;
        // With no rate limiter given, it makes one that demands cookies beyond 10 handshakes a second.
        let noise =
            Tunn::new(config.private_key.into(), config.peer_public_key.into(), None, keepalive, index, None);
        Self { noise, role, established: false }
    }

    /// Whether the peer has ever shown that it holds the keys of a handshake.
    pub(crate) fn is_established(&self) -> bool {
        self.established
    }

    /// Encrypts a packet. While there are no keys, boringtun holds up to 256 for [`Session::send_held`].
    pub(crate) fn send(&mut self, packet: &[u8], outbox: &mut Outbox) {
        if let Some(path) = self.path().filter(|_| packet.len() <= MAX_MTU.into()) {
            let room = (packet.len() + DATA_OVERHEAD).max(INITIATION_LEN);
            outbox.push_with(path, room, |out| datagram_len(self.noise.encapsulate(packet, out)));
        }
    }

    /// Sends the packets that were waiting for a handshake, if one has finished.
    pub(crate) fn send_held(&mut self, outbox: &mut Outbox) {
        if let Some(path) = self.path().filter(|_| self.noise.time_since_last_handshake().is_some()) {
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
        // To boringtun an empty datagram is a request for the packets that it holds.
        let kind = *datagram.first().filter(|_| datagram.len() <= plaintext.0.len())?;
        let packet = match self.noise.decapsulate(Some(from.remote.ip()), datagram, &mut plaintext.0) {
            TunnResult::Err(error) => {
                tracing::trace!(from = %from.remote, ?error, "dropped a datagram");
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
        if let (TunnResult::WriteToNetwork(message), Some(path)) = (outcome, self.path()) {
            outbox.push(path, message);
        }
        if let Role::Client { server, next_handshake, retry } = &mut self.role
            && (gave_up || now >= *next_handshake)
        {
            outbox.push_with(*server, INITIATION_LEN, |out| {
                datagram_len(self.noise.format_handshake_initiation(out, true))
            });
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

fn datagram_len(outcome: TunnResult<'_>) -> usize {
    match outcome {
        TunnResult::WriteToNetwork(datagram) => datagram.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, ipv4_packet, seeded, udp_header};

    fn path(port: u16) -> Path {
        Path { remote: ([192, 0, 2, 1], port).into(), local: None }
    }

    const SERVER: u16 = 1;
    const CLIENT: u16 = 2;
    const ELSEWHERE: u16 = 3;

    struct End {
        session: Session,
        outbox: Outbox,
        now: Instant,
    }

    impl End {
        fn pair() -> [Self; 2] {
            let now = Instant::now();
            Config::pair(path(SERVER).remote).map(|config| Self {
                session: Session::new(&config, now),
                outbox: Outbox::new(),
                now,
            })
        }

        fn connected_pair() -> [Self; 2] {
            let [mut client, mut server] = Self::pair();
            client.wait(Duration::ZERO);
            shake_hands(&mut client, &mut server);
            [client, server]
        }

        fn wait(&mut self, time: Duration) {
            self.now += time;
            self.session.tick(self.now, &mut self.outbox);
        }

        fn hear(&mut self, datagram: &[u8], from: u16) -> Option<Vec<u8>> {
            let mut plaintext = Plaintext::new();
            let packet =
                self.session.receive(datagram, path(from), self.now, &mut plaintext, &mut self.outbox);
            self.session.send_held(&mut self.outbox);
            packet.map(<[u8]>::to_vec)
        }

        /// Takes all that `other` has to send, and returns the packets in it.
        fn hear_all(&mut self, other: &mut Self, from: u16) -> Vec<Vec<u8>> {
            other.outbox.take_all().iter().filter_map(|(_, datagram)| self.hear(datagram, from)).collect()
        }

        fn seal(&mut self) -> (Path, Vec<u8>) {
            self.session.send(&packet(), &mut self.outbox);
            self.outbox.take_all().pop().unwrap()
        }
    }

    fn shake_hands(client: &mut End, server: &mut End) -> Vec<Vec<u8>> {
        server.hear_all(client, CLIENT);
        client.hear_all(server, SERVER);
        server.hear_all(client, CLIENT)
    }

    fn packet() -> Vec<u8> {
        ipv4_packet(udp_header(1), b"hello")
    }

    #[test]
    fn a_packet_sent_before_the_handshake_arrives_after_it() {
        let [mut client, mut server] = End::pair();
        client.wait(Duration::ZERO);
        client.session.send(&packet(), &mut client.outbox);
        assert_eq!(shake_hands(&mut client, &mut server), [packet()]);
        assert!(client.session.is_established() && server.session.is_established());
    }

    #[test]
    fn a_server_is_not_established_by_an_initiation_alone() {
        let [mut client, mut server] = End::pair();
        client.wait(Duration::ZERO);
        server.hear_all(&mut client, CLIENT);
        server.session.send(&packet(), &mut server.outbox);
        assert!(!server.session.is_established());
        assert_eq!(server.outbox.take_all().len(), 1);
    }

    #[test]
    fn a_client_without_an_answer_tries_again_less_and_less_often() {
        let [mut client, _] = End::pair();
        client.wait(Duration::ZERO);
        let mut sent_at = Vec::new();
        for tick in 0..50 {
            sent_at.extend(client.outbox.take_all().iter().map(|_| (TICK * tick).as_millis()));
            client.wait(TICK);
        }
        assert_eq!(sent_at, [0, 500, 1500, 3500, 7500, 11_500]);
    }

    #[test]
    fn an_idle_client_renews_its_keys_and_loses_nothing_meanwhile() {
        let [mut client, mut server] = End::connected_pair();
        client.wait(REKEY_AFTER - TICK);
        assert_eq!(client.outbox.used(), 0);
        let (_, under_old_keys) = server.seal();

        client.wait(TICK);
        shake_hands(&mut client, &mut server);

        let (_, under_new_keys) = server.seal();
        assert_ne!(under_old_keys[4..8], under_new_keys[4..8]);
        assert_eq!(client.hear(&under_new_keys, SERVER), Some(packet()));
        assert_eq!(client.hear(&under_old_keys, SERVER), Some(packet()));
    }

    #[test]
    fn the_server_follows_the_client_but_not_a_replay_or_a_forgery() {
        let [mut client, mut server] = End::connected_pair();
        let (_, replayed) = client.seal();
        server.hear(&replayed, CLIENT).unwrap();
        let (_, mut forged) = client.seal();
        forged[20] ^= 1;
        for datagram in [replayed, forged, vec![]] {
            assert_eq!(server.hear(&datagram, ELSEWHERE), None);
            assert_eq!(server.seal().0, path(CLIENT));
        }

        server.hear(&client.seal().1, ELSEWHERE).unwrap();
        assert_eq!(server.seal().0, path(ELSEWHERE));
    }

    #[test]
    fn a_flood_of_replayed_handshakes_earns_only_cookies() {
        let [mut client, mut server] = End::pair();
        client.wait(Duration::ZERO);
        let initiation = client.outbox.front().unwrap().bytes.to_vec();
        shake_hands(&mut client, &mut server);

        (0..30).for_each(|_| assert_eq!(server.hear(&initiation, ELSEWHERE), None));

        let answers = server.outbox.take_all();
        assert!(!answers.is_empty() && answers.iter().all(|(_, answer)| answer[0] == COOKIE));
        assert_eq!(server.seal().0, path(CLIENT));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

        #[test]
        fn garbage_shaped_like_any_message_is_ignored(noise in bytes(70_000..70_001)) {
            for mut end in End::connected_pair() {
                for (kind, length) in
                    (0..6).flat_map(|kind| [0, 27, 28, 60, 88, 144, 65_531, 70_000].map(|n| (kind, n)))
                {
                    prop_assert_eq!(
                        end.hear(&[&[kind, 0, 0, 0], &noise[..length]].concat(), ELSEWHERE),
                        None
                    );
                }
                prop_assert_eq!(end.outbox.used(), 0);
                prop_assert_ne!(end.seal().0, path(ELSEWHERE));
            }
        }
    }
}
