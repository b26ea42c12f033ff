//! The whole data path, without I/O.
//!
//! Packets and the time come in as arguments. Datagrams for the peer go to an [`Outbox`], and what the peer
//! sent goes to a [`Host`]. [`Engine::poll_timeout`] says when it next needs the time.

mod delivery;
mod padding;

use std::net::Ipv4Addr;
use std::time::Instant;

use self::delivery::Delivery;
pub(crate) use self::delivery::{Host, Side};
use self::padding::Padding;
use crate::Config;
use crate::cable::Cable;
use crate::mtu::MtuSearch;
use crate::outbox::{Outbox, Path};
use crate::packet::fragment::fragment;
use crate::packet::reassembly::Reassembler;
use crate::packet::segment::segment;
use crate::packet::tcp::Framing;
use crate::packet::virtio::Offload;
use crate::packet::vxlan::{self, Vxlan};
use crate::packet::{MAX_PACKET, ipv4, probe};
use crate::session::{Plaintext, Session};

/// The spare bytes that [`Engine::send_frame`] needs in front of a frame.
pub(crate) const HEADROOM: usize = vxlan::OVERHEAD;

pub(crate) struct Engine {
    local: Ipv4Addr,
    peer: Ipv4Addr,
    is_client: bool,
    mtu: MtuSearch,
    /// The id of the last answer to a probe, by which the rest of its fragments are known.
    probe_answer: Option<u16>,
    vxlan: Vxlan,
    session: Session,
    next_id: u16,
    /// Whether a frame has been too large for VXLAN, which is said only once.
    has_met_giant: bool,
    padding: Padding,
    plaintext: Plaintext,
    reassembler: Reassembler,
    delivery: Delivery,
}

impl Engine {
    /// `config` must have been checked. Unless `host_has_offload`, every frame is delivered on its own.
    pub(crate) fn new(config: &Config, cables: usize, host_has_offload: bool, now: Instant) -> Self {
        let vxlan = Vxlan { port: config.vxlan_port, vni: config.vni };
        Self {
            local: config.local_address,
            peer: config.peer_address,
            is_client: config.endpoint.is_some(),
            mtu: MtuSearch::new(config.mtu.into(), now),
            probe_answer: None,
            vxlan,
            session: Session::new(config, now),
            next_id: 0,
            has_met_giant: false,
            padding: Padding::default(),
            plaintext: Plaintext::new(),
            reassembler: Reassembler::default(),
            delivery: Delivery::new(vxlan, cables, host_has_offload),
        }
    }

    pub(crate) fn cables(&self) -> &[Cable] {
        &self.delivery.cables
    }

    pub(crate) fn session(&self) -> &Session {
        &self.session
    }

    /// The largest packet that is encrypted at present.
    pub(crate) fn mtu(&self) -> usize {
        self.mtu.current()
    }

