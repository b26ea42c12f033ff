//! Cuts an IPv4 packet of our own into fragments.
//!
//! This is how a large frame that is not TCP crosses. The fragments are made inside the tunnel, so the
//! network sees only whole datagrams, and the guest only whole frames.

use super::ipv4::{self, Header};

/// Gives `packet` its header and calls `emit` with it, or with its fragments if it is longer than `mtu`.
///
/// `packet` is [`ipv4::HEADER_LEN`] spare bytes and then the payload. It is used up: each fragment's header
/// is written over the end of the fragment before, so that no payload has to be copied.
pub(crate) fn fragment(header: Header, packet: &mut [u8], mtu: usize, mut emit: impl FnMut(&[u8])) {
    let step = (mtu - ipv4::HEADER_LEN) / ipv4::FRAGMENT_UNIT * ipv4::FRAGMENT_UNIT;
    for offset in (0..packet.len()).step_by(step) {
        let rest = &mut packet[offset..];
        let more_fragments = rest.len() > mtu;
        let piece = if more_fragments { &mut rest[..ipv4::HEADER_LEN + step] } else { rest };
        Header { offset, more_fragments, ..header }.write(piece);
        emit(piece);
        if !more_fragments {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, fragments, seeded};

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
    }
}
