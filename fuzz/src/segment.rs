//! A frame is cut as a network card would cut it, or stays whole, and damage is never hidden.

use libfuzzer_sys::arbitrary::{self, Arbitrary};

use crate::packet::virtio::{Offload, PartialChecksum, Segmentation};
use crate::reference::{Connection, Edits, Parts, pattern};
use crate::samples::{cut, reference_sum};

#[derive(Arbitrary, Debug)]
pub struct Input {
    limit: u16,
    length: u16,
    flags: u8,
    size: Option<u16>,
    checksum: Option<(u8, u8)>,
    connection: Connection,
    edits: Edits,
}

pub fn check(Input { limit, length, flags, size, checksum, connection, edits }: Input) {
    // Many tiny segments take long, and show no more than a few.
    let length = usize::from(length).min(65_000).min(usize::from(size.unwrap_or(limit).min(limit)) * 64 + 64);
    let frame = edits.apply(connection.flow().frame(0, flags, &pattern(length)));
    let checksum =
        checksum.map(|(start, offset)| PartialChecksum { start: start.into(), offset: offset.into() });
    let segmentation = size.map(|size| Segmentation { ipv6: false, headers_len: 0, size });
    let limit = usize::from(limit);
    let pieces = cut(&frame, Offload { checksum, segmentation }, limit);

    match (size.map(usize::from), Parts::of(&frame)) {
        (Some(0), _) | (Some(_), None) => assert!(pieces.is_empty()),
        (Some(size), Some(parts)) => {
            let room = if limit > parts.payload { limit - parts.payload } else { size };
            assert_eq!(pieces, parts.cut(&frame, size.min(room)));
        }
        (None, Some(parts)) if pieces.first().is_some_and(|piece| piece.len() < frame.len()) => {
            assert!(frame.len() > limit && pieces.iter().all(|piece| piece.len() <= limit));
            assert!(checksum.is_some() || parts.is_intact(&frame), "new checksums hide the damage");
            assert_eq!(frame[parts.tcp + 13] & 0x26, 0, "a segment with SYN, RST or URG was cut");
            assert_eq!(pieces, parts.cut(&frame, pieces[0].len() - parts.payload));
        }
        (None, _) => assert_eq!(pieces, Vec::from_iter(finished(frame, checksum))),
    }
}

fn finished(mut frame: Vec<u8>, checksum: Option<PartialChecksum>) -> Option<Vec<u8>> {
    if let Some(PartialChecksum { start, offset }) = checksum {
        let sum = reference_sum(frame.get(start.into()..)?);
        let field = frame.get_mut(usize::from(start + offset)..)?.get_mut(..2)?;
        field.copy_from_slice(&if sum == 0xffff { sum } else { !sum }.to_be_bytes());
    }
    Some(frame)
}