    /// When [`Engine::handle_timeout`] is next due. With `None`, there is nothing to do until a packet comes.
    ///
    /// Any other call may change it. Reassembly needs no wake-up, as each fragment clears out the stale ones.
    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let probe = self.session.live_path().and_then(|path| self.mtu.poll_timeout(path));
        probe.into_iter().chain(self.session.poll_timeout()).min()
    }

    /// Does whatever is due. Call it on every wake-up, before any packets.
    pub(crate) fn handle_timeout(&mut self, now: Instant, outbox: &mut Outbox) {
        self.session.handle_timeout(now, outbox);
        self.probe(now, outbox);
    }

    fn probe(&mut self, now: Instant, outbox: &mut Outbox) {
        let Some(path) = self.session.live_path() else { return };
        let Some(round) = self.mtu.next_round(path, now) else { return };
        for size in round.sizes {
            self.next_id = self.next_id.wrapping_add(1);
            let header = ipv4::Header::new(self.local, self.peer, ipv4::ICMP, self.next_id);
            let request = probe::request(header, round.search, size);
            self.session.send_by(Path { is_probe: true, ..path }, &request, outbox);
        }
    }

    /// Sends an IP packet, if the server's address is at its proper end, first doing the work that `offload` says is
    /// left. `packet` is used up.
    pub(crate) fn send_packet(&mut self, offload: Offload, packet: &mut [u8], outbox: &mut Outbox) {
        let is_carried = |header: &ipv4::Header| match self.is_client {
            true => header.destination == self.peer,
            false => header.source == self.local,
        };
        let Some((header, payload)) = ipv4::Header::parse(packet).filter(|(header, _)| is_carried(header))
        else {
            return tracing::trace!("dropped a packet that is not to or from the server");
        };
        // Cut to our own estimate, it would hold the peer's down, and the peer's would hold down ours.
        if probe::parse_answer(header, payload).is_some() {
            return self.session.send(packet, outbox);
        }
        self.mtu.note_sent(packet.len());
        let mtu = self.mtu();
        self.padding.begin_frame();
        let sent = segment(Framing::Bare, packet, 0, offload, mtu, |packet| {
            if packet.len() <= mtu {
                self.session.send(self.padding.apply(packet), outbox);
            } else if let Some((header, payload)) = ipv4::Header::parse(packet) {
                // The interface's MTU promised that this would fit, so "don't fragment" does not apply.
                let start = ipv4::header_len(packet).map_or(0, |length| length - ipv4::HEADER_LEN);
                let end = start + ipv4::HEADER_LEN + payload.len();
                let header = ipv4::Header { dont_fragment: false, ..header };
                fragment(header, &mut packet[start..end], mtu, |piece| self.session.send(piece, outbox));
            }
        });
        if sent.is_none() {
            tracing::trace!(?offload, "dropped a packet that cannot be finished");
        }
    }

    /// Sends an Ethernet frame into a cable, first doing the work that `offload` says is left.
    ///
    /// `buffer` is [`HEADROOM`] spare bytes and then the frame. It is used up.
    pub(crate) fn send_frame(
        &mut self,
        cable: usize,
        offload: Offload,
        buffer: &mut [u8],
        outbox: &mut Outbox,
    ) {
        let mtu = self.mtu();
        let length = buffer.len();
        self.mtu.note_sent(length);
        let Cable { loss, recorder, .. } = &self.delivery.cables[cable];
        self.padding.begin_frame();
        let sent = segment(Framing::Ethernet, buffer, HEADROOM, offload, mtu - HEADROOM, |packet| {
            recorder.record(&packet[HEADROOM..]);
            if packet.len() > MAX_PACKET && !std::mem::replace(&mut self.has_met_giant, true) {
                tracing::warn!(
                    "frames of over {} bytes are lost, as VXLAN cannot carry them: lower the link's MTU",
                    MAX_PACKET - HEADROOM
                );
            }
            if packet.len() > MAX_PACKET || loss.drops_next() {
                return;
            }
            self.vxlan.write(cable, &mut packet[ipv4::HEADER_LEN..]);
            self.next_id = self.next_id.wrapping_add(1);
            let header = ipv4::Header::new(self.local, self.peer, ipv4::UDP, self.next_id);
            fragment(header, packet, mtu, |piece| self.session.send(self.padding.apply(piece), outbox));
        });
        if sent.is_none() {
            tracing::trace!(?offload, length, "dropped a frame that cannot be finished");
        }
    }

    /// Takes a datagram from the network. Call [`Engine::finish_receiving`] when no more are waiting.
    pub(crate) fn receive(
        &mut self,
        datagram: &[u8],
        from: Path,
        now: Instant,
        outbox: &mut Outbox,
        host: &mut impl Host,
    ) {
        let Some(packet) = self.session.receive(datagram, from, now, &mut self.plaintext, outbox) else {
            return;
        };
        let Some((header, payload)) = ipv4::Header::parse(packet) else { return };
        let from_peer = header.source == self.peer;
        let to_us = header.destination == self.local;
        if !(if self.is_client { from_peer } else { to_us }) {
            tracing::trace!(?header, "dropped a packet that is not to or from the server");
        } else if header.protocol == ipv4::ICMP && from_peer && to_us {
            if let Some(search) = probe::parse_answer(header, payload) {
                self.mtu.note_answer(search, packet.len());
                self.probe_answer = header.more_fragments.then_some(header.id);
            } else if header.offset == 0 || self.probe_answer != Some(header.id) {
                self.delivery.packet(packet, host);
            } else if !header.more_fragments {
                self.probe_answer = None;
            }
        } else if header.protocol != ipv4::UDP || !(from_peer && to_us) {
            self.delivery.packet(packet, host);
        } else if !header.is_fragment() {
            self.delivery.datagram(packet, payload, host);
        } else if let Some(whole) = self.reassembler.push(header, payload, now) {
            // Only a first fragment shows its port, so all UDP is reassembled here, VXLAN or not.
            self.delivery.datagram(&whole, &whole[ipv4::HEADER_LEN..], host);
        }
    }

    /// Delivers the frame that was held in case more of it came, and sends what was waiting for a handshake.
    pub(crate) fn finish_receiving(&mut self, now: Instant, outbox: &mut Outbox, host: &mut impl Host) {
        self.delivery.flush(host);
        self.session.send_held(outbox);
        self.probe(now, outbox);
    }
}

#[cfg(test)]
mod tests;
