//! A real runner, at the far end of paths that misbehave.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use axum::Router;
use playpen_api::{AllocRequest, IdempotencyKey, PrivateKey};
use playpen_client::{Client, ConnectOptions, Connection, Error};
use playpen_netlink::Namespace;
use playpen_tests::{Claimed, GATEWAY, LocalServer, Shell, eventually, when};
use tower_http::services::ServeDir;

use crate::{boot, path::Path};

async fn claim(choose: impl FnOnce(&Path, &mut ConnectOptions)) -> (LocalServer, Path, Claimed) {
    let server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    let mut path = None;
    let claimed = Claimed::with(&server.caller, |answer, options| {
        let path = path.insert(Path::to(&Namespace::current(), answer.endpoint.wire_guard_udp_port));
        options.endpoint = path.address.into();
        choose(path, options);
    })
    .await;
    (server, path.unwrap(), claimed)
}

#[tokio::test]
async fn a_gibibyte_reaches_the_guest_whole_though_one_datagram_in_a_hundred_is_lost() {
    let (server, path, claimed) = claim(|_, _| {}).await;
    let make = "head -c 1G /dev/urandom | tee image | md5sum";
    let (mut terminal, sum) = tokio::join!(boot(&claimed), server.shell.script(make));
    let web = claimed.serve(Router::new().fallback_service(ServeDir::new(server.shell.path(""))), None);

    path.conditions.loss_percent.store(1, Relaxed);
    assert_eq!(
        terminal.run(&format!("wget -qO- {} | md5sum", web.url("/image"))).await,
        sum.success().trim()
    );
    assert!(path.conditions.lost.load(Relaxed) > 5000);
}

#[tokio::test]
async fn full_packets_that_may_not_be_fragmented_cross_a_narrow_path_both_ways_and_are_recorded() {
    let shell = Shell::default();
    let (_server, path, claimed) = claim(|path, options| {
        path.conditions.longest.store(1200, Relaxed);
        options.pcap = Some(shell.path("link.pcap"));
    })
    .await;
    let mut terminal = boot(&claimed).await;
    claimed.script("ping -c 1 -w 60 -M do -s 1472 $PLAYPEN_GUEST_IP").await.success();
    assert!(terminal.run(&format!("ping -c 1 -W 60 -s 1472 {GATEWAY}")).await.contains("1480 bytes from"));
    let over_ipv6 = "ping -6 -c 1 -w 60 -L -s 1452 -M do ff02::1%$PLAYPEN_INTERFACE";
    assert!(claimed.script(over_ipv6).await.success().contains("1460 bytes from fe80::5054:ff:"));
    assert!(path.conditions.longest_seen.load(Relaxed) > 1200, "the path was never too narrow");
    claimed.release().await;

    let read =
        async |filter: &str| shell.script(&format!("tcpdump -n -r - '{filter}' <link.pcap")).await.success();
    let requests = read("icmp[0] = 8 and len = 1514 and ip[6] = 0x40").await;
    for ends in ["192.168.200.1 > 192.168.200.10", "192.168.200.10 > 192.168.200.1"] {
        assert!(requests.contains(&format!("{ends}:")), "{requests}");
    }
    assert!(read("ether broadcast").await.contains("BOOTP/DHCP, Request"));
    assert_eq!(read("greater 1515").await, "");
}

#[tokio::test]
async fn a_chosen_mtu_bounds_what_both_ends_send() {
    let (_server, path, claimed) = claim(|_, options| options.mtu = Some(1000)).await;
    assert!(claimed.script("ip link show wg0").await.success().contains("mtu 1000"));
    // The runner's first probes are larger.
    let probe = async || {
        path.conditions.longest_seen.store(0, Relaxed);
        claimed.script("ping -c 1 -w 60 -s 4000 10.88.0.1").await.success();
        when(path.conditions.longest_seen.load(Relaxed), |longest| (990..=1032).contains(longest))
    };
    eventually("no datagram holds more than 1000 bytes", probe).await;
}

