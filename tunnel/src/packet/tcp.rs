//! TCP in an Ethernet frame or in a bare packet: where its headers lie, and how to make them right after a change of length.

use std::ops::Range;

use super::checksum::Sum;
use super::{array, get_u16, ipv4, put_u16};

// Where the fields are in a TCP header.
pub(super) const SEQUENCE: usize = 4;
const DATA_OFFSET: usize = 12;
pub(super) const FLAGS: usize = 13;
pub(super) const CHECKSUM: usize = 16;
const HEADER_LEN: usize = 20;

pub(crate) const FIN: u8 = 0x01;
pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(crate) const PSH: u8 = 0x08;
pub(crate) const ACK: u8 = 0x10;
pub(super) const URG: u8 = 0x20;
pub(crate) const CWR: u8 = 0x80;

const OPTION_END: u8 = 0;
const OPTION_PADDING: u8 = 1;
const OPTION_MD5: u8 = 19;
const OPTION_AUTHENTICATION: u8 = 29;

const ETHERTYPE: usize = 12;
const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;
/// 802.1Q and 802.1ad.
const ETHERTYPES_VLAN: [u16; 2] = [0x8100, 0x88a8];
const VLAN_TAG_LEN: usize = 4;

pub(super) const IPV6_LENGTH: usize = 4;
const IPV6_NEXT_HEADER: usize = 6;
const IPV6_SOURCE: usize = 8;
pub(super) const IPV6_HEADER_LEN: usize = 40;
/// Hop-by-hop and destination options: the extension headers that can be copied to each segment as they are.
const IPV6_OPTIONS: [u8; 2] = [0, 60];

/// Bounds the headers, all together, that get copied to each segment. Real ones stay under 200 bytes.
pub(super) const MAX_HEADERS_LEN: usize = 512;

/// What a frame starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Ethernet,
    /// The IPv4 header, as on the IP link.
    Bare,
}

/// The layout of a frame that holds one unfragmented TCP segment. Offsets count from the start of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TcpFrame {
    pub(crate) ipv6: bool,
    pub(crate) ip: usize,
    pub(crate) tcp: usize,
    pub(crate) payload: usize,
    /// The end of the IP packet. Padding may follow.
    pub(crate) end: usize,
    pub(crate) sequence: u32,
    pub(crate) flags: u8,
    /// Zero for IPv6, which has none.
    pub(crate) id: u16,
    /// Whether routers may fragment the packet, which is when its `id` matters.
    pub(crate) may_fragment: bool,
}

impl TcpFrame {
    pub(crate) fn parse(framing: Framing, frame: &[u8]) -> Option<Self> {
        let (ethertype, ip) = match framing {
            Framing::Ethernet => behind_ethernet(frame)?,
            Framing::Bare => (ETHERTYPE_IPV4, 0),
        };
        let packet = frame.get(ip..)?;
        let (ipv6, segment, id, may_fragment) = match ethertype {
            ETHERTYPE_IPV4 => {
                let (header, payload) = ipv4::Header::parse(packet)?;
                if header.protocol != ipv4::TCP || header.is_fragment() {
                    return None;
                }
                let start = ipv4::header_len(packet)?;
                (false, start..start + payload.len(), header.id, !header.dont_fragment)
            }
            ETHERTYPE_IPV6 => (true, ipv6_segment(packet)?, 0, false),
            _ => return None,
        };
        let tcp = ip + segment.start;
        let end = ip + segment.end;
        let header: [u8; HEADER_LEN] = array(packet.get(segment)?, 0)?;
        let payload = tcp + usize::from(header[DATA_OFFSET] >> 4) * 4;
        let sequence = u32::from_be_bytes(array(&header, SEQUENCE)?);
        (tcp + HEADER_LEN..=end.min(MAX_HEADERS_LEN)).contains(&payload).then_some(Self {
            ipv6,
            ip,
            tcp,
            payload,
            end,
            sequence,
            flags: header[FLAGS],
            id,
            may_fragment,
        })
    }

    pub(super) fn payload_len(&self) -> usize {
        self.end - self.payload
    }

    /// Whether the checksums are right. If not, the frame must be left alone: new ones would hide the damage.
    pub(crate) fn is_intact(&self, frame: &[u8]) -> bool {
        let frame = &frame[..self.end];
        (self.ipv6 || Sum::of(&frame[self.ip..self.tcp]).is_valid())
            && self.pseudo_header(frame).and(&frame[self.tcp..]).is_valid()
    }

    /// Whether an option signs the segment, so that any other cut of the same bytes would be rejected.
    pub(crate) fn is_signed(&self, frame: &[u8]) -> bool {
        let mut options = &frame[self.tcp + HEADER_LEN..self.payload];
        loop {
            options = match *options {
                [OPTION_MD5 | OPTION_AUTHENTICATION, ..] => return true,
                [OPTION_PADDING, ..] => &options[1..],
                [kind, length @ 2..=u8::MAX, ..] if kind != OPTION_END => {
                    options.get(length.into()..).unwrap_or_default()
                }
                _ => return false,
            };
        }
    }

