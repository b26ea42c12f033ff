//! Every parser, given the same bytes, agrees with a plain reading of its format.

use libfuzzer_sys::arbitrary::{self, Arbitrary};

use crate::packet::checksum::Sum;
use crate::packet::tcp::{Framing, TcpFrame};
use crate::packet::virtio::Offload;
use crate::packet::vxlan::Vxlan;
use crate::packet::{ipv4, probe};
use crate::reference::{Parts, word};
use crate::samples::{ipv4_packet, reference_sum};

#[derive(Arbitrary, Debug)]
pub struct Input<'a>(&'a [u8]);

pub fn check(Input(bytes): Input) {
    assert_eq!(Sum::of(bytes).partial(), reference_sum(bytes));
    check_ipv4(bytes);
    check_tcp(bytes);
    check_vxlan(bytes);
    check_virtio(bytes);
}

fn check_ipv4(bytes: &[u8]) {
    let expected = match (bytes.first(), word(bytes, 2)) {
        (Some(first @ 0x45..=0x4f), Some(length)) => bytes.get(usize::from(first - 0x40) * 4..length),
        _ => None,
    };
    let parsed = ipv4::Header::parse(bytes);
    assert_eq!(parsed.map(|(_, payload)| payload), expected);
    let Some((header, payload)) = parsed else { return };

    let written = ipv4_packet(header, payload);
    assert_eq!(reference_sum(&written[..20]), 0xffff);
    let fields =
        |packet: &[u8]| [&packet[4..6], &[packet[6] & 0x7f, packet[7], packet[9]], &packet[12..20]].concat();
    assert_eq!(fields(&written), fields(bytes));

    let is_answer = (bytes[9], word(bytes, 6).unwrap() & 0x1fff, payload.first()) == (1, 0, Some(&0))
        && payload.get(8..25) == Some(b"playpen MTU probe");
    assert_eq!(probe::parse_answer(header, payload).map(usize::from), word(payload, 4).filter(|_| is_answer));
}

fn check_tcp(bytes: &[u8]) {
    let layout = TcpFrame::parse(Framing::Ethernet, bytes);
    let parts = Parts::of(bytes);
    let as_parts = |TcpFrame { ipv6, ip, tcp, payload, end, .. }| Parts { ipv6, ip, tcp, payload, end };
    assert_eq!(layout.map(as_parts), parts);
    if let (Some(layout), Some(parts)) = (layout, parts) {
        assert_eq!(layout.is_intact(bytes), parts.is_intact(bytes));
        let options = &bytes[parts.tcp + 20..parts.payload];
        assert!(!layout.is_signed(bytes) || options.contains(&19) || options.contains(&29));
    }
}

fn check_vxlan(bytes: &[u8]) {
    let vxlan = Vxlan { port: 4789, vni: 0x010203 };
    assert_eq!(vxlan.claims(bytes), word(bytes, 2) == Some(4789));
    let is_ours = bytes.get(12..15) == Some(&[1, 2, 3]) && bytes[8] & 8 != 0;
    let expected =
        word(bytes, 4).filter(|&length| is_ours && length >= 30).and_then(|length| bytes.get(16..length));
    assert_eq!(vxlan.parse(bytes).filter(|(cable, _)| *cable == 0).map(|(_, frame)| frame), expected);
}

fn check_virtio(bytes: &[u8]) {
    let Some(header) = bytes.first_chunk() else { return };
    let parsed = Offload::parse(header);
    let mut meant = *header;
    meant[0] = header[0] & 1;
    meant[1] = header[1] & 0x7f;
    if meant[0] == 0 {
        meant[6..].fill(0);
    }
    if meant[1] == 0 {
        meant[2..6].fill(0);
    }
    assert_eq!(parsed.map(Offload::to_bytes), [0, 1, 4].contains(&meant[1]).then_some(meant));
}
