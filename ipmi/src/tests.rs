//! What the core promises. That it speaks the protocol is shown with real clients, in the suite `ipmi`.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::packet::{self, kind};
use crate::session::SAME_RESTART;
use crate::testing::{Client, PASSWORD, Rig, message, play};
use crate::{IDLE_TIMEOUT, MAX_SESSIONS, Privilege};

const RESET: &[u8] = &[0, 2, 3];
const RAISE: &[u8] = &[6, 0x3b, 4];
const ACTIVATE: &[u8] = &[6, 0x48, 1, 1, 0xc0, 0, 0, 0];

fn logged_in() -> (Rig, Client) {
    let mut rig = Rig::default();
    let client = rig.log_in(true, PASSWORD).unwrap();
    (rig, client)
}

fn payloads(rig: &mut Rig, client: &Client) -> Vec<Vec<u8>> {
    rig.sent().iter().filter_map(|datagram| client.open(datagram)).collect()
}

/// The completion code of a command that the core answers itself.
fn code(rig: &mut Rig, client: &mut Client, sequence: u8, command: &[u8]) -> Option<u8> {
    assert!(rig.send(&client.request(sequence, command)).is_none());
    payloads(rig, client).pop().map(|message| message[6])
}

fn with_console() -> (Rig, Client) {
    let (mut rig, mut client) = logged_in();
    assert_eq!(code(&mut rig, &mut client, 1, RAISE), Some(0));
    assert_eq!(code(&mut rig, &mut client, 2, ACTIVATE), Some(0));
    (rig, client)
}

#[test]
fn a_wrong_password_or_a_weak_suite_gets_no_session() {
    let mut rig = Rig::default();
    assert_eq!(rig.log_in(false, b"wrong").err(), Some(0x0f));
    for weak in [[0, 0, 0], [1, 0, 0], [1, 1, 0], [2, 2, 1], [1, 4, 1]] {
        assert_eq!(rig.propose(weak), Err(0x11), "{weak:?}");
    }
    for wrap in [packet::old, |message: &[u8]| packet::sessionless(kind::MESSAGE, message)] {
        assert!(rig.send(&wrap(&message(1, RESET))).is_none());
    }
    assert_eq!((rig.lan.open_sessions(), rig.sent().len()), (0, 0));
}

#[test]
fn a_request_acts_once_however_it_is_sent_again() {
    let (mut rig, mut client) = logged_in();
    let first = client.request(1, RESET);
    let call = rig.send(&first).unwrap();
    for again in [first, client.request(1, RESET), client.request(2, RESET)] {
        assert!(rig.send(&again).is_none() && rig.sent().is_empty());
    }
    rig.lan.answer(call.ticket, &Ok(vec![42]), &mut rig.bmc);
    let answer = payloads(&mut rig, &client);
    assert_eq!(answer[0][4..8], [2 << 2, 2, 0, 42], "it has the latest sequence number");

    let late = client.request(2, RESET);
    for _ in 0..2 {
        assert!(rig.send(&late).is_none());
        assert_eq!(payloads(&mut rig, &client), answer);
    }
    assert!(rig.send(&client.request(3, RESET)).is_none());
    rig.wait(SAME_RESTART);
    assert!(rig.send(&client.request(4, RESET)).is_some());
}

#[test]
fn a_client_that_never_changes_its_sequence_number_gets_fresh_answers() {
    let (mut rig, mut client) = logged_in();
    code(&mut rig, &mut client, 1, RAISE);
    for _ in 0..3 {
        let call = rig.send(&client.request(1, &[0, 1])).unwrap();
        rig.lan.answer(call.ticket, &Ok(Vec::new()), &mut rig.bmc);
    }
}

#[test]
fn a_session_has_no_more_than_its_user_has_now() {
    let (mut rig, mut client) = with_console();
    rig.bmc.rights.as_mut().unwrap().privilege = Privilege::User;
    assert_eq!(rig.send(&client.request(3, RESET)).unwrap().privilege, Privilege::User);
    assert!(!rig.bmc.has_viewer);
    assert_eq!(code(&mut rig, &mut client, 4, RAISE), Some(0x81));
    assert_eq!(code(&mut rig, &mut client, 5, ACTIVATE), Some(0xd4));
    rig.bmc.rights = None;
    assert_eq!((code(&mut rig, &mut client, 6, RESET), rig.lan.open_sessions()), (None, 0));
}

#[test]
fn sessions_time_out_and_the_idlest_makes_room_unless_there_is_a_limit() {
    let (mut rig, mut viewer) = with_console();
    let mut idlest = rig.log_in(true, PASSWORD).unwrap();
    rig.wait(Duration::from_secs(1));
    (1..MAX_SESSIONS).for_each(|_| assert!(rig.log_in(false, PASSWORD).is_ok()));
    assert_eq!(rig.lan.open_sessions(), MAX_SESSIONS);
    assert_eq!(code(&mut rig, &mut idlest, 1, RAISE), None);
    assert_eq!(code(&mut rig, &mut viewer, 3, RAISE), Some(0));

    rig.bmc.limit = Some(MAX_SESSIONS);
    assert_eq!(rig.log_in(true, PASSWORD).err(), Some(0x01));
    assert_eq!(rig.lan.wake_at(), Some(rig.now + IDLE_TIMEOUT));
    rig.wait(IDLE_TIMEOUT);
    assert_eq!((rig.lan.open_sessions(), rig.bmc.has_viewer, rig.lan.wake_at()), (0, false, None));
}

#[test]
fn a_closed_session_only_repeats_its_last_answer() {
    let (mut rig, mut client) = logged_in();
    let close = [[6, 0x3c].as_slice(), &client.id.to_le_bytes()].concat();
    assert_eq!([1, 1].map(|sequence| code(&mut rig, &mut client, sequence, &close)), [Some(0); 2]);
    assert_eq!(code(&mut rig, &mut client, 2, RESET), None);
}

#[test]
fn the_console_repeats_output_until_it_is_taken_and_types_each_key_once() {
    let (mut rig, mut client) = with_console();
    rig.lan.send_console(b"login:", rig.now, &mut rig.bmc);
    rig.wait(Duration::from_secs(1));
    assert_eq!(payloads(&mut rig, &client), [b"\x01\0\0\0login:"; 2]);
    assert!(!rig.lan.wants_console());

    // It takes only two characters, and sends one key twice, the second time with another.
    rig.send(&client.seal(kind::SERIAL, b"\x05\x01\x02\x40a"));
    rig.send(&client.seal(kind::SERIAL, b"\x05\x02\x04\0ab"));
    assert_eq!(payloads(&mut rig, &client), [&b"\0\x05\x01\0"[..], b"\x02\0\0\0gin:", b"\0\x05\x02\0"]);
    assert!(rig.lan.wants_console() && rig.bmc.typed == b"ab");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(623),
        failure_persistence: None,
        cases: 128,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_story_panics_or_lets_a_stranger_act(
        steps in prop::collection::vec((any::<u8>(), prop::collection::vec(any::<u8>(), 0..40)), 0..60),
    ) {
        play(&steps);
    }
}
