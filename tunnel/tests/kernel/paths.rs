//! Tunnels over a routed path that is narrow, changes, or leads nowhere.

use std::net::UdpSocket;
use std::process::Command;

use playpen_netlink::Namespace;
use playpen_tunnel::{Config, Unreachable, inner_mtu};

use crate::MIB;
use crate::rig::*;

const OVER_IPV4: &str = "192.0.2.2:51820";
const OVER_IPV6: &str = "[fd00:2::2]:51820";

/// Two hosts with a router between them. The server's link has an MTU of 1500.
struct Routed {
    client: Namespace,
    router: Namespace,
    server: Namespace,
}

impl Routed {
    fn new(client_mtu: u32) -> Self {
        let [client, router, server] = [(); 3].map(|()| Namespace::create().unwrap());
        for (host, link, mtu, ipv4, ipv6) in [
            (&client, "left", client_mtu, "198.51.100", "fd00:1:"),
            (&server, "right", 1500, "192.0.2", "fd00:2:"),
        ] {
            // `ip` can name a namespace only by a process in it.
            let mut sleep = Command::new("sleep");
            host.enter(sleep.arg("60"));
            let mut process = sleep.spawn().unwrap();
            ip(&router, &format!("link add name {link} type veth peer name eth0 netns {}", process.id()));
            process.kill().unwrap();
            process.wait().unwrap();
            for (namespace, name, number) in [(&router, link, 1), (host, "eth0", 2)] {
                // A veth would pass a batch on whole, whatever its size. A wire carries single packets.
                ip(namespace, &format!("link set dev {name} up mtu {mtu} gso_max_segs 1"));
                ip(namespace, &format!("address add {ipv4}.{number}/24 dev {name}"));
                ip(namespace, &format!("address add {ipv6}:{number}/64 dev {name} nodad"));
                ip(namespace, &format!("address add fe80::{number}/64 dev {name} nodad"));
            }
            ip(host, "link set lo up");
            ip(host, &format!("route add default via {ipv4}.1"));
            ip(host, &format!("route add default via {ipv6}:1"));
        }
        for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
            set(&router, setting);
        }
        Self { client, router, server }
    }

    /// No fragment arrives, and nobody is told that a packet was too large.
    fn hostile(client_mtu: u32) -> Self {
        let path = Self::new(client_mtu);
        for host in [&path.client, &path.server] {
            // This priority comes before reassembly.
            filter(
                host,
                "prerouting priority -450",
                "ip frag-off & 0x3fff != 0 drop ; exthdr frag exists drop",
            );
        }
        filter(&path.router, "output priority 0", "ip protocol icmp drop ; icmpv6 type packet-too-big drop");
        path
    }

    fn socket(host: &Namespace, port: u16) -> UdpSocket {
        bind(host, (std::net::Ipv6Addr::UNSPECIFIED, port).into())
    }

    async fn client(&self, endpoint: &str, mtu: u16) -> End {
        End::start(Config { mtu, ..client_config(endpoint) }, Self::socket(&self.client, 0)).await
    }

    async fn connect(&self, endpoint: &str, client_mtu: u16) -> (End, End) {
        let config = Config { mtu: inner_mtu(1500), ..server_config() };
        let server = End::start(config, Self::socket(&self.server, 51820)).await;
        let client = self.client(endpoint, client_mtu).await;
        server.established().await;
        (client, server)
    }
}

/// Turns on one of a namespace's own network settings.
fn set(namespace: &Namespace, setting: &str) {
    let mut shell = Command::new("sh");
    namespace.enter(shell.args(["-c", &format!("echo 1 >/proc/sys/net/{setting}")]));
    assert!(shell.status().unwrap().success(), "cannot set {setting}");
}

fn filter(namespace: &Namespace, hook: &str, rules: &str) {
    run(
        namespace,
        "nft",
        &format!("table inet test {{ chain test {{ type filter hook {hook} ; {rules} ; }} ; }}"),
    );
}

fn assert_everything_crosses(client: &End, server: &End) {
    assert_full_datagrams_cross(&client.namespace, &server.namespace);
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, MIB);
    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_IP, MIB);
}

#[tokio::test]
async fn a_server_finds_the_narrow_link_of_its_client() {
    for endpoint in [OVER_IPV4, OVER_IPV6] {
        let path = Routed::hostile(1280);
        let (client, server) = path.connect(endpoint, inner_mtu(1280)).await;
        diagnosed(&server, |found| found.mtu == inner_mtu(1280)).await;
        assert_everything_crosses(&client, &server);
    }
}

