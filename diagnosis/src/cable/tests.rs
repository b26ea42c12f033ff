//! Frames that a real boot would not send.

use etherparse::PacketBuilder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Direction::{FromGuest, ToGuest};
use super::*;
use crate::fact::{Content, Fact, Processor};

/// `ports` are the guest's and the server's. With a `sequence`, it is TCP.
fn frame(direction: Direction, ports: (u16, u16), sequence: Option<u32>, payload: &[u8]) -> Vec<u8> {
    let ends = [(10, ports.0), (1, ports.1)];
    let [(from, from_port), (to, to_port)] = if direction == FromGuest { ends } else { [ends[1], ends[0]] };
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]).single_vlan(7.try_into().unwrap());
    let ip = match ports.0 {
        dhcp6::CLIENT_PORT => link.ipv6([from; 16], [to; 16], 64),
        _ => link.ipv4([10, 0, 0, from], [10, 0, 0, to], 64),
    };
    let mut frame = Vec::new();
    match sequence {
        Some(sequence) => {
            ip.tcp(from_port, to_port, sequence, 1000).ack(1).write(&mut frame, payload).unwrap()
        }
        None => ip.udp(from_port, to_port).write(&mut frame, payload).unwrap(),
    }
    frame
}

fn dhcp(id: u8, kind: u8, options: &[u8]) -> Vec<u8> {
    let mut message = vec![0; 236];
    message[7] = id;
    [&message, &[99, 130, 83, 99, 53, 1, kind][..], options].concat()
}

#[test]
fn only_the_answers_to_this_guest_are_reported_and_no_login_or_query() {
    let mut watcher = CableWatcher::new("lab".into());
    let mut see =
        |direction, message: Vec<u8>| watcher.see(direction, &frame(direction, (68, 67), None, &message));
    let asked = see(FromGuest, dhcp(1, 1, &[93, 2, 0, 11])).unwrap();
    assert_eq!(asked.message, "PXE (arm64 UEFI, architecture 11) on lab asked for an address (DISCOVER).");
    let url = b"http://me:secret@host/a\nb.efi?signature";
    let options = [&[67, url.len() as u8], &url[..]].concat();
    assert_eq!(see(ToGuest, dhcp(2, 2, &options)), None);
    let offer = see(ToGuest, dhcp(1, 2, &options)).unwrap();
    assert_eq!(offer.message, "10.0.0.1 on lab offered no address, with the boot file http://host/a b.efi.");
}

#[test]
fn an_http_request_is_reported_once_and_its_file_is_known_by_a_body_that_comes_later() {
    let mut watcher = CableWatcher::new("lab".into());
    let mut see = |direction, sequence, payload: &[u8]| {
        watcher.see(direction, &frame(direction, (999, 8080), Some(sequence), payload))
    };
    let request = b"GET /boot.efi?token=1 HTTP/1.1\r\nHost: files\r\nUser-Agent: iPXE/1\r\nX-Cut";
    assert_eq!(
        see(FromGuest, 1, request).unwrap().message,
        "10.0.0.10 (iPXE/1) asked: GET http://files/boot.efi"
    );
    assert_eq!(see(FromGuest, 1, request), None);
    let head = b"HTTP/1.0 200 OK\r\nContent-Length: 70\r\n\r\n";
    let answer = see(ToGuest, u32::MAX, head).unwrap();
    assert_eq!(answer.message, "10.0.0.1:8080 answered 200 OK, 70 bytes, for http://files/boot.efi");
    let body = [&b"MZ"[..], &[0; 58], &[64, 0, 0, 0], b"PE\0\0\x64\xaa"].concat();
    let fact = see(ToGuest, head.len() as u32 - 1, &body).unwrap().fact;
    assert!(matches!(fact, Some(Fact::FileServed(_, Some(Content::Uefi(Processor::Arm64))))), "{fact:?}");
    assert_eq!(see(ToGuest, 500, b"HTTP/1.1 404 in a file"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_follows_a_sound_start_is_one_short_line(noise in prop::collection::vec(prop_oneof![0..8_u8, any::<u8>()], 0..900)) {
        let mut watcher = CableWatcher::new("lab".into());
        for (ports, sequence, question, answers) in [
            ((68, 67), None, dhcp(1, 1, &[]), [dhcp(1, 2, &[67]), dhcp(1, 6, &[56])]),
            ((546, 547), None, vec![1, 0, 0, 1], [vec![2, 0, 0, 1, 0, 3, 0], vec![7, 0, 0, 1, 0, 59, 0]]),
            ((999, 69), None, vec![0, 1], [b"\0\x06tsize\0".into(), vec![0, 5, 0, 1]]),
            ((999, 80), Some(1), b"GET / HTTP/1.1\r\nHost: ".into(), [b"HTTP/1.1 100 ".into(), b"HTTP/1.1 404 ".into()]),
        ] {
            for (direction, start) in [(FromGuest, question)].into_iter().chain(answers.map(|it| (ToGuest, it))) {
                let seen = watcher.see(direction, &frame(direction, ports, sequence, &[start, noise.clone()].concat()));
                let message = seen.map(|seen| seen.message).unwrap_or_default();
                prop_assert!(message.chars().count() < 600 && !message.contains(char::is_control), "{message}");
            }
        }
    }
}
