//! Packet formats, and the cutting and joining of packets. Bytes in, bytes out: no I/O and no clock.
//!
//! A `parse` function takes anything and returns `None` for what it does not like. What it returns describes
//! the bytes that it was given, and the offsets in it may be used on those bytes without further checks.

pub(crate) mod checksum;
pub(crate) mod coalesce;
pub(crate) mod fragment;
pub(crate) mod ipv4;
pub(crate) mod probe;
pub(crate) mod reassembly;
#[cfg(test)]
pub(crate) mod samples;
pub(crate) mod segment;
pub(crate) mod tcp;
pub(crate) mod virtio;
pub(crate) mod vxlan;

/// The largest IP packet, and so the largest thing that is ever cut up or put together.
pub(crate) const MAX_PACKET: usize = u16::MAX as usize;

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn get_u16(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(u16::from_be_bytes)
}

fn put_u16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}