#[tokio::test]
async fn both_ends_find_a_narrow_hop_that_neither_was_told_of() {
    for (endpoint, mtu) in [(OVER_IPV4, 1300 - 60), (OVER_IPV6, 1300 - 80)] {
        let path = Routed::hostile(1300);
        let (client, server) = path.connect(endpoint, inner_mtu(1500)).await;
        for end in [&client, &server] {
            diagnosed(end, |found| found.mtu == mtu).await;
        }
        assert_everything_crosses(&client, &server);
    }
}

#[tokio::test]
async fn a_server_keeps_to_an_mtu_that_its_client_chose() {
    let path = Routed::hostile(1500);
    let (client, server) = path.connect(OVER_IPV4, 600).await;
    diagnosed(&server, |found| found.mtu == 600).await;
    assert_everything_crosses(&client, &server);
}

#[tokio::test]
async fn without_answers_to_its_probes_a_tunnel_falls_back_on_outer_fragments() {
    for endpoint in ["127.0.0.1:51820", "[::1]:51820"] {
        let underlay = Underlay::new(1280).await;
        let wide = inner_mtu(1500);
        let server = End::start(Config { mtu: wide, ..server_config() }, underlay.bind("[::]:51820")).await;
        set(&server.namespace, "ipv4/icmp_echo_ignore_all");
        let client =
            End::start(Config { mtu: wide, ..client_config(endpoint) }, underlay.bind("[::]:0")).await;
        server.established().await;

        assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, MIB);
        assert_eq!(client.tunnel.diagnostics().mtu, wide);
    }
}

#[tokio::test]
async fn a_client_that_moves_to_another_address_on_a_narrower_link_carries_on() {
    let path = Routed::hostile(1500);
    let (client, server) = path.connect(OVER_IPV4, inner_mtu(1500)).await;
    assert_full_datagrams_cross(&client.namespace, &server.namespace);

    ip(&path.router, "link set dev left mtu 1300");
    ip(&path.client, "address delete 198.51.100.2/24 dev eth0");
    ip(&path.client, "address add 198.51.100.3/24 dev eth0");
    ip(&path.client, "route replace default via 198.51.100.1");

    assert_tcp_echoes(&client.namespace, &server.namespace, SERVER_LAN, 100);
    diagnosed(&server, |found| found.mtu == 1300 - 60).await;
}

#[tokio::test]
async fn a_closed_port_is_told_from_a_refusing_router_and_is_forgotten_once_it_opens() {
    for endpoint in [OVER_IPV4, OVER_IPV6] {
        let path = Routed::new(1500);
        let client = path.client(endpoint, 1420).await;
        let found = diagnosed(&client, |found| found.unreachable == Some(Unreachable::Port)).await;
        assert!(found.likely_cause().contains("nothing listens"));

        let _server = End::start(server_config(), Routed::socket(&path.server, 51820)).await;
        let found = diagnosed(&client, |found| found.established).await;
        assert!(found.unreachable.is_none() && found.last_heard.is_some(), "{found:?}");

        filter(&path.router, "forward priority 0", "reject with icmpx type admin-prohibited");
        let refused = path.client(endpoint, 1420).await;
        diagnosed(&refused, |found| found.unreachable == Some(Unreachable::Host)).await;
    }
}

#[tokio::test]
async fn a_host_that_cannot_send_says_why() {
    let path = Routed::new(1500);
    ip(&path.client, "route delete default");
    filter(&path.client, "output priority 0", "udp dport 51820 drop");
    for (endpoint, cause) in [(OVER_IPV4, "no route"), (OVER_IPV6, "firewall on this host")] {
        let found = diagnosed(&path.client(endpoint, 1420).await, |found| found.send_error.is_some()).await;
        assert!(found.likely_cause().contains(cause), "{found:?}");
    }
}

#[tokio::test]
async fn silence_is_told_from_an_answer_that_is_not_the_peers() {
    let path = Routed::new(1500);
    let impostor = Routed::socket(&path.server, 51820);
    let client = path.client(OVER_IPV4, 1420).await;
    let (_, from) = impostor.recv_from(&mut [0; 148]).unwrap();
    assert!(client.tunnel.diagnostics().likely_cause().contains("nothing came back"));

    impostor.send_to(b"hello", from).unwrap();
    let found = diagnosed(&client, |found| found.rejected > 0).await;
    assert!(found.likely_cause().contains("something answers"));
}
