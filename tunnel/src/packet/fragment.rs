//! Cuts an IPv4 packet into fragments.
//!
//! This is how a large frame that is not TCP crosses. The fragments are made inside the tunnel, so the
//! network sees only whole datagrams, and the guest only whole frames.

use super::ipv4::{self, Header};

/// Gives `packet` its header and calls `emit` with it, or with its fragments if it is longer than `mtu`.
///
/// `packet` is [`ipv4::HEADER_LEN`] spare bytes and then the payload. It is used up: each fragment's header
/// is written over the end of the fragment before, so that no payload has to be copied. It may be a fragment
/// itself.
pub(crate) fn fragment(header: Header, packet: &mut [u8], mtu: usize, mut emit: impl FnMut(&[u8])) {
    let step = (mtu - ipv4::HEADER_LEN) / ipv4::FRAGMENT_UNIT * ipv4::FRAGMENT_UNIT;
    for offset in (0..packet.len()).step_by(step) {
        let rest = &mut packet[offset..];
        let is_last = rest.len() <= mtu;
        let piece = if is_last { rest } else { &mut rest[..ipv4::HEADER_LEN + step] };
        let more_fragments = header.more_fragments || !is_last;
        Header { offset: header.offset + offset, more_fragments, ..header }.write(piece);
        emit(piece);
        if is_last {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use proptest::prelude::*;

    use super::*;
    use crate::packet::reassembly::Reassembler;
    use crate::packet::samples::{bytes, fragments, ipv4_packet, seeded, udp_header};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fragments_fit_and_tile_the_payload(payload in bytes(0..5000), mtu in 256..1500usize) {
            let pieces = fragments(1, &payload, mtu);
            prop_assert_eq!(pieces.len() == 1, ipv4::HEADER_LEN + payload.len() <= mtu);
            let mut joined = Vec::new();
            for (index, piece) in pieces.iter().enumerate() {
                let (header, part) = Header::parse(piece).unwrap();
                prop_assert!(piece.len() <= mtu);
                prop_assert_eq!(
                    (header.offset, header.more_fragments),
                    (joined.len(), index + 1 < pieces.len())
                );
                joined.extend_from_slice(part);
            }
            prop_assert_eq!(joined, payload);
        }

        #[test]
        fn fragments_of_fragments_make_the_same_packet(
            payload in bytes(1500..5000),
            mtus in [256..1500usize, 256..1500usize],
        ) {
            let mut reassembler = Reassembler::default();
            let now = Instant::now();
            let mut whole = Vec::new();
            for mut piece in fragments(1, &payload, mtus[0]) {
                fragment(Header::parse(&piece).unwrap().0, &mut piece, mtus[1], |piece| {
                    let (header, part) = Header::parse(piece).unwrap();
                    whole.extend(reassembler.push(header, part, now));
                });
            }
            prop_assert_eq!(whole, [ipv4_packet(udp_header(1), &payload)]);
        }
    }
}