#[tokio::test]
async fn a_client_whose_port_changes_keeps_its_connections() {
    let (_server, path, claimed) = claim(|_, _| {}).await;
    let mut console = claimed.terminal().await;
    path.conditions.moves.store(true, Relaxed);
    claimed.script("playpen power on").await.success();
    console.expect("Start PXE").await;
    assert_eq!(path.conditions.handshakes.load(Relaxed), 1);
}

#[tokio::test]
async fn a_session_of_over_200_seconds_with_idle_gaps_crosses_a_change_of_keys() {
    let (server, path, claimed) = claim(|_, _| {}).await;
    let mut run = server.shell.start(&["playpen", "run", "-q", "--", "sh", "-c", "sleep 150; playpen power"]);
    let (_stock, stock_path, with_stock) = crate::stock::connect_to_stock().await;
    let mut console = claimed.terminal().await;
    // One gap spans the renewal of the keys, and the next their expiry at 180 s.
    for gap in [12, 30, 90, 75] {
        tokio::time::sleep(Duration::from_secs(gap)).await;
        // A single try each, so a lost packet fails.
        claimed.script("ping -c 1 -W 30 10.88.0.1").await.success();
        crate::stock::run(&with_stock, "ping -c 1 -W 30 192.168.200.10").await;
    }
    claimed.script("playpen power on").await.success();
    console.expect("Start PXE").await;
    let exit = run.wait().await;
    assert_eq!((exit.code, &*exit.stdout, &*exit.stderr), (0, "off\n", ""));
    assert!([path, stock_path].iter().all(|path| path.conditions.handshakes.load(Relaxed) >= 2));
}

#[tokio::test]
async fn a_wrong_key_gets_nothing_and_the_right_one_still_works() {
    let server = LocalServer::start(&[]).await;
    let client = Client::from_config(server.caller.config.clone()).unwrap();
    let key = PrivateKey::generate();
    let mut request = AllocRequest::runner(IdempotencyKey::random(), key.public_key());
    request.wait_seconds = Some(200);
    let answer = client.alloc(&request).await.unwrap();
    let path = Path::to(&Namespace::current(), answer.endpoint.wire_guard_udp_port);
    let mut options = ConnectOptions::default();
    let wrong = PrivateKey::generate();
    options.endpoint = path.address.into();

    let defaults = ConnectOptions::default();
    let (explained, plain) = tokio::join!(
        Connection::open(&answer, &wrong, &options),
        Connection::open(&answer, &wrong, &defaults)
    );
    let said = explained.unwrap_err().to_string();
    assert!(said.contains(&path.address.to_string()) && said.contains("a key is wrong"), "{said}");
    assert!(matches!(plain, Err(Error::Handshake { .. })), "{plain:?}");
    assert_eq!(path.conditions.answers.load(Relaxed), 0);

    let connection = Connection::open(&answer, &key, &options).await.unwrap();
    assert!(!connection.bmc().unwrap().is_on().await.unwrap());
}

#[tokio::test]
async fn an_endpoint_that_cannot_be_reached_is_named_with_the_cause_and_can_be_overridden() {
    let server = LocalServer::start_in(Shell::isolated().await, &["--public-address=192.0.2.1"]).await;
    let run = async |flags: &str| server.shell.script(&format!("playpen run {flags} -- playpen power")).await;
    run("").await.failure(125, &["192.0.2.1:", "--endpoint", "unreachable"]);
    run("--endpoint 127.0.0.1:9").await.failure(125, &["with 127.0.0.1:9", "nothing listens", "--endpoint"]);
    // Until it is stopped, this waits for a handshake with the BMC's password in a file.
    let mut waiting = server.shell.start(&[
        "sh",
        "-c",
        "playpen alloc --key k && exec playpen connect --key k --endpoint 127.0.0.1:9",
    ]);
    let has_file = async || when(server.shell.script("ls tmp/*/alloc.json").await.code, |code| *code == 0);
    eventually("it waits", has_file).await;
    waiting.signal(rustix::process::Signal::TERM);
    waiting.wait().await.failure(143, &[]);
    server.shell.assert_tidy();
    server.shell.script("playpen dealloc --key k").await.success();

    assert_eq!(run("--endpoint localhost").await.success(), "off\n");
    assert_eq!(server.shell.script("playpen status -o json").await.json()["claims"], serde_json::json!([]));
}
