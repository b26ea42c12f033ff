use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::packet::samples::{Flow, bytes, damage, fragments, ipv4_packet, seeded, tso, udp_header};

const ACK: u8 = 0x10;

#[derive(Default)]
struct Delivered {
    packets: Vec<Vec<u8>>,
    frames: Vec<(Offload, Vec<u8>)>,
    /// That of each frame.
    cables: Vec<usize>,
}

impl Host for Delivered {
    fn deliver(&mut self, side: Side, offload: Offload, bytes: &[u8]) {
        match side {
            Side::Ip => self.packets.push(bytes.to_vec()),
            Side::Cable(cable) => {
                self.cables.push(cable);
                self.frames.push((offload, bytes.to_vec()));
            }
        }
    }
}

/// A client and a server that have shaken hands. `outbox` holds what the client has sent since.
struct Link {
    client: Engine,
    server: Engine,
    outbox: Outbox,
    now: Instant,
}

impl Link {
    fn new(mtu: u16, offload: bool) -> Self {
        let now = Instant::now();
        let [client, server] = Config::pair(([192, 0, 2, 1], 51820).into())
            .map(|config| Engine::new(&Config { mtu, ..config }, 2, offload, now));
        let mut link = Self { client, server, outbox: Outbox::new(), now };
        link.client.handle_timeout(now, &mut link.outbox);
        carry(&mut link.outbox, &mut link.server, now);
        carry(&mut link.outbox, &mut link.client, now);
        // Each end's probes, which nobody answers here.
        carry(&mut link.outbox, &mut link.server, now);
        link.outbox.take_all();
        link
    }

    fn send_frame(&mut self, offload: Offload, frame: &[u8]) {
        self.client.send_frame(0, offload, &mut [&[0; HEADROOM], frame].concat(), &mut self.outbox);
    }

    fn arrivals(&mut self) -> Delivered {
        carry(&mut self.outbox, &mut self.server, self.now)
    }
}

fn carry(outbox: &mut Outbox, to: &mut Engine, now: Instant) -> Delivered {
    let mut delivered = Delivered::default();
    for (path, datagram) in outbox.take_all() {
        assert!(datagram.len() <= to.mtu() + 32, "{} bytes would not fit the path", datagram.len());
        to.receive(&datagram, path, now, outbox, &mut delivered);
    }
    to.finish_receiving(now, outbox, &mut delivered);
    delivered
}

#[test]
fn the_server_may_talk_to_any_address_behind_the_client_but_has_only_its_own() {
    let mut link = Link::new(1370, true);
    let inward = udp_header(1);
    let stranger = Ipv4Addr::new(10, 1, 0, 9);
    let outward = ipv4::Header { source: inward.destination, destination: inward.source, ..inward };
    let Link { client, server, outbox, now } = &mut link;
    let mut check = |from: &mut Engine, to: &mut Engine, header, is_carried: bool| {
        let packet = ipv4_packet(header, b"datagram");
        from.send_packet(Offload::default(), &mut packet.clone(), outbox);
        assert_eq!(outbox.used() > 0, is_carried, "{header:?}");
        // As a peer that has no such scruples would.
        from.session.send(&packet, outbox);
        assert_eq!(carry(outbox, to, *now).packets.len(), if is_carried { 2 } else { 0 }, "{header:?}");
    };
    check(client, server, inward, true);
    check(client, server, ipv4::Header { source: stranger, ..inward }, true);
    check(client, server, ipv4::Header { destination: stranger, ..inward }, false);
    check(server, client, outward, true);
    check(server, client, ipv4::Header { destination: stranger, ..outward }, true);
    check(server, client, ipv4::Header { source: stranger, ..outward }, false);
}

