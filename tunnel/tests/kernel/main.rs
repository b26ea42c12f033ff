//! Real tunnels between real namespaces.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail as the tests that call them do")]

mod cable;
mod paths;
mod rig;

use std::net::{Ipv6Addr, UdpSocket};
use std::time::Duration;

use futures::FutureExt;
use playpen_netlink::Namespace;
use playpen_tunnel::{Config, Error, Tunnel, path_mtu};
use rig::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const MIB: usize = 1 << 20;

fn wait_for_any(sources: [&dyn std::os::fd::AsFd; 2]) {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN));
    let _ = poll(&mut sources, Some(&Timespec::try_from(POLL).unwrap()));
}

/// Relays a client's datagrams from `inside` to the server on port 51820, out of `outside`, and the answers
/// back. It loses one in every `loss`.
fn nat(inside: &UdpSocket, outside: UdpSocket, loss: usize) -> Background {
    let inside = inside.try_clone().unwrap();
    [&inside, &outside].iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    let mut buffer = [0; 2000];
    let mut client = None;
    let mut count = 0;
    let mut survives = move || {
        count += 1;
        count % loss != 0
    };
    Background::repeat(move || {
        wait_for_any([&inside, &outside]);
        if let Ok((length, from)) = inside.recv_from(&mut buffer)
            && survives()
        {
            client = Some(from);
            let _ = outside.send_to(&buffer[..length], "127.0.0.1:51820");
        }
        if let (Ok(length), Some(client)) = (outside.recv(&mut buffer), client)
            && survives()
        {
            let _ = inside.send_to(&buffer[..length], client);
        }
    })
}

#[tokio::test]
async fn tcp_crosses_the_ip_link() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_IP, 32 * MIB);
}

#[tokio::test]
async fn a_bulk_transfer_crosses_the_cable_intact() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, 64 * MIB);
}

#[tokio::test]
async fn tcp_over_ipv6_crosses_the_cable_intact() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    ip(&client.namespace, "address add fd00::2/64 dev vxlan0 nodad");
    ip(&server.namespace, "address add fd00::1/64 dev vxlan0 nodad");
    assert_tcp_echoes(&client.namespace, &server.namespace, "fd00::1".parse::<Ipv6Addr>().unwrap(), 8 * MIB);
}

#[tokio::test]
async fn full_size_datagrams_cross_a_narrower_tunnel_both_ways() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    assert_full_datagrams_cross(&client.namespace, &server.namespace);
}

/// The guest stands in for firmware: its tap has no offload, and its kernel checks every checksum.
#[tokio::test]
async fn a_guest_behind_the_bridge_gets_only_finished_frames() {
    let (client, runner) = Underlay::new(1450).await.connect().await;
    ip(&runner.namespace, "address flush dev vxlan0");
    let guest = Namespace::create().unwrap();
    let tap = runner.namespace.open_plain_tap("tap0").unwrap();
    let nic = guest.open_plain_tap("eth0").unwrap();
    runner.namespace.links().unwrap().add_sealed_bridge("br0", &["vxlan0", "tap0"]).await.unwrap();
    ip(&guest, &format!("address add {SERVER_LAN}/24 dev eth0"));
    ip(&guest, "link set eth0 up");
    let mut frame = vec![0; 70_000];
    let _qemu = Background::repeat(move || {
        wait_for_any([&tap, &nic]);
        for (from, to) in [(&tap, &nic), (&nic, &tap)] {
            if let Ok(length) = from.read(&mut frame) {
                assert!(length <= 1514, "a frame of {length} bytes");
                to.write(&frame[..length]).unwrap();
            }
        }
    });

    assert_full_datagrams_cross(&client.namespace, &guest);
    assert_tcp_echoes(&client.namespace, &guest, SERVER_LAN, 8 * MIB);

    // Retransmission could hide a few wrong checksums, so ask the guest's kernel whether it saw any.
    let mut command = std::process::Command::new("grep");
    guest.enter(command.args(["^Tcp:", "/proc/net/snmp"]));
    let counters = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(counters.contains("InCsumErrors\n") && counters.ends_with(" 0\n"), "{counters}");
}

#[tokio::test]
async fn the_kernels_own_vxlan_is_a_valid_peer() {
    let underlay = Underlay::new(1450).await;
    // With its own VXLAN on another port, this end is plain WireGuard, and port 4789 reaches its kernel.
    let stock = End::start(Config { vxlan_port: 1, ..server_config() }, underlay.bind("0.0.0.0:51820")).await;
    ip(&stock.namespace, "address flush dev vxlan0");
    ip(&stock.namespace, "link add stock0 up mtu 1500 type vxlan id 12001 remote 10.88.0.2 dstport 4789");
    ip(&stock.namespace, &format!("address add {SERVER_LAN}/24 dev stock0"));
    let client = End::start(client_config("127.0.0.1:51820"), underlay.bind("0.0.0.0:0")).await;
    stock.established().await;

    assert_full_datagrams_cross(&client.namespace, &stock.namespace);
    assert_tcp_echoes(&client.namespace, &stock.namespace, SERVER_LAN, 4 * MIB);
}

#[tokio::test]
async fn a_dual_stack_server_serves_either_family_on_a_path_of_any_width() {
    for mtu in [1450, 1280] {
        for (local, endpoint) in
            [("0.0.0.0:0", "127.0.0.1:51820"), ("[::]:0", "[::1]:51820"), ("[::]:0", "127.0.0.1:51820")]
        {
            let underlay = Underlay::new(mtu).await;
            let (client, server) = connect(underlay.bind(local), underlay.bind("[::]:51820"), endpoint).await;
            assert_full_datagrams_cross(&client.namespace, &server.namespace);
            assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, MIB);
        }
    }
}

