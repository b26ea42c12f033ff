//! Whatever a guest and its servers send or print, the watchers make one short line of it, and the diagnosis a sentence.

use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use playpen_diagnosis::{CableWatcher, ConsoleWatcher, Diagnoser, Direction, Fact, Plan, Processor};

/// What a payload or a line may begin with, so that the fuzzer gets past the first checks.
const STARTS: [&[u8]; 14] = [
    b"",
    b"GET / HTTP/1.1\r\nUser-Agent: iPXE\r\n",
    b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n",
    b"HTTP/1.1 ",
    b"\0\x01",
    b"\0\x03\0\x01MZ",
    b"\0\x06tsize\0",
    b"BdsDxe: failed to load Boot0001 \"a\" from /MAC(",
    b"BdsDxe: starting Boot",
    b"\nKernel panic - not syncing: ",
    b"\nBooting from Hard Disk...\n",
    b"\nBoot failed: ",
    b"\nerror: invalid magic number\n",
    b"\nNo bootable device",
];

#[derive(Debug, Arbitrary)]
pub enum Step {
    Boot { is_uefi: bool, has_secure_boot: bool, has_uri: bool },
    Print { start: u8, rest: Vec<u8> },
    Frame { is_from_guest: bool, bytes: Vec<u8> },
    Packet { is_from_guest: bool, protocol: Protocol, start: u8, rest: Vec<u8> },
}

#[derive(Debug, Arbitrary)]
pub enum Protocol {
    Dhcp { kind: u8, file: Vec<u8> },
    Dhcp6,
    Tftp,
    Tcp { sequence: u8, is_syn: bool, is_reset: bool },
}

fn frame(is_from_guest: bool, protocol: Protocol, mut payload: Vec<u8>) -> Vec<u8> {
    let (guest, server) = match protocol {
        Protocol::Dhcp { .. } => (68, 67),
        Protocol::Dhcp6 => (546, 547),
        Protocol::Tftp | Protocol::Tcp { .. } => (999, 69),
    };
    let (from, to) = if is_from_guest { (guest, server) } else { (server, guest) };
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ip = match protocol {
        Protocol::Dhcp6 => link.ipv6([from as u8; 16], [to as u8; 16], 64),
        _ => link.ipv4([from as u8; 4], [to as u8; 4], 64),
    };
    if let Protocol::Dhcp { kind, file } = &protocol {
        let fields = [0; 108].iter().chain(file).chain(&[0; 128]).take(236);
        payload = fields.chain(&[99, 130, 83, 99, 53, 1, *kind]).chain(&payload).copied().collect();
    }
    let mut frame = Vec::new();
    let _ = match protocol {
        Protocol::Tcp { sequence, is_syn, is_reset } => {
            let tcp = ip.tcp(from, to, sequence.into(), 0);
            let tcp = if is_syn { tcp.syn() } else { tcp };
            if is_reset { tcp.rst() } else { tcp }.write(&mut frame, &payload)
        }
        _ => ip.udp(from, to).write(&mut frame, &payload),
    };
    frame
}

pub fn check(steps: Vec<Step>) {
    let mut cable = CableWatcher::new("lab".into());
    let mut console = ConsoleWatcher::default();
    let mut diagnoser = Diagnoser::default();
    let mut now = Instant::now();
    let way = |is_from_guest| if is_from_guest { Direction::FromGuest } else { Direction::ToGuest };
    let join = |start: u8, rest: &[u8]| [STARTS[usize::from(start) % STARTS.len()], rest].concat();
    let check_line = |text: &str| assert!(text.chars().count() < 4000 && !text.contains(char::is_control), "{text:?}");
    for step in steps {
        let seen = match step {
            Step::Boot { is_uefi, has_secure_boot, has_uri } => {
                let plan = Plan { processor: Processor::Amd64, is_uefi, has_secure_boot, device: None, has_uri };
                diagnoser.note(Fact::Booted(plan), now);
                Vec::new()
            }
            Step::Print { start, rest } => console.see(&join(start, &rest)),
            Step::Frame { is_from_guest, bytes } => Vec::from_iter(cable.see(way(is_from_guest), &bytes)),
            Step::Packet { is_from_guest, protocol, start, rest } => {
                Vec::from_iter(cable.see(way(is_from_guest), &frame(is_from_guest, protocol, join(start, &rest))))
            }
        };
        for observation in seen {
            check_line(&observation.message);
            observation.fact.into_iter().for_each(|fact| diagnoser.note(fact, now));
        }
        now += Duration::from_secs(2);
        diagnoser.finding(now).iter().for_each(|finding| check_line(&finding.describe("node")));
    }
}
