//! The TUN and the TAPs, as the engine sees them.

use std::io::IoSlice;

use playpen_netlink::Device;

use crate::engine::{HEADROOM, Host, Side};
use crate::packet::virtio::{self, Offload};

pub(super) struct Interfaces {
    pub(super) ip: Device,
    /// One for each cable.
    pub(super) ethernet: Vec<Device>,
}

impl Interfaces {
    pub(super) fn device(&self, side: Side) -> &Device {
        match side {
            Side::Ip => &self.ip,
            Side::Cable(cable) => &self.ethernet[cable],
        }
    }

    pub(super) fn all_have_offload(&self) -> bool {
        self.ip.has_offload() && self.ethernet.iter().all(Device::has_offload)
    }
}

/// Where in a buffer to read a device to, so that the frame starts at [`HEADROOM`].
pub(super) fn read_offset(device: &Device) -> usize {
    if device.has_offload() { HEADROOM - virtio::HEADER_LEN } else { HEADROOM }
}

/// The work that is left on the frame that was read there.
pub(super) fn offload(device: &Device, buffer: &[u8]) -> Option<Offload> {
    let header = buffer.get(..HEADROOM)?.last_chunk()?;
    if device.has_offload() { Offload::parse(header) } else { Some(Offload::default()) }
}

pub(super) fn write(device: &Device, offload: Offload, bytes: &[u8]) {
    let written = if device.has_offload() {
        device.write_vectored(&[IoSlice::new(&offload.to_bytes()), IoSlice::new(bytes)])
    } else {
        device.write(bytes)
    };
    // The interface is down, or the kernel dislikes the packet: a real link would lose it too. A deleted interface is
    // noticed by `poll`.
    if let Err(error) = written {
        tracing::trace!(interface = device.name(), %error, "dropped a packet");
    }
}

impl Host for Interfaces {
    fn deliver(&mut self, side: Side, offload: Offload, bytes: &[u8]) {
        write(self.device(side), offload, bytes);
    }
}