    /// Makes the IP header right for `frame`, which has these headers and a payload of any length.
    pub(super) fn update_ip_header(&self, frame: &mut [u8]) {
        let length = frame.len() - self.ip;
        let header = &mut frame[self.ip..self.tcp];
        if self.ipv6 {
            put_u16(header, IPV6_LENGTH, (length - IPV6_HEADER_LEN) as u16);
        } else {
            put_u16(header, ipv4::LENGTH, length as u16);
            ipv4::update_checksum(header);
        }
    }

    /// The part of the TCP checksum that comes from the IP layer, for a segment that ends where `frame` does.
    pub(super) fn pseudo_header(&self, frame: &[u8]) -> Sum {
        let addresses = if self.ipv6 { IPV6_SOURCE..IPV6_HEADER_LEN } else { ipv4::SOURCE..ipv4::HEADER_LEN };
        Sum::of(&frame[self.ip..][addresses])
            .and_u16(ipv4::TCP.into())
            .and_u16((frame.len() - self.tcp) as u16)
    }

    /// The fields that differ from one segment of a burst to the next, in order.
    pub(super) fn varying_fields(&self) -> [Range<usize>; 5] {
        let Self { ip, tcp, .. } = *self;
        let field = |start: usize, length: usize| start..start + length;
        let [length_and_id, ip_checksum] = if self.ipv6 {
            [field(ip + IPV6_LENGTH, 2), field(tcp, 0)]
        } else {
            [field(ip + ipv4::LENGTH, 4), field(ip + ipv4::CHECKSUM, 2)]
        };
        [
            length_and_id,
            ip_checksum,
            field(tcp + SEQUENCE, 4),
            field(tcp + FLAGS, 1),
            field(tcp + CHECKSUM, 2),
        ]
    }
}

/// The type of what follows the Ethernet header and its tags, and where that starts.
fn behind_ethernet(frame: &[u8]) -> Option<(u16, usize)> {
    let mut at = ETHERTYPE;
    while ETHERTYPES_VLAN.contains(&get_u16(frame, at)?) {
        at += VLAN_TAG_LEN;
    }
    Some((get_u16(frame, at)?, at + 2))
}

/// Where the TCP segment of an IPv6 packet claims to be.
fn ipv6_segment(packet: &[u8]) -> Option<Range<usize>> {
    let mut next = *packet.get(IPV6_NEXT_HEADER)?;
    let mut start = IPV6_HEADER_LEN;
    while IPV6_OPTIONS.contains(&next) {
        let [following, extra_units] = array(packet, start)?;
        next = following;
        start = start + 8 + usize::from(extra_units) * 8;
    }
    let end = IPV6_HEADER_LEN + usize::from(get_u16(packet, IPV6_LENGTH)?);
    (packet[0] >> 4 == 6 && next == ipv4::TCP).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{Flow, bytes, damage, flow, seeded};

    #[test]
    fn a_signature_is_found_among_other_options() {
        for (options, signed) in [
            (vec![], false),
            (vec![1, 1, 8, 10, 19, 19, 19, 19, 29, 29, 29, 29], false),
            (vec![8, 0, 19, 2], false),
            (vec![1, 3, 3, 7, 29, 4, 0, 0], true),
        ] {
            let frame = Flow { options, ..Flow::default() }.frame(0, ACK, b"data");
            assert_eq!(
                TcpFrame::parse(Framing::Ethernet, &frame).unwrap().is_signed(&frame),
                signed,
                "{frame:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_payload_is_found_behind_tags_and_options(
            flow in flow(),
            payload in bytes(1..200),
            padding in bytes(0..9),
        ) {
            let mut frame = [flow.frame(0, ACK, &payload), padding].concat();
            let layout = TcpFrame::parse(Framing::Ethernet, &frame).unwrap();
            prop_assert_eq!(&frame[layout.payload..layout.end], payload);
            prop_assert_eq!((layout.sequence, layout.flags), (flow.sequence, ACK));
            prop_assert!(layout.is_intact(&frame));
            frame[layout.payload] ^= 1;
            prop_assert!(!layout.is_intact(&frame));
        }

        #[test]
        fn whatever_parses_can_be_examined(flow in flow(), payload in bytes(0..40), damage in damage()) {
            let frame = damage.apply(flow.frame(0, ACK, &payload));
            if let Some(layout) = TcpFrame::parse(Framing::Ethernet, &frame) {
                prop_assert!(
                    layout.ip < layout.tcp && layout.payload <= layout.end && layout.end <= frame.len()
                );
                layout.is_intact(&frame);
                layout.is_signed(&frame);
            }
        }
    }
}
