//! The TUN and the TAP, as the engine sees them.

use std::io::{self, IoSlice};

use playpen_netlink::Device;

use crate::engine::{HEADROOM, Host};
use crate::packet::virtio::{self, Offload};

pub(super) struct Interfaces {
    pub(super) ip: Device,
    pub(super) ethernet: Device,
}

impl Interfaces {
    /// Where in a buffer to read the TAP to, so that the frame starts at [`HEADROOM`].
    pub(super) fn read_offset(&self) -> usize {
        if self.ethernet.has_offload() { HEADROOM - virtio::HEADER_LEN } else { HEADROOM }
    }

    /// The work that is left on the frame that was read there.
    pub(super) fn offload(&self, buffer: &[u8]) -> Option<Offload> {
        match self.ethernet.has_offload() {
            true => Offload::parse(buffer.get(..HEADROOM)?.last_chunk()?),
            false => Some(Offload::default()),
        }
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
