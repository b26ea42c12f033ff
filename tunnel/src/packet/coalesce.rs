//! Merges a burst of TCP segments back into one frame, as a network card's receive offload does.
//!
//! The kernel's cost is per frame, not per byte, so this is most of the speed of receiving. Only consecutive
//! frames merge: a sender's burst arrives in one piece anyway, and so nothing is ever reordered.

use super::tcp::{self, Framing, TcpFrame};
use super::virtio::{Offload, PartialChecksum, Segmentation};
use super::{MAX_PACKET, put_u16};

/// Holds at most one frame, until the next does not continue it or [`Coalescer::flush`] is called.
pub(crate) struct Coalescer {
    /// The first segment, then the payloads of the others. Never longer than [`MAX_PACKET`].
    frame: Vec<u8>,
    run: Option<Run>,
}

struct Run {
    first: TcpFrame,
    segments: u16,
}

impl Coalescer {
    pub(crate) fn new() -> Self {
        Self { frame: Vec::with_capacity(MAX_PACKET), run: None }
    }

    /// Takes the next frame, and calls `emit` with any that are now complete.
    pub(crate) fn push(&mut self, framing: Framing, frame: &[u8], mut emit: impl FnMut(Offload, &[u8])) {
        let Some(next) = TcpFrame::parse(framing, frame).filter(|layout| is_plain_data(layout, frame)) else {
            self.flush(&mut emit);
            return emit(Offload::default(), frame);
        };
        let pushed = next.flags & tcp::PSH != 0;
        match &mut self.run {
            Some(run) if run.is_continued_by(&self.frame, &next, frame) => {
                self.frame.extend_from_slice(&frame[next.payload..]);
                self.frame[next.tcp + tcp::FLAGS] = next.flags;
                run.segments += 1;
                // Whoever cuts the frame up again makes every segment but the last the same size.
                if pushed || next.payload_len() < run.first.payload_len() {
                    self.flush(emit);
                }
            }
            _ => {
                self.flush(&mut emit);
                if pushed {
                    return emit(Offload::default(), frame);
                }
                self.frame.extend_from_slice(frame);
                self.run = Some(Run { first: next, segments: 1 });
            }
        }
    }

    /// Calls `emit` with the frame that is held, if there is one.
    pub(crate) fn flush(&mut self, mut emit: impl FnMut(Offload, &[u8])) {
        let Some(Run { first, segments }) = self.run.take() else { return };
        let mut offload = Offload::default();
        if segments > 1 {
            first.update_ip_header(&mut self.frame);
            let partial = first.pseudo_header(&self.frame).partial();
            put_u16(&mut self.frame, first.tcp + tcp::CHECKSUM, partial);
            offload.checksum =
                Some(PartialChecksum { start: first.tcp as u16, offset: tcp::CHECKSUM as u16 });
            offload.segmentation = Some(Segmentation {
                ipv6: first.ipv6,
                headers_len: first.payload as u16,
                size: first.payload_len() as u16,
            });
        }
        emit(offload, &self.frame);
        self.frame.clear();
    }
}

impl Run {
    fn is_continued_by(&self, held: &[u8], next: &TcpFrame, frame: &[u8]) -> bool {
        let first = &self.first;
        (next.ipv6, next.ip, next.tcp, next.payload) == (first.ipv6, first.ip, first.tcp, first.payload)
            && next.sequence == first.sequence.wrapping_add((held.len() - first.payload) as u32)
            && (!next.may_fragment || next.id == first.id.wrapping_add(self.segments))
            && next.payload_len() <= first.payload_len()
            && held.len() + next.payload_len() <= MAX_PACKET
            && have_same_headers(first, held, frame)
    }
}

/// The kernel trusts a merged frame without looking at its checksum, so each part has to be checked here.
fn is_plain_data(layout: &TcpFrame, frame: &[u8]) -> bool {
    layout.flags & !tcp::PSH == tcp::ACK
        && layout.payload_len() > 0
        && layout.end == frame.len()
        && frame.len() <= MAX_PACKET
        && !layout.is_signed(frame)
        && layout.is_intact(frame)
}

fn have_same_headers(layout: &TcpFrame, a: &[u8], b: &[u8]) -> bool {
    let mut start = 0;
    for field in layout.varying_fields() {
        if a[start..field.start] != b[start..field.start] {
            return false;
        }
        start = field.end;
    }
    a[start..layout.payload] == b[start..layout.payload]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{Flow, bytes, cut, damage, flow, seeded};
    use crate::packet::tcp::{ACK, PSH};

    fn merge(frames: &[Vec<u8>]) -> Vec<(Offload, Vec<u8>)> {
        let mut coalescer = Coalescer::new();
        let mut merged = Vec::new();
        for frame in frames {
            coalescer.push(Framing::Ethernet, frame, |offload, frame| merged.push((offload, frame.to_vec())));
        }
        coalescer.flush(|offload, frame| merged.push((offload, frame.to_vec())));
        merged
    }

    /// What a receiver without offload would be given.
    fn cut_again(merged: &[(Offload, Vec<u8>)]) -> Vec<Vec<u8>> {
        merged.iter().flat_map(|(offload, frame)| cut(frame, *offload, usize::MAX)).collect()
    }

    #[test]
    fn a_long_burst_is_merged_into_frames_that_ip_can_hold() {
        let burst = Flow::default().burst(&vec![7; 100_000], 1000, 0);
        let merged = merge(&burst);
        assert_eq!(merged.iter().map(|(_, frame)| frame.len()).collect::<Vec<_>>(), [65_054, 35_054]);
        assert_eq!(cut_again(&merged), burst);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_burst_becomes_the_frame_it_was_cut_from(
            flow in flow(),
            payload in bytes(1500..9000),
            size in 50..1400usize,
        ) {
            let mut merged = merge(&flow.burst(&payload, size, PSH));
            prop_assert_eq!(merged.len(), 1);
            let (offload, mut frame) = merged.remove(0);
            prop_assert_eq!(
                offload.segmentation.map(|s| (s.ipv6, usize::from(s.size))),
                Some((flow.ipv6, size))
            );
            offload.checksum.unwrap().finish(&mut frame).unwrap();
            prop_assert_eq!(frame, flow.frame(0, ACK | PSH, &payload));
        }

        #[test]
        fn merging_loses_nothing_whatever_is_lost_mixed_in_or_damaged(
            flows in [flow(), flow()],
            payload in bytes(1000..1001),
            events in prop::collection::vec((0..10u8, damage()), 30),
        ) {
            let mut bursts = flows.map(|flow| flow.burst(&payload, 60, PSH).into_iter());
            let frames: Vec<_> = events
                .iter()
                .filter_map(|(event, damage)| match event {
                    0 => bursts[0].nth(1),
                    1 => bursts[0].next().map(|frame| damage.apply(frame)),
                    2 | 3 => bursts[1].next(),
                    _ => bursts[0].next(),
                })
                .collect();
            prop_assert_eq!(cut_again(&merge(&frames)), frames);
        }
    }
}
