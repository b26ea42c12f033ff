//! The sealed bridge, tried with raw frames.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use playpen_netlink::{Device, Namespace};
use socket2::Socket;

use crate::{output, shell, wait_for};

type Mac = [u8; 6];

const GUEST: Mac = [2, 0, 0, 0, 0, 1];
const BROADCAST: Mac = [0xff; 6];
const POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 2);
const TUNNEL_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 88, 0, 1);
const PORT: u16 = 7777;

/// A runner's network: an uplink with the default route, a tunnel, and the bridge with its two ports.
struct Pod {
    namespace: Namespace,
    uplink: Device,
    tunnel: Device,
    left: Device,
    right: Device,
}

impl Pod {
    async fn new() -> Self {
        let namespace = Namespace::create().unwrap();
        // The worst that a namespace may inherit from its host.
        output(&mut shell(
            &namespace,
            "cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 2 >conf/all/rp_filter",
        ));
        let [uplink, tunnel] = ["eth0", "wg0"].map(|name| namespace.open_plain_tun(name).unwrap());
        let [left, right] = ["left", "right"].map(|name| namespace.open_plain_tap(name).unwrap());
        let links = namespace.links().unwrap();
        links.set_up("lo").await.unwrap();
        for (name, address) in [("eth0", POD_ADDRESS), ("wg0", TUNNEL_ADDRESS)] {
            links.disable_ipv6_autoconfiguration(name).await.unwrap();
            links.add_address(name, ipnet::Ipv4Net::new(address, 24).unwrap().into()).await.unwrap();
            links.set_up(name).await.unwrap();
        }
        links.add_route("eth0", "0.0.0.0/0".parse().unwrap()).await.unwrap();
        links.add_sealed_bridge("br0", &["left", "right"]).await.unwrap();

        let pod = Self { namespace, uplink, tunnel, left, right };
        // The kernel notices a port's carrier a moment after it comes up.
        let probe = frame(BROADCAST, 0x88b5, &[0; 46]);
        wait_for("the bridge to forward", || pod.left.write(&probe).ok().and_then(|_| read(&pod.right)));
        pod
    }

    /// Writes frames to the left port, and returns those that left by the right one.
    fn cross(&self, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let last = frame(BROADCAST, 0x88b5, &[1; 46]);
        for frame in frames.iter().chain([&last]) {
            self.left.write(frame).unwrap();
        }
        std::iter::repeat_with(|| wait_for("a frame", || read(&self.right)))
            .take_while(|f| *f != last)
            .collect()
    }

    /// The bridge takes the lowest of its ports' addresses, so these two include its own.
    fn local_macs(&self) -> [Mac; 2] {
        [&self.left, &self.right].map(hardware_address)
    }
}

#[allow(unsafe_code, reason = "a tap's address is read by ioctl")]
fn hardware_address(tap: &Device) -> Mac {
    use std::os::fd::{AsFd, AsRawFd};
    // SAFETY: zeroes are a valid `ifreq`, and SIOCGIFHWADDR fills in its `ifru_hwaddr`.
    let address = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        assert_eq!(libc::ioctl(tap.as_fd().as_raw_fd(), libc::SIOCGIFHWADDR as _, &raw mut request), 0);
        request.ifr_ifru.ifru_hwaddr
    };
    std::array::from_fn(|index| address.sa_data[index].to_ne_bytes()[0])
}

fn read(device: &Device) -> Option<Vec<u8>> {
    let mut buffer = [0; 2048];
    device.read(&mut buffer).ok().map(|length| buffer[..length].to_vec())
}

fn frame(destination: Mac, ethertype: u16, payload: &[u8]) -> Vec<u8> {
    [&destination[..], &GUEST, &ethertype.to_be_bytes(), payload].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.chunks(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
    (!((sum % 0xffff) as u16)).to_be_bytes()
}

fn udp(source: Ipv4Addr, destination: Ipv4Addr) -> Vec<u8> {
    let [high, low] = PORT.to_be_bytes();
    let mut packet =
        [&[0x45, 0, 0, 30, 0, 0, 0, 0, 64, 17, 0, 0][..], &source.octets(), &destination.octets()].concat();
    let sum = checksum(&packet);
    packet[10..12].copy_from_slice(&sum);
    packet.extend([high, low, high, low, 0, 10, 0, 0, b'h', b'i']);
    packet
}

fn arp_request(source: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    [&[0, 1, 8, 0, 6, 4, 0, 1][..], &GUEST, &source.octets(), &[0; 6], &target.octets()].concat()
}

fn ping6(destination: Ipv6Addr) -> Vec<u8> {
    let addresses = [Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets(), destination.octets()].concat();
    let [high, low] = checksum(&[&addresses[..], &[0, 8, 0, 58, 128, 0]].concat());
    [&[0x60, 0, 0, 0, 0, 8, 58, 255][..], &addresses, &[128, 0, high, low, 0, 0, 0, 0]].concat()
}

fn link_local([a, b, c, d, e, f]: Mac) -> Ipv6Addr {
    Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f])
}

