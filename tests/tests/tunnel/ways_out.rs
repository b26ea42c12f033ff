//! `--forward`, `--publish` and `--egress`, on a host of the test's own that stands in for the world too.

use std::io::ErrorKind;

use axum::{Router, extract::Path};
use playpen_tests::{Claimed, LocalServer, Served, Shell, listen};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{guest, refusing};

const WORLD: &str = "203.0.113.1";

/// Stands in for a cloud's metadata service, which on some clouds is the name server too.
const LINK_LOCAL: &str = "169.254.7.7";

/// A host whose name server is on its loopback, as systemd's is. Port 80 of `world.test` answers, and so does
/// port 8080 of the host's loopback, and port 80 of a link-local address.
async fn host() -> (LocalServer, [Served; 3]) {
    let shell = Shell::isolated().await;
    let name_server = format!(
        "ip address add {WORLD} dev lo; ip address add {LINK_LOCAL} dev lo; echo 'nameserver 127.0.0.53' >resolv.conf
        dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --address=/world.test/{WORLD} \
          --listen-address=127.0.0.53,{LINK_LOCAL} --bind-interfaces &>dns.log &
        until grep -qs started dns.log; do kill -0 $!; sleep 0.05; done"
    );
    shell.script(&name_server).await.success();
    let serve = |address: &str, name: &'static str| {
        let answer = async move |Path(who): Path<String>| format!("{name} answers {who}\n");
        let router = Router::new().route("/{who}", axum::routing::get(answer));
        Served::new(listen(shell.network(), address.parse().unwrap()), router, None)
    };
    let servers = [
        serve(&format!("{WORLD}:80"), "the world"),
        serve("127.0.0.1:8080", "the host"),
        serve(&format!("{LINK_LOCAL}:80"), "the cloud"),
    ];
    (LocalServer::start_in(shell, &[]).await, servers)
}

/// `playpen run` with that name server.
fn run(shell: &Shell, flags: &str, script: &str) -> playpen_tests::Program {
    let run =
        format!(r#"mount --bind resolv.conf /etc/resolv.conf; exec playpen run {flags} -- bash -euc "$0""#);
    shell.start(&["unshare", "--mount", "sh", "-ec", &run, script])
}

#[tokio::test]
async fn the_command_the_guest_and_the_bmc_get_out_only_when_asked() {
    let (server, _world) = host().await;
    let shell = &server.shell;
    run(shell, "", &format!("curl -sS http://{WORLD}/nobody")).wait().await.failure(7, &[]);

    let script = format!(
        r#"curl -sS http://world.test/the-command
        playpen media insert http://world.test/the-bmc
        for address in 198.19.254.2 $PLAYPEN_DNS_IP; do curl -sm 3 http://$address:8080/nobody || true; done

        dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --port=0 --interface=$PLAYPEN_INTERFACE \
          --dhcp-range=$PLAYPEN_GUEST_IP,$PLAYPEN_GUEST_IP --dhcp-boot=boot.efi --enable-tftp --tftp-root='{}' &
        dhcp=$!
        playpen boot pxe; playpen power on; playpen console --until 'playpen-guest: ready' --timeout 4m
        {{ echo "mkdir -p /etc; echo nameserver $PLAYPEN_DNS_IP >/etc/resolv.conf"
           echo "wget -qO- http://{LINK_LOCAL}/nobody || echo R''EFUSED"
           echo "wget -qO- http://world.test/the-guest http://$PLAYPEN_GATEWAY_IP:81/the-guest; echo E''ND"
        }} | playpen console >guest.log &
        until grep -qs END guest.log; do sleep 0.1; done
        kill $dhcp $!; wait; cat guest.log; exec sleep 600"#,
        guest().await
    );
    let mut job = run(shell, "--egress --forward 81:8080", &script);
    job.printed("\nEND").await;
    let said = job.output();
    for wanted in [
        "the world answers the-command",
        "the world answers the-guest",
        "the host answers the-guest",
        "REFUSED",
    ] {
        assert!(said.contains(wanted), "no {wanted} in {said}");
    }
    assert!(!said.contains("answers nobody"), "{said}");

    // Nothing keeps the way out open once its owner is gone.
    let is_way_out =
        |pid: &u32| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"slirp4netns\n");
    let mut footprint = job.footprint();
    footprint.pids.retain(is_way_out);
    assert_eq!(footprint.pids.len(), 1);
    job.signal(Signal::KILL);
    footprint.wait_until_gone().await;
}

#[tokio::test]
async fn the_way_out_leads_to_no_link_local_address_but_names_resolve_and_a_forward_is_the_exception() {
    let (server, _world) = host().await;
    server.shell.script(&format!("echo nameserver {LINK_LOCAL} >resolv.conf")).await.success();
    let script = format!(
        r#"curl -sS http://world.test/by-name http://localhost:81/by-forward
        for address in {LINK_LOCAL} [::ffff:{LINK_LOCAL}] $PLAYPEN_DNS_IP; do
          curl -sm 3 http://$address/nobody || echo refused
        done
        playpen media insert http://{LINK_LOCAL}/nobody || echo refused
        ip -6 route show type prohibit | grep -o fe80::/10

        # A provisioner may have such an address itself.
        ip address add 169.254.7.8/16 dev $PLAYPEN_INTERFACE; ip route get {LINK_LOCAL} | grep -o $PLAYPEN_INTERFACE"#
    );
    let said =
        run(&server.shell, &format!("--egress --forward 81:{LINK_LOCAL}:80"), &script).wait().await.success();
    let refusals = "refused\n".repeat(4);
    assert_eq!(
        said,
        format!("the world answers by-name\nthe cloud answers by-forward\n{refusals}fe80::/10\nvxlan0\n")
    );
}