#[tokio::test]
async fn a_server_answers_from_the_address_that_it_was_called_by() {
    for local in ["0.0.0.0:51820", "[::]:51820"] {
        let underlay = Underlay::new(1450).await;
        // Like a NAT, a connected socket hears no other address.
        let socket = underlay.bind("127.0.0.1:0");
        socket.connect("127.0.0.7:51820").unwrap();
        connect(socket, underlay.bind(local), "127.0.0.7:51820").await;
    }
}

#[tokio::test]
async fn a_wrong_key_gets_nothing() {
    let underlay = Underlay::new(1450).await;
    let wire = underlay.bind("127.0.0.1:1000");
    let server = underlay.bind("0.0.0.0:51820");
    let server = End::start(server_config(), server).await;
    let wrong = Config { private_key: [99; 32], ..client_config("127.0.0.1:1000") };
    let stranger = End::start(wrong, underlay.bind("0.0.0.0:0")).await;
    let mut initiation = [0; 148];
    let witness = underlay.bind("127.0.0.1:0");
    wire.recv(&mut initiation).unwrap();
    witness.send_to(&initiation, "127.0.0.1:51820").unwrap();

    // The server takes datagrams in order, so once it has answered a later one it has decided on that.
    let client = End::start(client_config("127.0.0.1:51820"), underlay.bind("0.0.0.0:0")).await;
    client.established().await;

    witness.set_nonblocking(true).unwrap();
    assert!(witness.recv(&mut initiation).is_err());
    assert!(stranger.tunnel.established().now_or_never().is_none());
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_IP, 1000);
}

#[tokio::test]
async fn a_client_whose_port_changes_carries_on() {
    let underlay = Underlay::new(1450).await;
    let inside = underlay.bind("127.0.0.1:1000");
    let before = nat(&inside, underlay.bind("127.0.0.1:2001"), usize::MAX);
    let (client, server) =
        connect(underlay.bind("0.0.0.0:0"), underlay.bind("0.0.0.0:51820"), "127.0.0.1:1000").await;
    assert_full_datagrams_cross(&client.namespace, &server.namespace);

    drop(before);
    let _after = nat(&inside, underlay.bind("127.0.0.1:2002"), usize::MAX);

    assert_full_datagrams_cross(&client.namespace, &server.namespace);
}

#[tokio::test]
async fn a_transfer_survives_loss() {
    let underlay = Underlay::new(1450).await;
    let _nat = nat(&underlay.bind("127.0.0.1:1000"), underlay.bind("127.0.0.1:0"), 100);
    let (client, server) =
        connect(underlay.bind("0.0.0.0:0"), underlay.bind("0.0.0.0:51820"), "127.0.0.1:1000").await;
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, 2 * MIB);
}

#[tokio::test]
async fn a_client_that_starts_before_its_server_connects_once_that_is_there() {
    let underlay = Underlay::new(1450).await;
    let socket = underlay.bind("0.0.0.0:51820");
    let client = End::start(client_config("127.0.0.1:51820"), underlay.bind("0.0.0.0:0")).await;
    socket.recv(&mut [0; 148]).unwrap();

    let _server = End::start(server_config(), socket).await;

    client.established().await;
}

#[tokio::test]
async fn garbage_datagrams_do_no_harm() {
    let underlay = Underlay::new(1450).await;
    let (client, server) =
        connect(underlay.bind("0.0.0.0:1000"), underlay.bind("0.0.0.0:51820"), "127.0.0.1:51820").await;
    let stranger = underlay.bind("127.0.0.1:0");
    let _garbage = Background::repeat(move || {
        for (kind, length) in
            (0..6).flat_map(|kind| [0, 1, 4, 32, 64, 92, 148, 1400, 65_507].map(|n| (kind, n)))
        {
            let datagram = [&[kind, 0, 0, 0], &noise(length)[..]].concat();
            for port in [1000, 51820] {
                stranger.send_to(&datagram[..length], ("127.0.0.1", port)).unwrap();
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    });

    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, 8 * MIB);
    assert!([client, server].iter().all(|end| end.tunnel.failed().now_or_never().is_none()));
}

#[tokio::test]
async fn an_interface_may_go_down_but_deleting_it_is_a_failure() {
    let (client, server) = Underlay::new(1450).await.connect().await;
    ip(&server.namespace, "link set vxlan0 down");
    bind(&client.namespace, (CLIENT_LAN, 0).into()).send_to(b"lost", (SERVER_LAN, 9)).unwrap();
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_IP, 1000);

    ip(&server.namespace, "link delete vxlan0");

    let error = tokio::time::timeout(DEADLINE, server.tunnel.failed()).await.unwrap();
    assert!(matches!(&error, Error::InterfaceDeleted(name) if name == "vxlan0"), "{error}");
}

#[tokio::test]
async fn an_ipv6_endpoint_needs_an_ipv6_socket() {
    let underlay = Underlay::new(1450).await;
    let namespace = Namespace::create().unwrap();
    let ip = namespace.open_tun("wg0").unwrap();
    let ethernet = namespace.open_tap("vxlan0").unwrap();
    let error = Tunnel::start(client_config("[::1]:51820"), underlay.bind("0.0.0.0:0"), ip, vec![ethernet])
        .unwrap_err();
    assert!(error.to_string().contains("bind it to [::]"), "{error}");
}

#[test]
fn the_path_mtu_is_that_of_the_route() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let loopback: u32 = std::fs::read_to_string("/sys/class/net/lo/mtu").unwrap().trim().parse().unwrap();
    assert_eq!(path_mtu(socket.local_addr().unwrap()).unwrap(), loopback.min(65_535));
    socket.set_nonblocking(true).unwrap();
    assert!(socket.recv(&mut [0; 1]).is_err());
}