#[tokio::test]
async fn every_kind_of_frame_crosses_unchanged() {
    let pod = Pod::new().await;
    let other = [2, 0, 0, 0, 0, 2];
    let group = |last| [0x01, 0x80, 0xc2, 0, 0, last];
    let frames = [
        frame(other, 0x88b5, &[7; 1500]),
        frame(other, 0x8100, &[&[0, 42, 0x88, 0xb5][..], &[7; 1500]].concat()),
        frame(GUEST, 0x9000, &[7; 46]),
        frame(BROADCAST, 0x0800, &udp(Ipv4Addr::UNSPECIFIED, Ipv4Addr::BROADCAST)),
        frame(BROADCAST, 0x0806, &arp_request(Ipv4Addr::UNSPECIFIED, POD_ADDRESS)),
        frame([1, 0, 0x5e, 1, 2, 3], 0x0800, &udp(POD_ADDRESS, Ipv4Addr::new(239, 1, 2, 3))),
        frame([0x33, 0x33, 0, 0, 0, 1], 0x86dd, &ping6("ff02::1".parse().unwrap())),
        frame(group(0x00), 46, &[0x42; 46]),
        frame(group(0x02), 0x8809, &[1; 110]),
        frame(group(0x03), 0x888e, &[1; 46]),
        frame(group(0x0e), 0x88cc, &[1; 46]),
    ];
    assert_eq!(pod.cross(&frames), frames);
}

#[tokio::test]
async fn the_local_stack_neither_hears_nor_answers_the_guest() {
    let pod = Pod::new().await;
    let listener = Socket::from(pod.namespace.udp_socket().unwrap());
    listener.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, PORT)).into()).unwrap();
    listener.set_nonblocking(true).unwrap();
    let listener = UdpSocket::from(listener);

    let [neighbour, client, stranger] = [[10, 1, 0, 9], [10, 88, 0, 2], [192, 0, 2, 9]].map(Ipv4Addr::from);
    let sources = [Ipv4Addr::UNSPECIFIED, neighbour, client, stranger, POD_ADDRESS];
    let all_hosts = Ipv4Addr::new(224, 0, 0, 1);
    let targets =
        [POD_ADDRESS, TUNNEL_ADDRESS, Ipv4Addr::LOCALHOST, Ipv4Addr::BROADCAST, all_hosts, neighbour];
    for mac in pod.local_macs().into_iter().chain([BROADCAST, [0x01, 0x80, 0xc2, 0, 0, 1]]) {
        let mut frames = vec![frame(mac, 0x86dd, &ping6("ff02::1".parse().unwrap()))];
        frames.extend(pod.local_macs().map(|owner| frame(mac, 0x86dd, &ping6(link_local(owner)))));
        for (source, target) in sources.into_iter().flat_map(|source| targets.map(|target| (source, target)))
        {
            frames.push(frame(mac, 0x0800, &udp(source, target)));
            frames.push(frame(mac, 0x8100, &[&[0, 0, 8, 0][..], &udp(source, target)].concat()));
            frames.push(frame(mac, 0x0806, &arp_request(source, target)));
        }
        for crossed in pod.cross(&frames) {
            assert_eq!(crossed[6..12], GUEST, "the stack sent {crossed:02x?}");
        }
    }

    assert_eq!(listener.recv_from(&mut [0; 16]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    for device in [&pod.left, &pod.right, &pod.uplink, &pod.tunnel] {
        assert_eq!(read(device), None, "the stack sent something out of {}", device.name());
    }
    let addresses = output(&mut shell(&pod.namespace, "cat /proc/net/if_inet6"));
    assert!(addresses.lines().all(|line| line.ends_with(" lo")), "{addresses}");

    // The same packet does arrive by an ordinary link, so the silence above is the bridge's doing.
    pod.uplink.write(&udp(neighbour, POD_ADDRESS)).unwrap();
    wait_for("the listener to hear the uplink", || listener.recv(&mut [0; 16]).ok());
}
