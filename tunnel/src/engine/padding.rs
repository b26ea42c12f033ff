//! Fills the last packet of a large frame up to the size of the others.
//!
//! A batch of datagrams ends with the first that is shorter. So each frame of a bulk transfer would take two system
//! calls at either end, where one and a bit will do. WireGuard drops whatever follows an IP packet's own length.

/// Only a packet behind this many of one size is padded. That costs the path 3% at most, and half of that on average.
const RUN: usize = 32;

#[derive(Default)]
pub(super) struct Padding {
    /// The frame's latest packets: their size, and how many have had it.
    size: usize,
    count: usize,
    padded: Vec<u8>,
}

impl Padding {
    pub fn begin_frame(&mut self) {
        self.count = 0;
    }

    /// What to encrypt for the frame's next packet.
    pub fn apply<'a>(&'a mut self, packet: &'a [u8]) -> &'a [u8] {
        if packet.len() == self.size {
            self.count += 1;
        } else if packet.len() < self.size && std::mem::take(&mut self.count) >= RUN {
            self.padded.clear();
            self.padded.extend_from_slice(packet);
            self.padded.resize(self.size, 0);
            return &self.padded;
        } else {
            (self.size, self.count) = (packet.len(), 1);
        }
        packet
    }
}