#[tokio::test]
async fn ports_lead_out_and_in() {
    let (server, _world) = host().await;
    let script = "curl -sS http://localhost:8080/one http://$PLAYPEN_GATEWAY_IP:80/two
        curl -sS http://localhost:9/nobody || echo refused; echo up; exec sleep 600";
    let flags = "--forward 8080,80:world.test:80 --forward 9 --publish 9443:bmc:443 --publish 9080:8080";
    let mut job = run(&server.shell, flags, script);
    job.printed("up\n").await;
    let said = job.output();
    assert!(said.starts_with("the host answers one\nthe world answers two\nrefused\n"), "{said}");
    assert!(said.contains("port 9 of localhost: Connection refused"), "{said}");

    let ask = async |url: &str| server.shell.script(&format!("curl -ksS {url}")).await;
    assert!(ask("https://127.0.0.1:9443/redfish/v1").await.success().contains("RedfishVersion"));
    assert_eq!(ask("http://127.0.0.1:9080/three").await.success(), "the host answers three\n");
    ask(&format!("http://{WORLD}:9080/nobody")).await.failure(7, &[]);
}

#[tokio::test]
async fn what_a_command_sent_before_it_ended_still_arrives() {
    let (server, _world) = host().await;
    let listener = listen(server.shell.network(), ([127, 0, 0, 1], 9000).into());
    let mut job =
        run(&server.shell, "--forward 9000", "head -c 1M /dev/zero >/dev/tcp/127.0.0.1/9000; echo sent");
    job.printed("sent").await;
    assert_eq!(listener.accept().await.unwrap().0.read_to_end(&mut Vec::new()).await.unwrap(), 1 << 20);
    job.wait().await.success();
}

#[tokio::test]
async fn a_half_closed_connection_goes_on_and_a_broken_one_is_reset() {
    let server = LocalServer::start(&[]).await;
    let claimed =
        Claimed::with(&server.caller, |_, options| options.publish = vec!["0:7".parse().unwrap()]).await;
    let connection = claimed.lab.connection();
    let inside = listen(connection.namespace(), ([127, 0, 0, 1], 7).into());
    let open = async || {
        (TcpStream::connect(connection.published()[0]).await.unwrap(), inside.accept().await.unwrap().0)
    };

    let (mut near, mut far) = open().await;
    let sent = vec![7; 16 << 20];
    near.shutdown().await.unwrap();
    assert_eq!(far.read(&mut [0]).await.unwrap(), 0);
    let mut received = Vec::new();
    let send = async { far.write_all(&sent).await.and(far.shutdown().await) };
    tokio::try_join!(send, near.read_to_end(&mut received)).unwrap();
    assert!(received == sent);

    let (mut near, far) = open().await;
    far.set_zero_linger().unwrap();
    drop(far);
    assert_eq!(near.read(&mut [0]).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn what_cannot_work_is_named_before_a_machine_is_claimed() {
    let (mut server, _world) = host().await;
    let idle = async || server.shell.script("playpen alloc --key held -o text").await.success();
    let held = idle().await;
    for (flags, said) in [
        ("--publish 8080", "127.0.0.1:8080 on this host: Address already in use"),
        ("--publish 1:example.test:2", "guest, bmc, localhost or an IP address"),
        ("--forward 53/udp", "UDP is carried only for IPMI"),
        ("--forward 80 --forward 80:a.test:81", ":80 in the namespace: Address already in use"),
        ("--endpoint typo.invalid", "typo.invalid"),
        ("--mtu 100", "576"),
        ("--endpoint 52820", ":PORT"),
        ("--pcap nowhere/link.pcap", "nowhere/link.pcap"),
    ] {
        server.shell.script(&format!("playpen run --key held {flags} -- true")).await.failure(125, &[said]);
    }
    server.shell.script("playpen alloc --key held --mtu 1300").await.failure(1, &["-o wg-quick"]);
    let unmountable = refusing("mount", "playpen run --key held --egress -- true");
    server
        .shell
        .script(&unmountable)
        .await
        .failure(125, &["its own /etc/resolv.conf", "apparmor=unconfined"]);
    server.shell.shadow("slirp4netns", "echo 'no such thing' >&2; exit 3").await;
    let egress =
        [playpen_tests::built("playpen").display().to_string(), "run --key held --egress /bin/true".into()];
    let egress = egress.join(" ");
    server.shell.script(&egress).await.failure(125, &["slirp4netns", "no such thing"]);
    server.shell.script(&format!("PATH=/nowhere {egress}")).await.failure(125, &["apt install slirp4netns"]);
    assert_eq!(idle().await, held);
    server.stop(Signal::TERM).await.success();
}
