//! The ping that tests whether a packet of some size reaches the peer.
//!
//! It is a plain ICMP echo (RFC 792), so the peer's kernel answers it, whatever WireGuard the peer runs.

use super::checksum::Sum;
use super::ipv4::{self, Header};
use super::{get_u16, put_u16};

const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;

// Where the fields are.
const CHECKSUM: usize = 2;
const IDENTIFIER: usize = 4;
const DATA: usize = 8;

/// Starts the data, to tell our pings from those of the host.
const MARK: &[u8] = b"playpen MTU probe";

/// A packet of `size` bytes, which must be at least the smallest MTU. Its answer will carry `search`.
pub(crate) fn request(header: Header, search: u16, size: usize) -> Vec<u8> {
    let mut packet = vec![0; size];
    let message = &mut packet[ipv4::HEADER_LEN..];
    message[0] = ECHO_REQUEST;
    put_u16(message, IDENTIFIER, search);
    message[DATA..][..MARK.len()].copy_from_slice(MARK);
    put_u16(message, CHECKSUM, Sum::of(message).checksum());
    header.write(&mut packet);
    packet
}

/// Which search a packet answers, if it is an answer or the first fragment of one.
pub(crate) fn parse_answer(header: Header, message: &[u8]) -> Option<u16> {
    let is_answer = header.protocol == ipv4::ICMP
        && header.offset == 0
        && message.first() == Some(&ECHO_REPLY)
        && message.get(DATA..)?.starts_with(MARK);
    get_u16(message, IDENTIFIER).filter(|_| is_answer)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{damage, reference_sum, seeded, udp_header};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_the_echo_of_a_request_is_an_answer(search: u16, size in 256..9001usize, damage in damage()) {
            let header = Header { protocol: ipv4::ICMP, ..udp_header(1) };
            let packet = request(header, search, size);
            let mut message = Header::parse(&packet).unwrap().1.to_vec();
            prop_assert_eq!((packet.len(), reference_sum(&message)), (size, 0xffff));
            prop_assert_eq!(parse_answer(header, &message), None);

            message[0] = ECHO_REPLY;
            prop_assert_eq!(parse_answer(header, &message), Some(search));
            prop_assert_eq!(parse_answer(udp_header(1), &message), None);
            prop_assert_eq!(parse_answer(Header { offset: 8, ..header }, &message), None);
            parse_answer(header, &damage.apply(message));
        }
    }
}
