//! The virtio-net header, by which a TAP and its reader leave work to each other.

use super::checksum::Sum;
use super::put_u16;

pub(crate) const HEADER_LEN: usize = 10;

// From <linux/virtio_net.h>.
const NEEDS_CHECKSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_ECN: u8 = 0x80;

/// The work that is still to be done on a frame. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offload {
    pub(crate) checksum: Option<PartialChecksum>,
    pub(crate) segmentation: Option<Segmentation>,
}

/// A checksum field that so far covers only the pseudo-header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PartialChecksum {
    /// Where in the frame the bytes to be summed begin.
    pub(crate) start: u16,
    /// Where the field is, counted from `start`.
    pub(crate) offset: u16,
}

/// A TCP frame that stands for several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segmentation {
    pub(crate) ipv6: bool,
    /// The length of the headers. Only a hint when it comes from the kernel.
    pub(crate) headers_len: u16,
    /// The most payload that a segment may have.
    pub(crate) size: u16,
}

impl Offload {
    /// `None` if the header asks for a kind of segmentation that the TAP never offered.
    pub(crate) fn parse(header: &[u8; HEADER_LEN]) -> Option<Self> {
        let field = |at: usize| u16::from_ne_bytes([header[at], header[at + 1]]);
        let segmentation = match header[1] & !GSO_ECN {
            GSO_NONE => None,
            kind @ (GSO_TCP_V4 | GSO_TCP_V6) => {
                Some(Segmentation { ipv6: kind == GSO_TCP_V6, headers_len: field(2), size: field(4) })
            }
            _ => return None,
        };
        let checksum =
            (header[0] & NEEDS_CHECKSUM != 0).then(|| PartialChecksum { start: field(6), offset: field(8) });
        Some(Self { checksum, segmentation })
    }

    pub(crate) fn to_bytes(self) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        if let Some(Segmentation { ipv6, headers_len, size }) = self.segmentation {
            header[1] = if ipv6 { GSO_TCP_V6 } else { GSO_TCP_V4 };
            header[2..4].copy_from_slice(&headers_len.to_ne_bytes());
            header[4..6].copy_from_slice(&size.to_ne_bytes());
        }
        if let Some(PartialChecksum { start, offset }) = self.checksum {
            header[0] = NEEDS_CHECKSUM;
            header[6..8].copy_from_slice(&start.to_ne_bytes());
            header[8..10].copy_from_slice(&offset.to_ne_bytes());
        }
        header
    }
}

impl PartialChecksum {
    /// Finishes the checksum. `None` if the field is not inside the frame.
    pub(crate) fn finish(self, frame: &mut [u8]) -> Option<()> {
        let covered = frame.get_mut(usize::from(self.start)..)?;
        let field = usize::from(self.offset);
        covered.get(field + 1)?;
        // To UDP, zero means that there is no checksum. All ones is the same number, to every protocol.
        let checksum = match Sum::of(covered).checksum() {
            0 => 0xffff,
            checksum => checksum,
        };
        put_u16(covered, field, checksum);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, reference_sum, seeded};

    #[test]
    fn a_checksum_of_zero_is_written_as_all_ones() {
        let mut frame = [0xff, 0xff, 0, 0];
        PartialChecksum { start: 0, offset: 2 }.finish(&mut frame).unwrap();
        assert_eq!(frame, [0xff; 4]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parsed_header_is_written_back_with_the_same_meaning(
            mut header in any::<[u8; HEADER_LEN]>(),
            kind in 0..6u8,
        ) {
            header[1] = header[1] & GSO_ECN | kind;
            let parsed = Offload::parse(&header);
            prop_assert_eq!(parsed.is_some(), [0, 1, 4].contains(&kind));
            prop_assert_eq!(parsed.and_then(|offload| Offload::parse(&offload.to_bytes())), parsed);
        }

        #[test]
        fn a_checksum_is_finished_if_its_field_is_in_the_frame(
            mut frame in bytes(0..99),
            start in 0..70u16,
            word in 0..20u16,
        ) {
            let field = usize::from(start + word * 2);
            let pseudo_header = frame.get(field..field + 2).map(<[u8]>::to_vec);
            let finished = PartialChecksum { start, offset: word * 2 }.finish(&mut frame);
            prop_assert_eq!(finished.is_some(), pseudo_header.is_some());
            if let Some(pseudo_header) = pseudo_header {
                prop_assert_eq!(reference_sum(&[&pseudo_header, &frame[start.into()..]].concat()), 0xffff);
            }
        }
    }
}
