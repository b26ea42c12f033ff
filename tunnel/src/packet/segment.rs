//! Turns a frame from a TAP or the TUN into finished frames, cutting TCP to fit the tunnel.
//!
//! The guest's link has an MTU of 1500 and the tunnel's is less. Fragments would bridge the gap, but cost a
//! second datagram for every packet. TCP is a stream, so it can be cut anywhere at no such cost.

use super::checksum::Sum;
use super::tcp::{self, Framing, TcpFrame};
use super::virtio::Offload;
use super::{ipv4, put_u16};

/// Calls `emit` with each frame that a frame stands for, its checksums finished. A malformed one yields none.
///
/// `buffer` is `headroom` spare bytes and then the frame, and each result is passed in the same form, for the
/// caller's own headers. It is used up: a segment's headers are written over the end of the one before, so
/// that no payload has to be copied.
///
/// TCP is cut to frames of `limit` bytes where that is safe. Anything else stays as long as it was.
pub(crate) fn segment(
    framing: Framing,
    buffer: &mut [u8],
    headroom: usize,
    offload: Offload,
    limit: usize,
    mut emit: impl FnMut(&mut [u8]),
) -> Option<()> {
    let frame = buffer.get_mut(headroom..)?;
    let Some((layout, size)) = plan(framing, frame, offload, limit) else {
        if offload.segmentation.is_some() {
            return None;
        }
        if let Some(checksum) = offload.checksum {
            checksum.finish(frame)?;
        }
        emit(buffer);
        return Some(());
    };

    let mut headers = [0; tcp::MAX_HEADERS_LEN];
    let headers = &mut headers[..layout.payload];
    headers.copy_from_slice(&frame[..layout.payload]);
    let template = Template::new(layout, headers);
    for (index, start) in (0..layout.payload_len()).step_by(size).enumerate() {
        let end = (start + size).min(layout.payload_len());
        let out = &mut buffer[start..headroom + layout.payload + end];
        let mut flags = layout.flags;
        if start > 0 {
            flags &= !tcp::CWR;
        }
        if end < layout.payload_len() {
            flags &= !(tcp::FIN | tcp::PSH);
        }
        let id = layout.id.wrapping_add(index as u16);
        let sequence = layout.sequence.wrapping_add(start as u32);
        template.write(&mut out[headroom..], id, sequence, flags);
        emit(out);
    }
    Some(())
}

/// The headers that the segments of one frame share, summed once for them all.
struct Template<'a> {
    layout: TcpFrame,
    /// With zeroes in the fields that vary.
    headers: &'a [u8],
    ip_sum: Sum,
    /// With the pseudo-header, as it is for no payload.
    tcp_sum: Sum,
}

impl<'a> Template<'a> {
    fn new(layout: TcpFrame, headers: &'a mut [u8]) -> Self {
        layout.varying_fields().into_iter().for_each(|field| headers[field].fill(0));
        let ip_sum = Sum::of(&headers[layout.ip..layout.tcp]);
        let tcp_sum = layout.pseudo_header(headers).and(&headers[layout.tcp..]);
        Self { layout, headers, ip_sum, tcp_sum }
    }

    /// Writes finished headers over the start of `frame`, whose payload is the rest.
    fn write(&self, frame: &mut [u8], id: u16, sequence: u32, flags: u8) {
        let TcpFrame { ipv6, ip, tcp, payload, .. } = self.layout;
        let length = frame.len() - ip;
        let (headers, payload) = frame.split_at_mut(payload);
        headers.copy_from_slice(self.headers);
        if ipv6 {
            put_u16(headers, ip + tcp::IPV6_LENGTH, (length - tcp::IPV6_HEADER_LEN) as u16);
        } else {
            put_u16(headers, ip + ipv4::LENGTH, length as u16);
            put_u16(headers, ip + ipv4::ID, id);
            put_u16(headers, ip + ipv4::CHECKSUM, self.ip_sum.and_u16(length as u16).and_u16(id).checksum());
        }
        let sequence = sequence.to_be_bytes();
        let sum =
            self.tcp_sum.and_u16(payload.len() as u16).and_u16(flags.into()).and(&sequence).and(payload);
        headers[tcp + tcp::SEQUENCE..][..4].copy_from_slice(&sequence);
        headers[tcp + tcp::FLAGS] = flags;
        put_u16(headers, tcp + tcp::CHECKSUM, sum.checksum());
    }
}

/// How much payload each segment gets, which is never zero. `None` if the frame is not to be cut.
fn plan(framing: Framing, frame: &[u8], offload: Offload, limit: usize) -> Option<(TcpFrame, usize)> {
    if offload.segmentation.is_none() && frame.len() <= limit {
        return None;
    }
    let layout = TcpFrame::parse(framing, frame)?;
    let room = limit.checked_sub(layout.payload).filter(|&room| room > 0);
    let size = match offload.segmentation {
        Some(segmentation) => usize::from(segmentation.size).min(room.unwrap_or(usize::MAX)),
        // Equal parts, not a full one and a stub: datagrams of one size leave in one system call.
        None if may_cut(frame, &layout, offload) => {
            layout.payload_len().div_ceil(layout.payload_len().div_ceil(room?).max(1))
        }
        None => return None,
    };
    (size > 0 && layout.payload_len() > 0).then_some((layout, size))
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
        let flow = Flow::default();
        let payload = [7; 1460];
        let pieces = cut(&flow.frame(0, ACK, &payload), Offload::default(), 1334);
        assert_eq!(pieces, flow.burst(&payload, 730, 0));
    }

    #[test]
    fn what_would_change_its_meaning_in_pieces_stays_whole() {
        let plain = Flow::default();
        let payload = [7; 1400];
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
            let size = TcpFrame::parse(Framing::Ethernet, &pieces[0]).unwrap().payload_len();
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
