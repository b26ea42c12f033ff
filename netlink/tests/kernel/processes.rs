//! Running, confining and ending processes.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use playpen_netlink::{Namespace, confine, die_with_parent, keep_on_loopback};

use crate::{DEADLINE, output, shell, wait_for};

/// Starts a command, and waits for the first line that it prints.
fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (child, line)
}

fn fatal_signal(child: &mut Child) -> Option<i32> {
    wait_for("the child to exit", || child.try_wait().unwrap()).signal()
}

#[test]
fn a_command_runs_inside_and_we_stay_outside() {
    let ours = || std::fs::read_link("/proc/thread-self/ns/net").unwrap().display().to_string();
    let before = ours();
    let namespace = Namespace::create().unwrap();
    namespace.tcp_socket().unwrap();

    assert_ne!(output(&mut shell(&namespace, "readlink /proc/self/ns/net")), before);
    assert_eq!(output(&mut shell(&Namespace::current(), "readlink /proc/self/ns/net")), before);
    assert_eq!(ours(), before);
}

#[tokio::test]
async fn closing_asks_first_and_does_not_sit_out_the_grace() {
    let namespace = Namespace::create().unwrap();
    let (mut child, _) = start(&mut shell(&namespace, "echo; exec sleep 60"));

    let started = Instant::now();
    namespace.close(2 * DEADLINE).await;

    assert!(started.elapsed() < DEADLINE);
    assert_eq!(fatal_signal(&mut child), Some(libc::SIGTERM));
}

#[tokio::test]
async fn closing_kills_a_daemon_that_ignores_sigterm_and_spares_the_neighbours() {
    let namespace = Namespace::create().unwrap();
    let other = Namespace::create().unwrap();
    let (mut neighbour, _) = start(&mut shell(&other, "echo; exec sleep 60"));
    let (mut parent, daemon) =
        start(&mut shell(&namespace, r#"setsid sh -c 'trap "" TERM; echo $$; exec sleep 60' &"#));
    parent.wait().unwrap();
    let is_running = || std::fs::read_link(format!("/proc/{daemon}/ns/net")).is_ok();
    assert!(is_running());

    namespace.close(Duration::from_millis(50)).await;

    assert!(!is_running());
    assert_eq!(neighbour.try_wait().unwrap(), None);
    drop(other);
    assert_eq!(fatal_signal(&mut neighbour), Some(libc::SIGKILL));
}

#[test]
fn a_confined_child_has_no_capabilities_even_as_root() {
    let namespace = Namespace::create().unwrap();
    let mut command =
        shell(&namespace, "id -u; grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs)' /proc/self/status");
    confine(&mut command);

    let status = output(&mut command);

    assert!(status.starts_with("0\n") && status.ends_with("NoNewPrivs:\t1"), "{status}");
    assert_eq!(status.matches(":\t0000000000000000").count(), 4, "{status}");
}

#[test]
fn a_child_dies_with_the_thread_that_started_it() {
    let namespace = Namespace::create().unwrap();
    for limit in [confine, die_with_parent] {
        let mut command = shell(&namespace, "echo; exec sleep 60");
        limit(&mut command);
        let (mut child, _) = std::thread::spawn(move || start(&mut command)).join().unwrap();
        assert_eq!(fatal_signal(&mut child), Some(libc::SIGKILL));
    }
}

#[tokio::test]
async fn a_child_that_is_kept_on_loopback_talks_there_and_sends_nothing_by_another_link() {
    let namespace = Namespace::create().unwrap();
    let uplink = namespace.open_plain_tun("eth0").unwrap();
    let links = namespace.links().unwrap();
    links.disable_ipv6_autoconfiguration("eth0").await.unwrap();
    let network = "echo 1 >/proc/sys/net/ipv4/ip_forward; ip link set lo up; ip link set eth0 up
        ip address add 10.1.0.2/24 dev eth0; ip address add fd00::2/64 dev eth0 nodad; ip route add default dev eth0";
    output(&mut shell(&namespace, network));
    let dial = r#"exec python3 -c 'if True:
        from socket import *
        for family, host in (AF_INET, "10.1.0.9"), (AF_INET, "192.0.2.9"), (AF_INET6, "fd00::9"), (AF_INET6, "::ffff:10.1.0.9"):
            for kind in SOCK_STREAM, SOCK_DGRAM:
                with socket(family, kind | SOCK_NONBLOCK) as out:
                    if out.connect_ex((host, 7777)) == 0: out.send(b"hi")
        with create_server(("127.0.0.1", 0)) as server, create_connection(server.getsockname()) as client:
            server.accept()[0].send(b"loopback works")
            print(client.recv(99).decode(), client.get_inheritable())'"#;
    let dialled = || {
        let mut packet = [0; 2048];
        let ports = std::iter::from_fn(|| {
            uplink.read(&mut packet).ok()?;
            Some(if packet[0] >> 4 == 4 { [packet[22], packet[23]] } else { [packet[42], packet[43]] })
        });
        ports.filter(|port| *port == 7777_u16.to_be_bytes()).count()
    };

    let mut kept = shell(&namespace, dial);
    keep_on_loopback(&mut kept).unwrap();
    confine(&mut kept);
    assert_eq!(output(&mut kept), "loopback works False");
    assert_eq!(dialled(), 0);

    output(&mut shell(&namespace, dial));
    assert_eq!(dialled(), 8);
}
