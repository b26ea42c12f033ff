use proptest::prelude::*;

use super::*;
use crate::packet::samples::{bytes, ipv4_packet, seeded, udp_header};

fn path(port: u16) -> Path {
    Path::to(([192, 0, 2, 1], port).into())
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
        self.session.handle_timeout(self.now, &mut self.outbox);
    }

    /// Wakes only when the session asks, for `time`. Returns the millisecond of each wake-up, with the types of the
    /// messages that it sent.
    fn sleep(&mut self, time: Duration) -> Vec<(u128, Vec<u8>)> {
        let start = self.now;
        let mut wake_ups = Vec::new();
        while let Some(due) = self.session.poll_timeout().filter(|due| *due <= start + time) {
            self.wait(due - self.now);
            assert!(self.session.poll_timeout().is_none_or(|next| next > due), "the loop would spin");
            let sent = self.outbox.take_all().iter().map(|(_, message)| message[0]).collect();
            wake_ups.push(((due - start).as_millis(), sent));
        }
        wake_ups
    }

    fn hear(&mut self, datagram: &[u8], from: u16) -> Option<Vec<u8>> {
        let mut plaintext = Plaintext::new();
        let packet = self.session.receive(datagram, path(from), self.now, &mut plaintext, &mut self.outbox);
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

/// A server, its client, and another with the same key, which has an initiation to send that is stamped earlier.
fn with_latecomer() -> [End; 3] {
    let now = Instant::now();
    let [client, server] = Config::pair(path(SERVER).remote);
    let [mut server, mut client, mut late] = [&server, &client, &client].map(|config| End {
        session: Session::new(config, now),
        outbox: Outbox::new(),
        now,
    });
    late.wait(Duration::ZERO);
    client.wait(Duration::ZERO);
    shake_hands(&mut client, &mut server);
    [server, client, late]
}

#[test]
fn a_client_whose_clock_is_behind_takes_over_only_once_it_has_used_its_keys() {
    let [mut server, mut client, mut late] = with_latecomer();
    server.hear_all(&mut late, ELSEWHERE);
    late.hear_all(&mut server, SERVER);
    let (to, sealed) = server.seal();
    assert_eq!((to, client.hear(&sealed, SERVER)), (path(CLIENT), Some(packet())));

    server.hear_all(&mut late, ELSEWHERE);
    let (to, sealed) = server.seal();
    assert_eq!((to, late.hear(&sealed, SERVER)), (path(ELSEWHERE), Some(packet())));
    assert_eq!(server.hear(&late.seal().1, ELSEWHERE), Some(packet()));
}

#[test]
fn a_late_initiation_is_answered_once_and_its_keys_do_not_last() {
    let [mut server, _, mut late] = with_latecomer();
    let (_, initiation) = late.outbox.take_all().remove(0);
    server.hear(&initiation, ELSEWHERE);
    server.hear(&initiation, ELSEWHERE);
    let [(_, answer)] = server.outbox.take_all().try_into().unwrap();
    late.hear(&answer, SERVER);
    server.sleep(Duration::from_secs(12));
    assert_eq!(server.hear(&late.seal().1, ELSEWHERE), None);
}

#[test]
fn an_initiation_that_was_held_up_moves_nothing_whether_it_is_older_or_newer() {
    let [mut client, mut server] = End::pair();
    client.wait(Duration::ZERO);
    let (_, older) = client.outbox.take_all().remove(0);
    client.wait(FIRST_RETRY);
    shake_hands(&mut client, &mut server);
    server.hear(&older, CLIENT);
    assert_eq!(server.outbox.used(), 0);

    client.wait(REKEY_AFTER);
    let (_, newer) =
        client.outbox.take_all().into_iter().find(|(_, message)| message[0] == INITIATION).unwrap();
    server.hear(&newer, ELSEWHERE);
    assert_eq!(server.seal().0, path(CLIENT));
}

#[test]
fn a_client_without_an_answer_tries_again_less_and_less_often() {
    let [mut client, _] = End::pair();
    let wake_ups = client.sleep(Duration::from_secs(12));
    let sent_at: Vec<_> = wake_ups.iter().flat_map(|(at, sent)| sent.iter().map(|_| *at)).collect();
    assert_eq!(sent_at, [0, 500, 1500, 3500, 7500, 11_500]);
}

#[test]
fn a_server_sleeps_until_its_client_comes_and_then_until_its_keys_must_go() {
    let [_, waiting] = End::pair();
    assert_eq!(waiting.session.poll_timeout(), None);

    let [_, mut server] = End::connected_pair();
    assert_eq!(server.sleep(Duration::from_secs(3600)), [(181_000, vec![])]);
    assert_eq!(server.session.poll_timeout(), None);
}

#[test]
fn a_packet_either_way_keeps_boringtun_s_timers_running_for_as_long_as_the_longest() {
    let [mut client, mut receiver] = End::connected_pair();
    receiver.hear(&client.seal().1, CLIENT).unwrap();
    let [_, mut sender] = End::connected_pair();
    sender.seal();
    for mut server in [receiver, sender] {
        let seconds: Vec<_> = server.sleep(Duration::from_secs(60)).iter().map(|(at, _)| at / 1000).collect();
        assert_eq!(seconds, Vec::from_iter(1..=16));
    }
}

#[test]
fn an_idle_client_renews_its_keys_and_loses_nothing_meanwhile() {
    let [mut client, mut server] = End::connected_pair();
    let moment = Duration::from_millis(1);
    let keepalives: Vec<_> = (1..=10).map(|count| (count * 10_000, vec![DATA])).collect();
    assert_eq!(client.sleep(REKEY_AFTER - moment), keepalives);
    let (_, under_old_keys) = server.seal();

    client.wait(KEEPALIVE_INTERVAL);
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
fn a_flood_of_replays_earns_nothing_and_one_of_a_strangers_handshakes_only_cookies() {
    let [mut client, mut server] = End::pair();
    client.wait(Duration::ZERO);
    let initiation = client.outbox.front().unwrap().bytes.to_vec();
    shake_hands(&mut client, &mut server);
    (0..30).for_each(|_| assert_eq!(server.hear(&initiation, ELSEWHERE), None));
    assert_eq!(server.outbox.used(), 0);

    let (mut stranger, _) = Keys { own: [9; 32].into(), peer: client.session.keys.peer }.begin();
    let mut initiation = [0; INITIATION_LEN];
    stranger.format_handshake_initiation(&mut initiation, true);
    (0..30).for_each(|_| assert_eq!(server.hear(&initiation, ELSEWHERE), None));
    let answers = server.outbox.take_all();
    assert!(!answers.is_empty() && answers.iter().all(|(_, answer)| answer[0] == COOKIE));
    assert_eq!(server.seal().0, path(CLIENT));
}

#[test]
fn a_counter_that_would_overflow_never_reaches_boringtun() {
    let mut datagram = [0; DATA_OVERHEAD];
    datagram[0] = DATA;
    assert_eq!(kind_if_safe(&datagram), Some(DATA));
    datagram[8..16].copy_from_slice(&(u64::MAX - 1000).to_le_bytes());
    assert_eq!(kind_if_safe(&datagram), None);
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
