//! Sorts what the peer sent between the interfaces, and merges its TCP on the way.

use crate::cable::{Cable, Way};
use crate::packet::coalesce::Coalescer;
use crate::packet::tcp::Framing;
use crate::packet::virtio::Offload;
use crate::packet::vxlan::Vxlan;

/// One of this end's interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Ip,
    Cable(usize),
}

/// All of them.
pub(crate) trait Host {
    fn deliver(&mut self, side: Side, offload: Offload, bytes: &[u8]);
}

pub(super) struct Delivery {
    vxlan: Vxlan,
    pub cables: Vec<Cable>,
    /// One serves all the interfaces, since a burst arrives in one piece.
    coalescer: Option<Coalescer>,
    /// The interface of the frame that it holds.
    held_for: Side,
}

impl Delivery {
    pub fn new(vxlan: Vxlan, cables: usize, merges: bool) -> Self {
        let cables = std::iter::repeat_with(Cable::default).take(cables).collect();
        Self { vxlan, cables, coalescer: merges.then(Coalescer::new), held_for: Side::Ip }
    }

    /// Takes a packet for the IP link.
    pub fn packet(&mut self, packet: &[u8], host: &mut impl Host) {
        self.push(Side::Ip, Framing::Bare, packet, host);
    }

    /// Takes a whole packet from the peer's address to ours, and the UDP `datagram` in it.
    pub fn datagram(&mut self, packet: &[u8], datagram: &[u8], host: &mut impl Host) {
        if !self.vxlan.claims(datagram) {
            return self.packet(packet, host);
        }
        let Some((cable, frame)) = self.vxlan.parse(datagram).filter(|(cable, _)| *cable < self.cables.len())
        else {
            return tracing::trace!("dropped VXLAN that is malformed or of another network");
        };
        if !self.cables[cable].loss.drops_next() {
            self.cables[cable].recorder.record(frame);
            self.push(Side::Cable(cable), Framing::Ethernet, frame, host);
        }
    }

    fn push(&mut self, side: Side, framing: Framing, bytes: &[u8], host: &mut impl Host) {
        if side != self.held_for {
            self.flush(host);
            self.held_for = side;
        }
        let mut deliver = to_host(&self.cables, side, host);
        match &mut self.coalescer {
            Some(coalescer) => coalescer.push(framing, bytes, deliver),
            None => deliver(Offload::default(), bytes),
        }
    }

    pub fn flush(&mut self, host: &mut impl Host) {
        if let Some(coalescer) = &mut self.coalescer {
            coalescer.flush(to_host(&self.cables, self.held_for, host));
        }
    }
}

fn to_host(cables: &[Cable], side: Side, host: &mut impl Host) -> impl FnMut(Offload, &[u8]) {
    move |offload, bytes| {
        if let Side::Cable(cable) = side {
            cables[cable].show(Way::In, bytes);
        }
        host.deliver(side, offload, bytes);
    }
}
