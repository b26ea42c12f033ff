//! The TUN and the TAP, as the engine sees them.

use std::io::{self, IoSlice};

use playpen_netlink::Device;

use crate::engine::Host;
use crate::packet::virtio::Offload;

pub(super) struct Interfaces {
    pub(super) ip: Device,
    pub(super) ethernet: Device,
}

impl Interfaces {
    /// Splits what was read from the TAP into a frame and the work left on it.
    pub(super) fn parse_frame<'a>(&self, read: &'a [u8]) -> Option<(Offload, &'a [u8])> {
        if !self.ethernet.has_offload() {
            return Some((Offload::default(), read));
        }
        let (header, frame) = read.split_first_chunk()?;
        Some((Offload::parse(header)?, frame))
    }
}

impl Host for Interfaces {
    fn deliver_packet(&mut self, packet: &[u8]) {
        note_loss(&self.ip, self.ip.write(packet));
    }

    fn deliver_frame(&mut self, offload: Offload, frame: &[u8]) {
        let written = if self.ethernet.has_offload() {
            self.ethernet.write_vectored(&[IoSlice::new(&offload.to_bytes()), IoSlice::new(frame)])
        } else {
            self.ethernet.write(frame)
        };
        note_loss(&self.ethernet, written);
    }
}

/// The interface is down, or the kernel dislikes the packet: a real link would lose it too. A deleted
/// interface is noticed by `poll`.
fn note_loss(device: &Device, written: io::Result<usize>) {
    if let Err(error) = written {
        tracing::trace!(interface = device.name(), %error, "dropped a packet");
    }
}
