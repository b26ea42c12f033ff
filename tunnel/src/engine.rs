//! The whole data path, without I/O.
//!
//! Packets and the time come in as arguments. Datagrams for the peer go to an [`Outbox`], and what the peer
//! sent goes to a [`Host`].

use std::net::Ipv4Addr;
use std::time::Instant;

use crate::Config;
use crate::loss::FrameLoss;
use crate::outbox::{Outbox, Path};
use crate::packet::coalesce::Coalescer;
use crate::packet::fragment::fragment;
use crate::packet::reassembly::Reassembler;
use crate::packet::segment::segment;
use crate::packet::virtio::Offload;
use crate::packet::vxlan::{self, Vxlan};
use crate::packet::{MAX_PACKET, ipv4};
use crate::session::{Plaintext, Session};

/// This end's two interfaces.
pub(crate) trait Host {
    fn deliver_packet(&mut self, packet: &[u8]);
    fn deliver_frame(&mut self, offload: Offload, frame: &[u8]);
}

pub(crate) struct Engine {
    local: Ipv4Addr,
    peer: Ipv4Addr,
    is_client: bool,
    mtu: usize,
    vxlan: Vxlan,
    session: Session,
    /// Where a frame gets its headers. Its length keeps the result within what IPv4 can describe.
    outgoing: Box<[u8]>,
    next_id: u16,
    plaintext: Plaintext,
    reassembler: Reassembler,
    demultiplexer: Demultiplexer,
}

impl Engine {
    /// `config` must have been checked. Unless `host_has_offload`, every frame is delivered on its own.
    pub(crate) fn new(config: &Config, host_has_offload: bool, now: Instant) -> Self {
        let vxlan = Vxlan { port: config.vxlan_port, vni: config.vni };
        Self {
            local: config.local_address,
            peer: config.peer_address,
            is_client: config.endpoint.is_some(),
            mtu: config.mtu.into(),
            vxlan,
            session: Session::new(config, now),
            outgoing: vec![0; MAX_PACKET].into(),
            next_id: 0,
            plaintext: Plaintext::new(),
            reassembler: Reassembler::default(),
            demultiplexer: Demultiplexer {
                vxlan,
                coalescer: host_has_offload.then(Coalescer::new),
                loss: FrameLoss::default(),
            },
        }
    }

    pub(crate) fn frame_loss(&self) -> FrameLoss {
        self.demultiplexer.loss.clone()
    }

    pub(crate) fn is_established(&self) -> bool {
        self.session.is_established()
    }

    /// To be called at once, and then every [`TICK`](crate::session::TICK).
    pub(crate) fn tick(&mut self, now: Instant, outbox: &mut Outbox) {
        self.session.tick(now, outbox);
    }

    /// Sends an IP packet, if the server's address is at its proper end.
    pub(crate) fn send_packet(&mut self, packet: &[u8], outbox: &mut Outbox) {
        let is_carried = |header: ipv4::Header| match self.is_client {
            true => header.destination == self.peer,
            false => header.source == self.local,
        };
        match ipv4::Header::parse(packet) {
            Some((header, _)) if is_carried(header) => self.session.send(packet, outbox),
            _ => tracing::trace!("dropped a packet that is not to or from the server"),
        }
    }

