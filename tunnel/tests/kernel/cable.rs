//! What a real cable carries besides plain unicast, and recording it.

use std::io::{IoSlice, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use playpen_netlink::{Device, Namespace};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::MIB;
use crate::rig::*;

fn assert_arrives(from: &UdpSocket, to: &UdpSocket, address: impl Into<SocketAddr>, length: usize) {
    let mut received = [0; 2000];
    from.send_to(&noise(length), address.into()).unwrap();
    let count = to.recv(&mut received).unwrap();
    assert_eq!(received[..count], noise(length));
}

/// The Internet checksum's sum, which is all ones over something intact.
fn sum(parts: &[&[u8]]) -> u16 {
    let bytes = parts.concat();
    let total: u64 =
        bytes.chunks(2).map(|pair| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0))).sum();
    ((total - 1) % 0xffff + 1) as u16
}

/// The payload of an IPv4 packet with TCP, whose checksums must be right.
fn checked_tcp_payload(packet: &[u8]) -> &[u8] {
    let (header, segment) = packet.split_at(20);
    assert_eq!(sum(&[header]), 0xffff);
    assert_eq!(sum(&[&header[12..], &[0, 6], &(segment.len() as u16).to_be_bytes(), segment]), 0xffff);
    &segment[usize::from(segment[12] >> 4) * 4..]
}

#[tokio::test]
async fn full_size_broadcast_and_multicast_cross_both_ways() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    let group = Ipv4Addr::new(239, 1, 2, 3);
    for (from, source, to, member) in
        [(&client, CLIENT_LAN, &server, SERVER_LAN), (&server, SERVER_LAN, &client, CLIENT_LAN)]
    {
        let sender = bind(&from.namespace, (source, 0).into());
        let receiver = bind(&to.namespace, (Ipv4Addr::UNSPECIFIED, 67).into());
        sender.set_broadcast(true).unwrap();
        receiver.join_multicast_v4(&group, &member).unwrap();
        for address in [Ipv4Addr::BROADCAST, group] {
            assert_arrives(&sender, &receiver, (address, 67), 1472);
        }
    }
}

#[tokio::test]
async fn full_size_ipv6_packets_cross_both_ways() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    let [a, b] = [(&client, "fd00::2"), (&server, "fd00::1")].map(|(end, address)| {
        ip(&end.namespace, &format!("address add {address}/64 dev vxlan0 nodad"));
        bind(&end.namespace, (address.parse::<Ipv6Addr>().unwrap(), 0).into())
    });
    assert_arrives(&a, &b, b.local_addr().unwrap(), 1452);
    assert_arrives(&b, &a, a.local_addr().unwrap(), 1452);
}

#[tokio::test]
async fn a_tap_without_offload_works_with_one_that_has_it() {
    let underlay = Underlay::new(1450).await;
    let server =
        End::start_with(server_config(), underlay.bind("0.0.0.0:51820"), Namespace::open_plain_tap).await;
    let client = End::start(client_config("127.0.0.1:51820"), underlay.bind("0.0.0.0:0")).await;
    server.established().await;
    assert_full_datagrams_cross(&client.namespace, &server.namespace);
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, 8 * MIB);
}

/// Not every kernel has VLAN interfaces, so the frames are made by hand and go in and out by bridged taps.
#[tokio::test]
async fn vlan_tags_survive_on_full_frames_and_on_every_segment_of_a_large_one() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    let sender = client.namespace.open_tap("tap0").unwrap();
    let receiver = server.namespace.open_plain_tap("tap0").unwrap();
    for end in [&client, &server] {
        end.namespace.links().unwrap().add_sealed_bridge("br0", &["vxlan0", "tap0"]).await.unwrap();
    }
    let tagged = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x81, 0, 0, 42];
    let next_tagged = |tap: &Device| loop {
        let mut frame = vec![0; 70_000];
        let deadline = Timespec::try_from(DEADLINE).unwrap();
        assert_eq!(poll(&mut [PollFd::new(tap, PollFlags::IN)], Some(&deadline)), Ok(1));
        let length = tap.read(&mut frame).unwrap();
        if let Some(rest) = frame[..length].strip_prefix(&tagged) {
            break rest.to_vec();
        }
    };
    let send = |virtio: &[u8], rest: &[u8]| {
        sender.write_vectored(&[virtio, &tagged, rest].map(IoSlice::new)).unwrap()
    };

    let experimental = [&[0x88, 0xb5], &noise(1500)[..]].concat();
    send(&[0; 10], &experimental);
    assert_eq!(next_tagged(&receiver), experimental);

    let payload = noise(40_000);
    let addresses = [10, 0, 0, 2, 10, 0, 0, 1];
    let mut ip =
        [&[0x45, 0][..], &40_040u16.to_be_bytes(), &[0, 1, 0x40, 0, 64, 6, 0, 0], &addresses].concat();
    let checksum = !sum(&[&ip]);
    ip[10..12].copy_from_slice(&checksum.to_be_bytes());
    let partial = sum(&[&addresses, &[0, 6], &40_020u16.to_be_bytes()]).to_be_bytes();
    let tcp = [&[0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1, 0x50, 0x18, 1, 0][..], &partial, &[0, 0]].concat();
    // A checksum to finish, and TCP over IPv4 to cut: the headers' length, the segments', and where to sum.
    let virtio = [&[1, 1], [58, 1460, 38, 16].map(u16::to_ne_bytes).as_flattened()].concat();
    send(&virtio, &[&[8, 0], &ip[..], &tcp, &payload].concat());
    let mut received = Vec::new();
    while received.len() < payload.len() {
        received.extend_from_slice(checked_tcp_payload(&next_tagged(&receiver)[2..]));
    }
    assert!(received == payload);
}

#[tokio::test]
async fn a_capture_holds_both_directions_as_finished_wire_frames() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    let (mut reader, writer) = std::io::pipe().unwrap();
    let capture = client.tunnel.cables()[0].capture(writer).unwrap();
    // Nobody reads the pipe yet, and the cable does not care.
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, MIB);
    let reader = std::thread::spawn(move || {
        let mut file = Vec::new();
        reader.read_to_end(&mut file).map(|_| file).unwrap()
    });
    let captured = capture.finish().unwrap();
    let file = reader.join().unwrap();

    let mut records = &file[24..];
    let mut frames = 0;
    let mut bytes_from = [0; 2];
    while let Some((header, rest)) = records.split_first_chunk::<16>() {
        let frame;
        (frame, records) = rest.split_at(u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize);
        assert!(frame.len() <= 1514);
        if frame[12..14] == [8, 0] && frame[23] == 6 {
            bytes_from[usize::from(frame[26..30] == CLIENT_LAN.octets())] +=
                checked_tcp_payload(&frame[14..]).len();
        }
        frames += 1;
    }
    assert_eq!((captured.frames, captured.dropped), (frames, 0));
    assert!(bytes_from.iter().all(|&bytes| bytes >= MIB), "{bytes_from:?}");
}
