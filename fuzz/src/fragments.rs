//! Fragments come back together in any order, and no fragments make reassembly invent bytes or hoard memory.

use std::time::{Duration, Instant};

use libfuzzer_sys::arbitrary::{self, Arbitrary};

use crate::packet::ipv4::Header;
use crate::packet::reassembly::Reassembler;
use crate::reference::pattern;
use crate::samples::{fragments, ipv4_packet, udp_header};

/// What reassembly promises never to exceed: 32 packets, each with the list of its parts.
const MEMORY_BOUND: usize = 32 * (64 + 8) * 1024;

#[derive(Arbitrary, Debug)]
pub struct Input {
    length: u16,
    mtu: u16,
    swaps: Vec<(u16, u16)>,
    strays: Vec<Stray>,
}

#[derive(Arbitrary, Debug)]
struct Stray {
    id: u8,
    units: u16,
    length: u8,
    more_fragments: bool,
    after_ms: u8,
}

pub fn check(Input { length, mtu, swaps, strays }: Input) {
    let mut reassembler = Reassembler::default();
    let mut now = Instant::now();
    // Each byte follows from its packet and its place, and none is zero, as a hole would be.
    let byte = |id: u8, at: usize| ((usize::from(id) * 7 + at) % 255 + 1) as u8;
    for Stray { id, units, length, more_fragments, after_ms } in strays {
        now += Duration::from_millis(after_ms.into());
        let offset = usize::from(units % 0x2000) * 8;
        let payload: Vec<_> = (offset..offset + usize::from(length)).map(|at| byte(id, at)).collect();
        let header = Header { offset, more_fragments, ..udp_header(id.into()) };
        if let Some(packet) = reassembler.push(header, &payload, now) {
            let expected: Vec<_> = (0..packet.len() - 20).map(|at| byte(id, at)).collect();
            assert_eq!(packet, ipv4_packet(udp_header(id.into()), &expected));
        }
        assert!(reassembler.memory() <= MEMORY_BOUND);
    }

    // Whatever the strays have left behind, a proper packet gets through.
    let payload = pattern(usize::from(length).clamp(1, 65_515));
    let mtu = usize::from(mtu % 9000).max(256);
    let mut pieces = fragments(256, &payload, mtu);
    let count = pieces.len();
    swaps.into_iter().for_each(|(a, b)| pieces.swap(usize::from(a) % count, usize::from(b) % count));
    for (index, piece) in pieces.iter().enumerate() {
        assert!(piece.len() <= mtu);
        let (header, part) = Header::parse(piece).unwrap();
        let expected = (index + 1 == count).then(|| ipv4_packet(udp_header(256), &payload));
        assert_eq!(reassembler.push(header, part, now), expected);
    }
}