#[test]
fn each_cable_keeps_its_frames_and_its_loss_to_itself() {
    let mut link = Link::new(1370, true);
    // Together they would be one TCP frame.
    let send_on_each = |link: &mut Link| {
        for (cable, sequence) in [(0, 0), (1, 100), (1, 200), (0, 300)] {
            let mut buffer = [&[0; HEADROOM][..], &Flow::default().frame(sequence, ACK, &[7; 100])].concat();
            link.client.send_frame(cable, Offload::default(), &mut buffer, &mut link.outbox);
        }
        let mut cables = link.arrivals().cables;
        cables.dedup();
        cables
    };
    assert_eq!(send_on_each(&mut link), [0, 1, 0]);
    link.server.cables()[1].loss.set(1.0);
    assert_eq!(send_on_each(&mut link), [0]);
    link.server.delivery.cables.truncate(0);
    assert_eq!(send_on_each(&mut link), [0; 0]);
}

#[test]
fn loss_at_either_end_takes_frames_and_spares_ip() {
    for lossy in [
        |link: &Link| link.client.cables()[0].loss.clone(),
        |link: &Link| link.server.cables()[0].loss.clone(),
    ] {
        let mut link = Link::new(1370, false);
        for (share, arrive) in [(1.0, 0..1), (0.5, 50..150), (0.0, 200..201)] {
            lossy(&link).set(share);
            link.client.send_packet(
                Offload::default(),
                &mut ipv4_packet(udp_header(1), b"datagram"),
                &mut link.outbox,
            );
            (0..200).for_each(|_| link.send_frame(Offload::default(), &[0; 60]));
            let arrivals = link.arrivals();
            assert!(arrive.contains(&arrivals.frames.len()), "{} at {share}", arrivals.frames.len());
            assert_eq!(arrivals.packets.len(), 1);
        }
    }
}

#[test]
fn fragmented_udp_that_is_not_vxlan_reaches_the_ip_interface_whole() {
    let mut link = Link::new(1370, true);
    for mut piece in fragments(1, &[7; 4000], 1370) {
        link.client.send_packet(Offload::default(), &mut piece, &mut link.outbox);
    }
    assert_eq!(link.arrivals().packets, [ipv4_packet(udp_header(1), &[7; 4000])]);
}

#[test]
fn the_largest_tcp_frame_arrives_as_one_even_at_the_smallest_mtu() {
    let mut link = Link::new(256, true);
    let payload = vec![7; 65_000];
    link.send_frame(tso(1460), &Flow::default().frame(0, ACK, &payload));
    let frames = link.arrivals().frames;
    assert_eq!(frames.len(), 1);
    assert!(frames[0].1.ends_with(&payload));
}

#[test]
fn a_host_without_offload_gets_finished_segments() {
    let mut link = Link::new(1370, false);
    let flow = Flow::default();
    let payload = [7; 5000];
    link.send_frame(tso(1460), &flow.frame(0, ACK, &payload));
    let finished: Vec<_> =
        flow.burst(&payload, 1280, 0).into_iter().map(|f| (Offload::default(), f)).collect();
    assert_eq!(link.arrivals().frames, finished);
}

#[test]
fn a_fragmented_answer_to_a_probe_sets_the_mtu_and_never_reaches_the_host() {
    let mut link = Link::new(1370, true);
    let header = ipv4::Header { protocol: ipv4::ICMP, ..udp_header(7) };
    let mut answer = probe::request(header, 1, 1370);
    answer[ipv4::HEADER_LEN] = 0;
    fragment(header, &mut answer, 1004, |piece| {
        link.client.send_packet(Offload::default(), &mut piece.to_vec(), &mut link.outbox)
    });
    let ping = ipv4_packet(ipv4::Header { id: 8, ..header }, &[0; 64]);
    link.client.send_packet(Offload::default(), &mut ping.clone(), &mut link.outbox);

    assert_eq!(link.arrivals().packets, [ping]);
    assert_eq!(link.server.mtu(), 1004);
}

