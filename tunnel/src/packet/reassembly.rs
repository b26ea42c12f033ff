//! Puts IPv4 fragments back together, in bounded memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::MAX_PACKET;
use super::ipv4::{self, Header};

/// Bounds the packets in progress, and so the memory: 64 KiB each at worst. The oldest makes way.
const MAX_PARTIALS: usize = 32;
/// Bounds the work of checking a packet's fragments against each other. It is enough for the largest packet
/// at the smallest MTU.
const MAX_FRAGMENTS: usize = 300;
/// Bounds the wait for a missing fragment. They are sent back to back, so one that is this late is lost.
const MAX_AGE: Duration = Duration::from_secs(2);
/// Bounds that wait in fragments received, too. On a fast link the 16-bit id comes round within `MAX_AGE`,
/// and half of a lost packet would be joined to half of a new one.
const MAX_DISTANCE: u64 = 4096;

/// Reassembles the packets of one source, destination and protocol, which the id alone tells apart.
#[derive(Default)]
pub(crate) struct Reassembler {
    /// Oldest first.
    partials: VecDeque<Partial>,
    fragments_seen: u64,
}

struct Partial {
    id: u16,
    started: Instant,
    started_at_fragment: u64,
    /// Room for a header, then the payload so far.
    packet: Vec<u8>,
    /// The parts of the payload that have come. They never overlap.
    received: Vec<Range<usize>>,
    /// Known once the last fragment has come.
    payload_len: Option<usize>,
}

impl Reassembler {
    /// Takes a fragment, and returns the whole packet if that completes one.
    pub(crate) fn push(&mut self, header: Header, payload: &[u8], now: Instant) -> Option<Vec<u8>> {
        let range = header.offset..header.offset + payload.len();
        let is_last = !header.more_fragments;
        if range.is_empty() || ipv4::HEADER_LEN + range.end > MAX_PACKET {
            return None;
        }
        self.fragments_seen += 1;
        // WireGuard drops duplicates, so a fragment that contradicts the others is of a newer packet.
        self.partials.retain(|partial| {
            now.saturating_duration_since(partial.started) < MAX_AGE
                && self.fragments_seen - partial.started_at_fragment < MAX_DISTANCE
                && (partial.id != header.id || partial.accepts(&range, is_last))
        });

        let known = self.partials.iter().position(|partial| partial.id == header.id);
        let index = known.unwrap_or_else(|| self.start(header.id, now));
        if !self.partials[index].add(range, is_last, payload) {
            return None;
        }
        let mut packet = self.partials.remove(index)?.packet;
        Header { offset: 0, more_fragments: false, ..header }.write(&mut packet);
        Some(packet)
    }

    /// The bytes that are allocated for packets in progress.
    #[cfg_attr(not(test), allow(dead_code, reason = "for the tests and the fuzzer"))]
    pub(crate) fn memory(&self) -> usize {
        let of = |partial: &Partial| {
            partial.packet.capacity() + partial.received.capacity() * size_of::<Range<usize>>()
        };
        self.partials.iter().map(of).sum()
    }

    fn start(&mut self, id: u16, now: Instant) -> usize {
        if self.partials.len() == MAX_PARTIALS {
            self.partials.pop_front();
        }
        self.partials.push_back(Partial {
            id,
            started: now,
            started_at_fragment: self.fragments_seen,
            packet: Vec::new(),
            received: Vec::new(),
            payload_len: None,
        });
        self.partials.len() - 1
    }
}

impl Partial {
    fn accepts(&self, new: &Range<usize>, is_last: bool) -> bool {
        let agrees = |old: &Range<usize>| old.end <= new.start || (!is_last && new.end <= old.start);
        self.received.len() < MAX_FRAGMENTS
            && self.received.iter().all(agrees)
            && self.payload_len.is_none_or(|length| new.end <= length)
    }

