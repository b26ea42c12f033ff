//! Packets for tests. TCP frames and their checksums are built here the slow and obvious way, with none of
//! the code that they are used to test.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::packet::fragment::fragment;
use crate::packet::ipv4;
use crate::packet::segment::segment;
use crate::packet::tcp::{ACK, CWR, FIN, PSH};
use crate::packet::virtio::{Offload, PartialChecksum, Segmentation};

/// The same cases on every run. `PROPTEST_CASES` asks for more.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(4789), failure_persistence: None, ..ProptestConfig::default() }
}

/// Made from a seed, since a strategy for each byte is slow and shrinks to nothing useful.
pub(crate) fn bytes(length: Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    use rand::{RngCore, SeedableRng};
    (length, any::<u64>()).prop_map(|(length, seed)| {
        let mut bytes = vec![0; length];
        rand::rngs::SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
        bytes
    })
}

pub(crate) fn reference_sum(bytes: &[u8]) -> u16 {
    bytes.chunks(2).fold(0, |sum: u16, pair| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
        sum + u16::from(carry)
    })
}

/// Changes to a valid packet. They reach far deeper into a parser than random bytes do.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    overwrites: Vec<(usize, u8)>,
    length: Option<usize>,
}

pub(crate) fn damage() -> impl Strategy<Value = Damage> {
    let overwrite = (0..100usize, prop_oneof![any::<u8>(), 0..16u8]);
    (prop::collection::vec(overwrite, 0..4), prop::option::weighted(0.3, 0..150usize))
        .prop_map(|(overwrites, length)| Damage { overwrites, length })
}

impl Damage {
    pub(crate) fn apply(&self, mut packet: Vec<u8>) -> Vec<u8> {
        for &(at, value) in &self.overwrites {
            if let Some(byte) = packet.get_mut(at) {
                *byte = value;
            }
        }
        packet.truncate(self.length.unwrap_or(usize::MAX));
        packet
    }
}

/// Any virtio-net header, with values small enough to matter.
pub(crate) fn offload() -> impl Strategy<Value = Offload> {
    let checksum = (0..200u16, 0..200u16).prop_map(|(start, offset)| PartialChecksum { start, offset });
    let segmentation = (any::<bool>(), any::<u16>(), prop_oneof![0..3u16, 0..400u16])
        .prop_map(|(ipv6, headers_len, size)| Segmentation { ipv6, headers_len, size });
    (prop::option::of(checksum), prop::option::of(segmentation))
        .prop_map(|(checksum, segmentation)| Offload { checksum, segmentation })
}

pub(crate) fn tso(size: u16) -> Offload {
    Offload { checksum: None, segmentation: Some(Segmentation { ipv6: false, headers_len: 0, size }) }
}

/// One direction of a TCP connection.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flow {
    pub(crate) ipv6: bool,
    pub(crate) vlan_tags: usize,
    pub(crate) ip_options: bool,
    pub(crate) options: Vec<u8>,
    pub(crate) port: u16,
    pub(crate) id: u16,
    pub(crate) sequence: u32,
}

pub(crate) fn flow() -> impl Strategy<Value = Flow> {
    // Near the top, so that both numbers often wrap.
    let numbers = (u16::MAX - 50.., u32::MAX - 5000..);
    (any::<(bool, bool, bool, u16)>(), 0..3usize, numbers).prop_map(
        |((ipv6, ip_options, timestamps, port), vlan_tags, (id, sequence))| {
            let options = if timestamps { vec![1, 1, 8, 10, 0, 0, 0, 1, 0, 0, 0, 2] } else { vec![] };
            Flow { ipv6, vlan_tags, ip_options, options, port, id, sequence }
        },
    )
}

impl Flow {
    /// A frame whose payload starts `offset` bytes into the stream.
    pub(crate) fn frame(&self, offset: usize, flags: u8, payload: &[u8]) -> Vec<u8> {
        let addresses: Vec<u8> = (1..=if self.ipv6 { 32 } else { 8 }).collect();
        let sequence = self.sequence.wrapping_add(offset as u32).to_be_bytes();
        let data_offset = (5 + self.options.len() as u8 / 4) << 4;
        let fixed = [0, 0, 0, 9, data_offset, flags, 0xff, 0xff, 0, 0, 0, 0];
        let mut tcp =
            [&self.port.to_be_bytes()[..], &[0, 80], &sequence, &fixed, &self.options, payload].concat();
        let sum = reference_sum(&[&addresses[..], &[0, 6], &(tcp.len() as u16).to_be_bytes(), &tcp].concat());
        tcp[16..18].copy_from_slice(&(!sum).to_be_bytes());

        let (ethertype, ip) = if self.ipv6 {
            let (next, options) =
                if self.ip_options { (60, &[6, 0, 1, 4, 0, 0, 0, 0][..]) } else { (6, &[][..]) };
            let length = ((options.len() + tcp.len()) as u16).to_be_bytes();
            ([0x86, 0xdd], [&[0x60, 0, 0, 0][..], &length, &[next, 64], &addresses, options].concat())
        } else {
            let (first, options) = if self.ip_options { (0x46, &[1; 4][..]) } else { (0x45, &[][..]) };
            let length = ((20 + options.len() + tcp.len()) as u16).to_be_bytes();
            let id = self.id.to_be_bytes();
            let mut ip = [&[first, 0][..], &length, &id, &[0, 0, 64, 6, 0, 0], &addresses, options].concat();
            let sum = reference_sum(&ip);
            ip[10..12].copy_from_slice(&(!sum).to_be_bytes());
            ([0x08, 0x00], ip)
        };
        [&[2; 12][..], &[0x81, 0, 0, 42].repeat(self.vlan_tags), &ethertype, &ip, &tcp].concat()
    }

    /// `payload` in segments of `size` bytes, with `flags` on the segments where they belong.
    pub(crate) fn burst(&self, payload: &[u8], size: usize, flags: u8) -> Vec<Vec<u8>> {
        let last = payload.len().div_ceil(size) - 1;
        let frame = |(index, piece)| {
            let allowed = if index == 0 { CWR } else { 0 } | if index == last { FIN | PSH } else { 0 };
            let flow = Self { id: self.id.wrapping_add(index as u16), ..self.clone() };
            flow.frame(index * size, ACK | flags & allowed, piece)
        };
        payload.chunks(size).enumerate().map(frame).collect()
    }
}

pub(crate) fn cut(frame: &[u8], offload: Offload, limit: usize) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    segment(
        crate::packet::tcp::Framing::Ethernet,
        &mut [&[0; 3], frame].concat(),
        3,
        offload,
        limit,
        |piece| {
            pieces.push(piece[3..].to_vec());
            // As fragmenting does.
            piece.fill(0xee);
        },
    );
    pieces
}

pub(crate) fn udp_header(id: u16) -> ipv4::Header {
    ipv4::Header::new([10, 88, 0, 2].into(), [10, 88, 0, 1].into(), ipv4::UDP, id)
}

pub(crate) fn ipv4_packet(header: ipv4::Header, payload: &[u8]) -> Vec<u8> {
    let mut packet = [&[0; ipv4::HEADER_LEN], payload].concat();
    header.write(&mut packet);
    packet
}

pub(crate) fn fragments(id: u16, payload: &[u8], mtu: usize) -> Vec<Vec<u8>> {
    let mut packet = [&[0; ipv4::HEADER_LEN], payload].concat();
    let mut pieces = Vec::new();
    fragment(udp_header(id), &mut packet, mtu, |piece| pieces.push(piece.to_vec()));
    pieces
}
