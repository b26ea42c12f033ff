//! The IPv4 header (RFC 791).

use std::net::Ipv4Addr;

use super::checksum::Sum;
use super::{array, get_u16, put_u16};

/// The length of a header without options.
pub(crate) const HEADER_LEN: usize = 20;
pub(crate) const ICMP: u8 = 1;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;

// Where the fields are.
pub(super) const LENGTH: usize = 2;
pub(super) const ID: usize = 4;
const FRAGMENT: usize = 6;
const PROTOCOL: usize = 9;
pub(super) const CHECKSUM: usize = 10;
pub(super) const SOURCE: usize = 12;
const DESTINATION: usize = 16;

const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;
const OFFSET_MASK: u16 = 0x1fff;
/// Fragment offsets count in this many bytes.
pub(super) const FRAGMENT_UNIT: usize = 8;
const TTL: u8 = 64;

/// The fields of a header that the tunnel acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) source: Ipv4Addr,
    pub(crate) destination: Ipv4Addr,
    pub(crate) protocol: u8,
    pub(crate) id: u16,
    pub(crate) dont_fragment: bool,
    pub(crate) more_fragments: bool,
    /// Where the payload belongs in that of the whole packet, in bytes.
    pub(crate) offset: usize,
}

impl Header {
    /// The header of a whole packet that may be fragmented.
    pub(crate) fn new(source: Ipv4Addr, destination: Ipv4Addr, protocol: u8, id: u16) -> Self {
        Self { source, destination, protocol, id, dont_fragment: false, more_fragments: false, offset: 0 }
    }

    /// Splits a packet into its header and its payload, less any padding. The checksum is not looked at.
    #[inline]
    pub(crate) fn parse(packet: &[u8]) -> Option<(Self, &[u8])> {
        let header_len = header_len(packet)?;
        let payload = packet.get(header_len..usize::from(get_u16(packet, LENGTH)?))?;
        let fragment = get_u16(packet, FRAGMENT)?;
        let header = Self {
            source: array(packet, SOURCE)?.into(),
            destination: array(packet, DESTINATION)?.into(),
            protocol: *packet.get(PROTOCOL)?,
            id: get_u16(packet, ID)?,
            dont_fragment: fragment & DONT_FRAGMENT != 0,
            more_fragments: fragment & MORE_FRAGMENTS != 0,
            offset: usize::from(fragment & OFFSET_MASK) * FRAGMENT_UNIT,
        };
        Some((header, payload))
    }

    pub(crate) fn is_fragment(&self) -> bool {
        self.more_fragments || self.offset != 0
    }

    /// Writes this header over the first [`HEADER_LEN`] bytes of `packet`, whose payload is the rest.
    pub(crate) fn write(&self, packet: &mut [u8]) {
        let length = packet.len() as u16;
        let flags = if self.dont_fragment { DONT_FRAGMENT } else { 0 }
            | if self.more_fragments { MORE_FRAGMENTS } else { 0 };
        let fragment = flags | (self.offset / FRAGMENT_UNIT) as u16;
        let source = self.source.octets();
        let destination = self.destination.octets();
        // From the values, since reading back what was just written in small pieces stalls the processor.
        let words = [0x4500, length, self.id, fragment, u16::from_be_bytes([TTL, self.protocol])];
        let sum = words.into_iter().fold(Sum::of(&source).and(&destination), Sum::and_u16);
        let header = &mut packet[..HEADER_LEN];
        for (index, word) in words.into_iter().enumerate() {
            put_u16(header, index * 2, word);
        }
        put_u16(header, CHECKSUM, sum.checksum());
        header[SOURCE..DESTINATION].copy_from_slice(&source);
        header[DESTINATION..].copy_from_slice(&destination);
    }
}

/// The length of the header with its options, if this is IPv4.
pub(crate) fn header_len(packet: &[u8]) -> Option<usize> {
    let first = *packet.first()?;
    let length = usize::from(first & 0x0f) * 4;
    (first >> 4 == 4 && length >= HEADER_LEN).then_some(length)
}

pub(super) fn update_checksum(header: &mut [u8]) {
    put_u16(header, CHECKSUM, 0);
    put_u16(header, CHECKSUM, Sum::of(header).checksum());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, ipv4_packet, reference_sum, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_written_header_parses_back_whatever_padding_follows(
            (source, destination, protocol, id) in any::<(u32, u32, u8, u16)>(),
            (dont_fragment, more_fragments) in any::<(bool, bool)>(),
            units in 0..0x2000usize,
            payload in bytes(0..100),
            padding in bytes(0..20),
        ) {
            let whole = Header::new(source.into(), destination.into(), protocol, id);
            let header = Header { dont_fragment, more_fragments, offset: units * 8, ..whole };
            let packet = [ipv4_packet(header, &payload), padding].concat();
            prop_assert_eq!(reference_sum(&packet[..HEADER_LEN]), 0xffff);
            prop_assert_eq!(Header::parse(&packet), Some((header, &payload[..])));
        }

        #[test]
        fn any_bytes_can_be_parsed(first in 0x40..0x50u8, length in 0..90u8, rest in bytes(0..80)) {
            Header::parse(&rest);
            Header::parse(&[&[first, 0, 0, length][..], &rest].concat());
        }
    }
}
