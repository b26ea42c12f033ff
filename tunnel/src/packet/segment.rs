//! Turns a frame from the TAP into finished frames, cutting TCP to fit the tunnel.
//!
//! The guest's link has an MTU of 1500 and the tunnel's is less. Fragments would bridge the gap, but cost a
//! second datagram for every packet. TCP is a stream, so it can be cut anywhere at no such cost.

use super::put_u16;
use super::tcp::{self, TcpFrame};
use super::virtio::Offload;

/// Calls `emit` with each frame that `frame` stands for, its checksums finished. A malformed one yields none.
///
/// Each is built in `buffer` and passed with the `headroom` bytes before it, for the caller's own headers.
/// TCP is cut to frames of `limit` bytes where that is safe. Anything else stays as long as it was.
pub(crate) fn segment(
    frame: &[u8],
    offload: Offload,
    limit: usize,
    buffer: &mut [u8],
    headroom: usize,
    mut emit: impl FnMut(&mut [u8]),
) -> Option<()> {
    let Some((layout, size)) = plan(frame, offload, limit) else {
        if offload.segmentation.is_some() {
            return None;
        }
        let out = buffer.get_mut(..headroom + frame.len())?;
        out[headroom..].copy_from_slice(frame);
        if let Some(checksum) = offload.checksum {
            checksum.finish(&mut out[headroom..])?;
        }
        emit(out);
        return Some(());
    };

    let (headers, payload) = frame[..layout.end].split_at(layout.payload);
    let count = payload.len().div_ceil(size);
    for (index, piece) in payload.chunks(size).enumerate() {
        let out = buffer.get_mut(..headroom + headers.len() + piece.len())?;
        let segment = &mut out[headroom..];
        segment[..headers.len()].copy_from_slice(headers);
        segment[headers.len()..].copy_from_slice(piece);
        layout.update_ip_header(segment, layout.id.wrapping_add(index as u16));

        let pseudo_header = layout.pseudo_header(segment);
        let segment = &mut segment[layout.tcp..];
        let sequence = layout.sequence.wrapping_add((index * size) as u32);
        segment[tcp::SEQUENCE..][..4].copy_from_slice(&sequence.to_be_bytes());
        if index > 0 {
            segment[tcp::FLAGS] &= !tcp::CWR;
        }
        if index + 1 < count {
            segment[tcp::FLAGS] &= !(tcp::FIN | tcp::PSH);
        }
        put_u16(segment, tcp::CHECKSUM, 0);
        put_u16(segment, tcp::CHECKSUM, pseudo_header.and(segment).checksum());
        emit(out);
    }
    Some(())
}

/// How much payload each segment gets, which is never zero. `None` if the frame is not to be cut.
fn plan(frame: &[u8], offload: Offload, limit: usize) -> Option<(TcpFrame, usize)> {
    if offload.segmentation.is_none() && frame.len() <= limit {
        return None;
    }
    let layout = TcpFrame::parse(frame)?;
    let room = limit.checked_sub(layout.payload).filter(|&room| room > 0);
    let size = match offload.segmentation {
        Some(segmentation) => usize::from(segmentation.size).min(room.unwrap_or(usize::MAX)),
        // Equal parts, not a full one and a stub: datagrams of one size leave in one system call.
        None if may_cut(frame, &layout, offload) => {
            layout.payload_len().div_ceil(layout.payload_len().div_ceil(room?).max(1))
        }
        None => return None,
    };
    (size > 0).then_some((layout, size))
}

/// Whether a segment that its sender meant to stay whole means the same in pieces.
fn may_cut(frame: &[u8], layout: &TcpFrame, offload: Offload) -> bool {
    layout.flags & (tcp::SYN | tcp::RST | tcp::URG) == 0
        && !layout.is_signed(frame)
        && match offload.checksum {
            // If it starts elsewhere, it is the checksum of something inside the payload.
            Some(checksum) => usize::from(checksum.start) == layout.tcp,
            None => layout.is_intact(frame),
        }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{Flow, bytes, cut, damage, flow, offload, seeded, tso};
    use crate::packet::tcp::{ACK, CWR, FIN, PSH, RST, SYN, URG};

    #[test]
    fn a_full_size_segment_is_cut_into_equal_halves() {
        let (flow, payload) = (Flow::default(), [7; 1460]);
        let pieces = cut(&flow.frame(0, ACK, &payload), Offload::default(), 1334);
        assert_eq!(pieces, flow.burst(&payload, 730, 0));
    }

    #[test]
    fn what_would_change_its_meaning_in_pieces_stays_whole() {
        let (plain, payload) = (Flow::default(), [7; 1400]);
        let signed = Flow { options: vec![29, 4, 0, 0], ..Flow::default() };
        let mut corrupt = plain.frame(0, ACK, &payload);
        corrupt[100] ^= 1;
        let flagged = [SYN, RST, ACK | URG].map(|flags| plain.frame(0, flags, &payload));
        for frame in flagged.into_iter().chain([signed.frame(0, ACK, &payload), corrupt]) {
            assert_eq!(cut(&frame, Offload::default(), 1334), [frame]);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_large_frame_becomes_the_segments_its_sender_would_have_sent(
            flow in flow(),
            payload in bytes(1..9000),
            size in 50..1500u16,
            limit in 220..1500usize,
            flags in prop::sample::select(&[0, PSH, FIN | PSH, CWR, CWR | FIN][..]),
        ) {
            let frame = flow.frame(0, ACK | flags, &payload);
            let room = limit - (frame.len() - payload.len());
            prop_assert_eq!(
                cut(&frame, tso(size), limit),
                flow.burst(&payload, room.min(size.into()), flags)
            );
        }

        #[test]
        fn an_ordinary_segment_is_cut_to_fit(
            flow in flow(),
            payload in bytes(1..1500),
            limit in 220..1500usize,
        ) {
            let pieces = cut(&flow.frame(0, ACK | PSH, &payload), Offload::default(), limit);
            prop_assert!(pieces.iter().all(|piece| piece.len() <= limit));
            let size = TcpFrame::parse(&pieces[0]).unwrap().payload_len();
            prop_assert_eq!(pieces, flow.burst(&payload, size, PSH));
        }

        #[test]
        fn any_frame_can_be_offered_with_any_header(
            flow in flow(),
            payload in bytes(0..300),
            damage in damage(),
            offload in offload(),
            limit in 0..400usize,
        ) {
            cut(&damage.apply(flow.frame(0, ACK, &payload)), offload, limit);
        }
    }
}