    /// Returns whether the packet is now whole.
    fn add(&mut self, range: Range<usize>, is_last: bool, payload: &[u8]) -> bool {
        let place = ipv4::HEADER_LEN + range.start..ipv4::HEADER_LEN + range.end;
        if let Some(growth) = place.end.checked_sub(self.packet.len()) {
            self.packet.reserve_exact(growth);
            self.packet.resize(place.end, 0);
        }
        self.packet[place].copy_from_slice(payload);
        if is_last {
            self.payload_len = Some(range.end);
        }
        self.received.push(range);
        self.payload_len == Some(self.received.iter().map(Range::len).sum())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, fragments, ipv4_packet, seeded, udp_header};

    fn push(reassembler: &mut Reassembler, fragment: &[u8], now: Instant) -> Option<Vec<u8>> {
        let (header, payload) = Header::parse(fragment).unwrap();
        reassembler.push(header, payload, now)
    }

    #[test]
    fn the_largest_packet_survives_the_smallest_mtu() {
        let mut reassembler = Reassembler::default();
        let now = Instant::now();
        let payload = vec![7; 65_515];
        let whole = fragments(1, &payload, 256).iter().find_map(|piece| push(&mut reassembler, piece, now));
        assert_eq!(whole, Some(ipv4_packet(udp_header(1), &payload)));
    }

    #[test]
    fn a_late_fragment_completes_nothing() {
        let mut reassembler = Reassembler::default();
        let now = Instant::now();
        let pieces = fragments(1, &[7; 1500], 1370);
        assert_eq!(push(&mut reassembler, &pieces[0], now), None);
        assert_eq!(push(&mut reassembler, &pieces[1], now + MAX_AGE), None);
    }

    #[test]
    fn half_of_a_lost_packet_is_not_joined_to_the_next_with_its_id() {
        let mut reassembler = Reassembler::default();
        let now = Instant::now();
        push(&mut reassembler, &fragments(0, &[1; 300], 256)[1], now);
        for id in (1..=u16::MAX).chain([0]) {
            let whole =
                fragments(id, &[2; 300], 256).iter().find_map(|piece| push(&mut reassembler, piece, now));
            assert_eq!(whole.unwrap()[ipv4::HEADER_LEN..], [2; 300]);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn packets_come_back_from_fragments_in_any_order(
            (payloads, pieces) in prop::collection::vec(bytes(600..3000), 1..6).prop_flat_map(|payloads| {
                let pieces = (0..).zip(&payloads).flat_map(|(id, payload)| fragments(id, payload, 500));
                (Just(payloads.clone()), Just(pieces.collect::<Vec<_>>()).prop_shuffle())
            }),
        ) {
            let mut reassembler = Reassembler::default();
            let now = Instant::now();
            let mut whole: Vec<_> =
                pieces.iter().filter_map(|piece| push(&mut reassembler, piece, now)).collect();
            whole.sort_by_key(|packet| Header::parse(packet).unwrap().0.id);
            let sent: Vec<_> =
                (0..).zip(&payloads).map(|(id, payload)| ipv4_packet(udp_header(id), payload)).collect();
            prop_assert_eq!(whole, sent);
            prop_assert!(reassembler.partials.is_empty());
        }

        #[test]
        fn any_fragments_stay_within_bounds_and_leave_no_holes(
            pieces in prop::collection::vec(
                (
                    prop_oneof![0..2u16, 0..99u16],
                    prop_oneof![0..4usize, 8185..8192usize],
                    0..25usize,
                    any::<bool>(),
                ),
                0..300,
            ),
        ) {
            let mut reassembler = Reassembler::default();
            let now = Instant::now();
            for (id, units, length, more_fragments) in pieces {
                let header = Header { offset: units * 8, more_fragments, ..udp_header(id) };
                if let Some(packet) = reassembler.push(header, &vec![0xff; length], now) {
                    prop_assert!(Header::parse(&packet).unwrap().1.iter().all(|&byte| byte == 0xff));
                }
                prop_assert!(reassembler.partials.len() <= MAX_PARTIALS);
                prop_assert!(reassembler.memory() <= reassembler.partials.len() * (MAX_PACKET + 8192));
            }
        }
    }
}
