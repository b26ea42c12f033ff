//! Whatever is merged, cutting it again gives the frames that went in, in their order.

use libfuzzer_sys::arbitrary::{self, Arbitrary};

use crate::packet::coalesce::Coalescer;
use crate::packet::tcp::Framing;
use crate::packet::virtio::Offload;
use crate::reference::{Connection, Edits, Parts, pattern, word};
use crate::samples::reference_sum;

#[derive(Arbitrary, Debug)]
pub struct Input {
    size: u16,
    connections: [Connection; 2],
    segments: Vec<Segment>,
}

/// With everything unset, it continues the first connection's burst.
#[derive(Arbitrary, Debug)]
struct Segment {
    of_second: bool,
    is_lost: bool,
    size: Option<u16>,
    flags: Option<u8>,
    edits: Option<Edits>,
}

pub fn check(Input { size, connections, segments }: Input) {
    let mut flows = connections.map(|connection| (connection.flow(), 0));
    let mut frames = Vec::new();
    for segment in segments.iter().take(40) {
        let (flow, offset) = &mut flows[usize::from(segment.of_second)];
        let payload = pattern(usize::from(segment.size.unwrap_or(size) % 9000));
        let frame = flow.frame(*offset, segment.flags.unwrap_or(0x10), &payload);
        flow.id = flow.id.wrapping_add(1);
        *offset = *offset + payload.len();
        match &segment.edits {
            _ if segment.is_lost => {}
            Some(edits) => frames.push(edits.apply(frame)),
            None => frames.push(frame),
        }
    }

    let mut coalescer = Coalescer::new();
    let mut sent = frames.iter();
    let mut compare = |offload: Offload, frame: &[u8]| {
        let Some(segmentation) = offload.segmentation else {
            return assert_eq!((offload.checksum, Some(frame)), (None, sent.next().map(Vec::as_slice)));
        };
        let parts = Parts::of(frame).unwrap();
        let checksum = offload.checksum.unwrap();
        assert_eq!((segmentation.ipv6, segmentation.headers_len.into()), (parts.ipv6, parts.payload));
        assert_eq!((checksum.start.into(), checksum.offset, frame.len()), (parts.tcp, 16, parts.end));
        assert_eq!(word(frame, parts.tcp + 16), Some(reference_sum(&parts.pseudo_header(frame)).into()));
        assert!(parts.ipv6 || reference_sum(&frame[parts.ip..parts.tcp]) == 0xffff);
        for piece in parts.cut(frame, segmentation.size.into()) {
            assert_eq!(normalized(&piece), normalized(sent.next().unwrap()));
        }
    };
    frames.iter().for_each(|frame| coalescer.push(Framing::Ethernet, frame, &mut compare));
    coalescer.flush(&mut compare);
    assert_eq!(sent.next(), None);
}

/// An id means nothing where fragmenting is forbidden, and a checksum of zero can be written in two ways.
fn normalized(frame: &[u8]) -> Vec<u8> {
    let parts = Parts::of(frame).unwrap();
    let mut frame = frame.to_vec();
    assert!(parts.is_intact(&frame), "a damaged segment was merged");
    if !parts.ipv6 && frame[parts.ip + 6] & 0x40 != 0 {
        frame[parts.ip + 4..][..2].fill(0);
    }
    parts.repair(&mut frame);
    frame
}
