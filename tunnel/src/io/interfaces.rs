//! The TUN and the TAPs, as the engine sees them.

use std::io::{self, IoSlice};

use playpen_netlink::Device;

use crate::engine::{HEADROOM, Host};
use crate::packet::virtio::{self, Offload};

pub(super) struct Interfaces {
    pub(super) ip: Device,
    /// One for each cable.
    pub(super) ethernet: Vec<Device>,
}

/// Where in a buffer to read a TAP to, so that the frame starts at [`HEADROOM`].
pub(super) fn read_offset(tap: &Device) -> usize {
    if tap.has_offload() { HEADROOM - virtio::HEADER_LEN } else { HEADROOM }
}

/// The work that is left on the frame that was read there.
pub(super) fn offload(tap: &Device, buffer: &[u8]) -> Option<Offload> {
    match tap.has_offload() {
        true => Offload::parse(buffer.get(..HEADROOM)?.last_chunk()?),
        false => Some(Offload::default()),
    }
}

pub(super) fn write_frame(tap: &Device, offload: Offload, frame: &[u8]) {
    let written = if tap.has_offload() {
        tap.write_vectored(&[IoSlice::new(&offload.to_bytes()), IoSlice::new(frame)])
    } else {
        tap.write(frame)
    };
    note_loss(tap, written);
}

impl Host for Interfaces {
    fn deliver_packet(&mut self, packet: &[u8]) {
        note_loss(&self.ip, self.ip.write(packet));
    }

    fn deliver_frame(&mut self, cable: usize, offload: Offload, frame: &[u8]) {
        write_frame(&self.ethernet[cable], offload, frame);
    }
}

/// The interface is down, or the kernel dislikes the packet: a real link would lose it too. A deleted
/// interface is noticed by `poll`.
fn note_loss(device: &Device, written: io::Result<usize>) {
    if let Err(error) = written {
        tracing::trace!(interface = device.name(), %error, "dropped a packet");
    }
}