#[test]
fn an_ip_packet_is_fragmented_for_a_path_that_proved_narrower() {
    let mut link = Link::new(1370, true);
    link.client.mtu.note_answer(1, 500);
    let mut packet = ipv4_packet(ipv4::Header { dont_fragment: true, ..udp_header(1) }, &[7; 1350]);
    link.client.send_packet(Offload::default(), &mut packet, &mut link.outbox);
    assert_eq!(link.outbox.front().map(|batch| batch.size), Some(532));
    assert_eq!(link.arrivals().packets, [ipv4_packet(udp_header(1), &[7; 1350])]);
}

#[test]
fn tcp_on_the_ip_link_is_cut_to_fit_and_arrives_merged() {
    let mut link = Link::new(1370, true);
    let mut packet = Flow::default().frame(0, ACK, &[7; 20_000]).split_off(14);
    packet[16..20].copy_from_slice(&udp_header(1).destination.octets());
    link.client.send_packet(tso(1400), &mut packet.clone(), &mut link.outbox);
    assert_eq!(link.outbox.front().map(|batch| batch.size), Some(1370 + 32));
    let [merged] = link.arrivals().packets.try_into().unwrap();
    assert_eq!((&merged[..10], &merged[40..]), (&packet[..10], &packet[40..]));
}

#[test]
fn large_frames_fill_their_batches_and_arrive_unpadded() {
    for (length, batches) in [(60_000, 5), (10_000, 4)] {
        let mut link = Link::new(1370, true);
        let frame = Flow::default().frame(0, ACK, &vec![7; length]);
        (0..4).for_each(|_| link.send_frame(tso(1448), &frame));
        assert_eq!(link.outbox.batches(), batches);
        let arrived =
            Vec::from_iter(link.arrivals().frames.into_iter().map(|(_, mut frame)| frame.split_off(54)));
        assert_eq!(arrived, vec![vec![7; length]; 4]);
    }
}

/// Wakes `end` only when it asks, for `time`. Returns the milliseconds at which it sent probes.
fn probe_times(end: &mut Engine, start: Instant, time: Duration) -> Vec<u128> {
    let mut outbox = Outbox::new();
    let mut times = Vec::new();
    while let Some(due) = end.poll_timeout().filter(|due| *due < start + time) {
        end.handle_timeout(due, &mut outbox);
        assert!(end.poll_timeout().is_none_or(|next| next > due), "the loop would spin");
        if outbox.take_all().iter().any(|(path, _)| path.is_probe) {
            times.push((due - start).as_millis());
        }
    }
    times
}

#[test]
fn it_asks_to_be_woken_for_each_round_of_probes_and_for_a_recheck_only_after_large_packets() {
    let minute = Duration::from_secs(60);
    let mut idle = Link::new(1370, true);
    assert_eq!(probe_times(&mut idle.client, idle.now, minute), [200, 400, 600, 800]);

    let mut used = Link::new(1370, true);
    used.client.mtu.note_answer(1, 1370);
    used.send_frame(Offload::default(), &[0; 1000]);
    assert_eq!(probe_times(&mut used.client, used.now, minute), [10_000, 10_200, 10_400, 10_600, 10_800]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_frame_crosses_unchanged_at_any_mtu(frame in bytes(14..1523), mtu in 256..1421u16) {
        let mut link = Link::new(mtu, true);
        link.send_frame(Offload::default(), &frame);
        prop_assert_eq!(link.arrivals().frames, [(Offload::default(), frame)]);
    }

    #[test]
    fn a_peer_that_sends_damaged_packets_does_no_harm(damages in prop::collection::vec(damage(), 20)) {
        let mut link = Link::new(1370, true);
        let frame = Flow::default().frame(0, ACK, b"data");
        let mut datagram = [&[0; 16], &frame[..]].concat();
        link.client.vxlan.write(0, &mut datagram);
        for damage in damages {
            link.client
                .session
                .send(&damage.apply(ipv4_packet(udp_header(1), &datagram)), &mut link.outbox);
        }
        link.arrivals();
        link.send_frame(Offload::default(), &frame);
        prop_assert_eq!(link.arrivals().frames, [(Offload::default(), frame)]);
    }
}
