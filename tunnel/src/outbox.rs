//! Datagrams that wait to be sent, laid out so that many can leave in one system call.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

/// Bounds the bytes that wait. The largest frame, cut to the smallest MTU, takes under half of it.
const CAPACITY: usize = 512 * 1024;
/// The most datagrams that every kernel with UDP segmentation takes at once.
const MAX_BATCH_DATAGRAMS: usize = 64;
/// A batch travels as one UDP datagram until the kernel cuts it, and IPv4 lets one hold no more.
const MAX_BATCH_BYTES: usize = 65_507;

/// The two ends of a datagram's way, as seen from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub(crate) remote: SocketAddr,
    /// The address that the peer knows us by. A host with several must answer from that one, or NAT on the
    /// way back will not recognise the answer. `None` leaves the choice to the kernel.
    pub(crate) local: Option<IpAddr>,
    /// Whether the datagram tests the path's MTU, and so must travel alone and never in fragments.
    pub(crate) is_probe: bool,
}

impl Path {
    pub(crate) fn to(remote: SocketAddr) -> Self {
        Self { remote, local: None, is_probe: false }
    }
}

/// Datagrams back to back, each `size` bytes long but for the last, which may be shorter.
pub(crate) struct Batch<'a> {
    pub(crate) path: Path,
    pub(crate) size: usize,
    pub(crate) bytes: &'a [u8],
}

struct Span {
    path: Path,
    size: usize,
    start: usize,
    end: usize,
}

impl Span {
    fn can_take(&self, path: Path, length: usize) -> bool {
        let held = self.end - self.start;
        self.path == path
            && !path.is_probe
            && length <= self.size
            && held.is_multiple_of(self.size)
            && held < self.size * MAX_BATCH_DATAGRAMS
            && held + length <= MAX_BATCH_BYTES
    }
}

/// A bounded queue of datagrams. When it is full it drops new ones, as a congested link would.
pub(crate) struct Outbox {
    buffer: Box<[u8]>,
    spans: VecDeque<Span>,
}

impl Outbox {
    pub(crate) fn new() -> Self {
        Self { buffer: vec![0; CAPACITY].into(), spans: VecDeque::new() }
    }

    /// The bytes in use. They are freed all together, when the last datagram has left.
    pub(crate) fn used(&self) -> usize {
        self.spans.back().map_or(0, |span| span.end)
    }

    /// Lets `write` make a datagram in place, in `room` bytes. It returns the length, or zero for none.
    /// Returns whether one was added.
    pub(crate) fn push_with(
        &mut self,
        path: Path,
        room: usize,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> bool {
        let start = self.used();
        let size = self.buffer.get_mut(start..start + room).map_or(0, write);
        match self.spans.back_mut() {
            _ if size == 0 => return false,
            Some(span) if span.can_take(path, size) => span.end += size,
            _ => self.spans.push_back(Span { path, size, start, end: start + size }),
        }
        true
    }

    pub(crate) fn push(&mut self, path: Path, datagram: &[u8]) {
        self.push_with(path, datagram.len(), |room| {
            room.copy_from_slice(datagram);
            datagram.len()
        });
    }

    pub(crate) fn batches(&self) -> usize {
        self.spans.len()
    }

    pub(crate) fn front(&self) -> Option<Batch<'_>> {
        let span = self.spans.front()?;
        Some(Batch { path: span.path, size: span.size, bytes: &self.buffer[span.start..span.end] })
    }

    /// Removes `length` bytes, which are whole datagrams, from the start of the front batch.
    pub(crate) fn consume(&mut self, length: usize) {
        if let Some(span) = self.spans.front_mut() {
            span.start += length;
            if span.start >= span.end {
                self.spans.pop_front();
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn take_all(&mut self) -> Vec<(Path, Vec<u8>)> {
        let mut datagrams = Vec::new();
        while let Some(Batch { path, size, bytes }) = self.front() {
            assert!(bytes.len() <= MAX_BATCH_BYTES.min(size * MAX_BATCH_DATAGRAMS));
            datagrams.extend(bytes.chunks(size).map(|datagram| (path, datagram.to_vec())));
            self.consume(bytes.len());
        }
        datagrams
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::seeded;

    fn path(port: u16) -> Path {
        Path::to(([192, 0, 2, 1], port).into())
    }

    #[test]
    fn a_burst_and_its_short_tail_make_one_batch() {
        let mut outbox = Outbox::new();
        for length in [1400, 1400, 1400, 90, 90] {
            outbox.push(path(1), &vec![0; length]);
        }
        assert_eq!(outbox.front().map(|batch| (batch.size, batch.bytes.len())), Some((1400, 4290)));
    }

    #[test]
    fn a_full_outbox_drops_what_is_new_until_it_is_emptied() {
        let mut outbox = Outbox::new();
        (0..1000).for_each(|_| outbox.push(path(1), &[0; 1024]));
        assert_eq!(outbox.take_all().len(), CAPACITY / 1024);
        assert_eq!(outbox.used(), 0);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn datagrams_leave_as_they_came(
            runs in prop::collection::vec((1..3u16, prop_oneof![Just(32), Just(1400)], 1..80u8), 0..5),
        ) {
            let datagrams: Vec<_> = runs
                .into_iter()
                .flat_map(|(port, length, count)| {
                    (0..count).map(move |byte| (path(port), vec![byte; length]))
                })
                .collect();
            let mut outbox = Outbox::new();
            datagrams.iter().for_each(|(path, datagram)| outbox.push(*path, datagram));
            prop_assert_eq!(outbox.take_all(), datagrams);
        }
    }
}
