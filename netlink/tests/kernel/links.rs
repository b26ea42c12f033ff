//! Devices, addresses, routes and per-interface settings.

use std::io::ErrorKind;
use std::net::UdpSocket;

use playpen_netlink::{Error, Namespace};

use crate::{output, shell, wait_for};

#[tokio::test]
async fn a_datagram_sent_inside_leaves_through_the_routed_tun() {
    let namespace = Namespace::create().unwrap();
    let tun = namespace.open_plain_tun("tun0").unwrap();
    let links = namespace.links().unwrap();
    links.disable_ipv6_autoconfiguration("tun0").await.unwrap();
    links.add_address("tun0", "10.0.0.1/32".parse().unwrap()).await.unwrap();
    links.set_up("tun0").await.unwrap();
    links.add_route("tun0", "10.0.1.0/24".parse().unwrap()).await.unwrap();
    let mut packet = [0; 100];
    assert_eq!(tun.read(&mut packet).unwrap_err().kind(), ErrorKind::WouldBlock);

    UdpSocket::from(namespace.udp_socket().unwrap()).send_to(b"hello", "10.0.1.7:9").unwrap();

    let length = wait_for("the packet", || tun.read(&mut packet).ok());
    assert_eq!(packet[12..20], [10, 0, 0, 1, 10, 0, 1, 7]);
    assert_eq!(&packet[28..length], b"hello");
}

#[tokio::test]
async fn an_equal_route_may_be_added_again_but_not_a_rival_one() {
    let namespace = Namespace::create().unwrap();
    let _devices = [namespace.open_tun("a").unwrap(), namespace.open_tun("b").unwrap()];
    let links = namespace.links().unwrap();
    links.set_up("a").await.unwrap();
    links.set_up("b").await.unwrap();
    let subnet = "10.0.0.1/24".parse().unwrap();
    links.add_address("a", ipnet::IpNet::V4(subnet)).await.unwrap();

    links.add_route("a", subnet).await.unwrap();
    links.add_route("a", subnet).await.unwrap();
    let message = links.add_route("b", subnet).await.unwrap_err().to_string();
    assert!(message.starts_with("cannot route 10.0.0.1/24 to b"), "{message}");
}

#[tokio::test]
async fn the_default_route_tells_the_mtu_of_its_link() {
    let namespace = Namespace::create().unwrap();
    let _tun = namespace.open_tun("eth0").unwrap();
    let links = namespace.links().unwrap();
    links.set_mtu("eth0", 1450).await.unwrap();
    links.set_up("eth0").await.unwrap();
    assert_eq!(links.default_route_mtu().await.unwrap(), None);

    links.add_route("eth0", "0.0.0.0/0".parse().unwrap()).await.unwrap();
    assert_eq!(links.default_route_mtu().await.unwrap(), Some(1450));
}

#[tokio::test]
async fn forwarding_and_spoofing_are_turned_off_through_netlink() {
    let namespace = Namespace::create().unwrap();
    let _tun = namespace.open_tun("wg0").unwrap();
    let links = namespace.links().unwrap();
    output(&mut shell(&namespace, "cd /proc/sys/net/ipv4/conf/wg0; echo 1 >forwarding; echo 0 >rp_filter"));

    links.disable_forwarding("wg0").await.unwrap();
    links.drop_spoofed("wg0").await.unwrap();

    let settings = output(&mut shell(&namespace, "cd /proc/sys/net/ipv4/conf/wg0; cat forwarding rp_filter"));
    assert_eq!(settings, "0\n1");
}

#[tokio::test]
async fn a_tap_goes_with_its_device_unless_it_is_persistent() {
    let namespace = Namespace::create().unwrap();
    let links = namespace.links().unwrap();
    namespace.make_persistent_tap("stays").unwrap();
    let tap = namespace.open_tap("goes").unwrap();
    assert!(tap.has_offload());
    drop(tap);

    links.set_up("stays").await.unwrap();
    // A process that another test is forking may hold the descriptor for a moment.
    wait_for("the tap to go", || {
        (!output(&mut shell(&namespace, "cat /proc/net/dev")).contains("goes")).then_some(())
    });
    let message = links.set_up("goes").await.unwrap_err().to_string();
    assert!(message.starts_with("cannot bring goes up: No such device"), "{message}");
}

#[test]
fn a_name_that_the_kernel_would_alter_is_refused() {
    let namespace = Namespace::create().unwrap();
    for name in ["", "sixteen-letters-", "tap%d", "a/b", "a\0b"] {
        assert!(matches!(namespace.open_tap(name), Err(Error::InvalidName(_))), "{name:?}");
    }
}

#[test]
fn links_without_a_runtime_is_an_error() {
    assert!(Namespace::create().unwrap().links().is_err());
}
