//! A server's signature of saved memory, which QEMU would trust as it does its own code.
//!
//! It covers the head of the stream, and so the hardware that the memory is loaded into. Disks and media are only data.

use playpen_protocol::SnapshotTrust;
use ring::hmac;

pub(super) struct Signer(hmac::Context);

impl Signer {
    pub fn new(trust: &SnapshotTrust) -> Self {
        Self(hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, trust.key.expose().as_bytes())))
    }

    /// It tells one server from another, so that a stranger's memory is refused before it is sent.
    pub fn id(trust: &SnapshotTrust) -> String {
        hex::encode(&Self::new(trust).0.sign().as_ref()[..8])
    }

    /// Adds a record of a part: its size with no bytes, or some of its data with their offset.
    pub fn add(&mut self, part: &str, number: u64, bytes: &[u8]) {
        let numbers = [part.len() as u64, number, bytes.len() as u64].map(u64::to_be_bytes);
        [numbers.as_flattened(), part.as_bytes(), bytes].into_iter().for_each(|piece| self.0.update(piece));
    }

    pub fn finish(self) -> playpen_api::Secret {
        hex::encode(self.0.sign()).into()
    }
}