    /// Sends an Ethernet frame, first doing the work that `offload` says is left.
    pub(crate) fn send_frame(&mut self, offload: Offload, frame: &[u8], outbox: &mut Outbox) {
        let limit = self.mtu - vxlan::OVERHEAD;
        let sent = segment(frame, offload, limit, &mut self.outgoing, vxlan::OVERHEAD, |packet| {
            if self.demultiplexer.loss.strikes() {
                return;
            }
            self.vxlan.write(&mut packet[ipv4::HEADER_LEN..]);
            self.next_id = self.next_id.wrapping_add(1);
            let header = ipv4::Header::new(self.local, self.peer, ipv4::UDP, self.next_id);
            fragment(header, packet, self.mtu, |piece| self.session.send(piece, outbox));
        });
        if sent.is_none() {
            tracing::trace!(?offload, length = frame.len(), "dropped a frame that cannot be finished");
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
        let (from_peer, to_us) = (header.source == self.peer, header.destination == self.local);
        if !(if self.is_client { from_peer } else { to_us }) {
            tracing::trace!(?header, "dropped a packet that is not to or from the server");
        } else if header.protocol != ipv4::UDP || !(from_peer && to_us) {
            host.deliver_packet(packet);
        } else if !header.is_fragment() {
            self.demultiplexer.deliver(packet, payload, host);
        } else if let Some(whole) = self.reassembler.push(header, payload, now) {
            // Only a first fragment shows its port, so all UDP is reassembled here, VXLAN or not.
            self.demultiplexer.deliver(&whole, &whole[ipv4::HEADER_LEN..], host);
        }
    }

    /// Delivers the frame that was held in case more of it came, and sends what was waiting for a handshake.
    pub(crate) fn finish_receiving(&mut self, outbox: &mut Outbox, host: &mut impl Host) {
        if let Some(coalescer) = &mut self.demultiplexer.coalescer {
            coalescer.flush(|offload, frame| host.deliver_frame(offload, frame));
        }
        self.session.send_held(outbox);
    }
}

/// Sorts the peer's UDP between the two interfaces.
struct Demultiplexer {
    vxlan: Vxlan,
    coalescer: Option<Coalescer>,
    loss: FrameLoss,
}

impl Demultiplexer {
    fn deliver(&mut self, packet: &[u8], datagram: &[u8], host: &mut impl Host) {
        if !self.vxlan.claims(datagram) {
            return host.deliver_packet(packet);
        }
        if self.loss.strikes() {
            return;
        }
        match (self.vxlan.parse(datagram), &mut self.coalescer) {
            (Some(frame), Some(coalescer)) => {
                coalescer.push(frame, |offload, frame| host.deliver_frame(offload, frame))
            }
            (Some(frame), None) => host.deliver_frame(Offload::default(), frame),
            (None, _) => tracing::trace!("dropped VXLAN that is malformed or of another network"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{Flow, bytes, damage, fragments, ipv4_packet, seeded, tso, udp_header};

    const ACK: u8 = 0x10;

    #[derive(Default)]
    struct Delivered {
        packets: Vec<Vec<u8>>,
        frames: Vec<(Offload, Vec<u8>)>,
    }

    impl Host for Delivered {
        fn deliver_packet(&mut self, packet: &[u8]) {
            self.packets.push(packet.to_vec());
        }

        fn deliver_frame(&mut self, offload: Offload, frame: &[u8]) {
            self.frames.push((offload, frame.to_vec()));
        }
    }

    /// A client and a server that have shaken hands. `outbox` holds what the client has sent since.
    struct Link {
        client: Engine,
        server: Engine,
        outbox: Outbox,
    }

    impl Link {
        fn new(mtu: u16, offload: bool) -> Self {
            let now = Instant::now();
            let [client, server] = Config::pair(([192, 0, 2, 1], 51820).into())
                .map(|config| Engine::new(&Config { mtu, ..config }, offload, now));
            let mut link = Self { client, server, outbox: Outbox::new() };
            link.client.tick(now, &mut link.outbox);
            carry(&mut link.outbox, &mut link.server);
            carry(&mut link.outbox, &mut link.client);
            link
        }

        fn arrivals(&mut self) -> Delivered {
            carry(&mut self.outbox, &mut self.server)
        }
    }

    fn carry(outbox: &mut Outbox, to: &mut Engine) -> Delivered {
        let mut delivered = Delivered::default();
        for (path, datagram) in outbox.take_all() {
            assert!(datagram.len() <= to.mtu + 32, "{} bytes would not fit the path", datagram.len());
            to.receive(&datagram, path, Instant::now(), outbox, &mut delivered);
        }
        to.finish_receiving(outbox, &mut delivered);
        delivered
    }

    #[test]
    fn the_server_may_talk_to_any_address_behind_the_client_but_has_only_its_own() {
        let mut link = Link::new(1370, true);
        link.arrivals();
        let (inward, stranger) = (udp_header(1), Ipv4Addr::new(10, 1, 0, 9));
        let outward = ipv4::Header { source: inward.destination, destination: inward.source, ..inward };
        let Link { client, server, outbox } = &mut link;
        let mut check = |from: &mut Engine, to: &mut Engine, header, is_carried: bool| {
            let packet = ipv4_packet(header, b"datagram");
            from.send_packet(&packet, outbox);
            assert_eq!(outbox.used() > 0, is_carried, "{header:?}");
            // As a peer that has no such scruples would.
            from.session.send(&packet, outbox);
            assert_eq!(carry(outbox, to).packets.len(), if is_carried { 2 } else { 0 }, "{header:?}");
        };
        check(client, server, inward, true);
        check(client, server, ipv4::Header { source: stranger, ..inward }, true);
        check(client, server, ipv4::Header { destination: stranger, ..inward }, false);
        check(server, client, outward, true);
        check(server, client, ipv4::Header { destination: stranger, ..outward }, true);
        check(server, client, ipv4::Header { source: stranger, ..outward }, false);
    }

    #[test]
    fn loss_at_either_end_takes_frames_and_spares_ip() {
        for lossy in [|link: &Link| link.client.frame_loss(), |link: &Link| link.server.frame_loss()] {
            let mut link = Link::new(1370, false);
            for (share, arrive) in [(1.0, 0..1), (0.5, 50..150), (0.0, 200..201)] {
                lossy(&link).set(share);
                link.client.send_packet(&ipv4_packet(udp_header(1), b"datagram"), &mut link.outbox);
                (0..200).for_each(|_| link.client.send_frame(Offload::default(), &[0; 60], &mut link.outbox));
                let arrivals = link.arrivals();
                assert!(arrive.contains(&arrivals.frames.len()), "{} at {share}", arrivals.frames.len());
                assert_eq!(arrivals.packets.len(), 1);
            }
        }
    }

    #[test]
    fn fragmented_udp_that_is_not_vxlan_reaches_the_ip_interface_whole() {
        let mut link = Link::new(1370, true);
        for piece in fragments(1, &[7; 4000], 1370) {
            link.client.send_packet(&piece, &mut link.outbox);
        }
        assert_eq!(link.arrivals().packets, [ipv4_packet(udp_header(1), &[7; 4000])]);
    }

    #[test]
    fn the_largest_tcp_frame_arrives_as_one_even_at_the_smallest_mtu() {
        let (mut link, payload) = (Link::new(256, true), vec![7; 65_000]);
        link.client.send_frame(tso(1460), &Flow::default().frame(0, ACK, &payload), &mut link.outbox);
        let frames = link.arrivals().frames;
        assert_eq!(frames.len(), 1);
        assert!(frames[0].1.ends_with(&payload));
    }

    #[test]
    fn a_host_without_offload_gets_finished_segments() {
        let (mut link, flow, payload) = (Link::new(1370, false), Flow::default(), [7; 5000]);
        link.client.send_frame(tso(1460), &flow.frame(0, ACK, &payload), &mut link.outbox);
        let finished: Vec<_> =
            flow.burst(&payload, 1280, 0).into_iter().map(|f| (Offload::default(), f)).collect();
        assert_eq!(link.arrivals().frames, finished);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_frame_crosses_unchanged_at_any_mtu(frame in bytes(14..1523), mtu in 256..1421u16) {
            let mut link = Link::new(mtu, true);
            link.client.send_frame(Offload::default(), &frame, &mut link.outbox);
            prop_assert_eq!(link.arrivals().frames, [(Offload::default(), frame)]);
        }

        #[test]
        fn a_peer_that_sends_damaged_packets_does_no_harm(damages in prop::collection::vec(damage(), 20)) {
            let (mut link, frame) = (Link::new(1370, true), Flow::default().frame(0, ACK, b"data"));
            let mut datagram = [&[0; 16], &frame[..]].concat();
            link.client.vxlan.write(&mut datagram);
            for damage in damages {
                link.client
                    .session
                    .send(&damage.apply(ipv4_packet(udp_header(1), &datagram)), &mut link.outbox);
            }
            link.arrivals();
            link.client.send_frame(Offload::default(), &frame, &mut link.outbox);
            prop_assert_eq!(link.arrivals().frames, [(Offload::default(), frame)]);
        }
    }
}
