//! `playpen serve`: its settings, its state folder and its limits.

use std::{fs, net::UdpSocket, os::unix::fs::PermissionsExt};

use playpen_api::BASE_PATH;
use playpen_https::Connector;
use playpen_tests::{LocalServer, Shell, contract::Site, request};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

#[tokio::test]
async fn every_setting_shapes_both_the_answer_and_the_machine() {
    let mut shell = Shell::default();
    shell.set("PLAYPEN_RUNNER_VXLAN_VNI", "77");
    shell.set("PLAYPEN_RUNNER_GUEST_DNS", "192.0.2.1, 192.0.2.2");
    shell.set("PLAYPEN_MAX_TTL", "");
    shell.set("PLAYPEN_TTL", "0");
    let flags = "--runner-namespace=lab --public-address=127.0.0.2 --runner-cpus=3 --runner-memory=300Mi \
        --runner-disk-size=3Gi --runner-wireguard-interface=bmc0 --runner-wireguard-server-address=10.9.0.9/28 \
        --runner-wireguard-client-address=10.9.0.5/32 --runner-wireguard-listen-port=5000 \
        --runner-vxlan-interface=cable0 --runner-vxlan-port=8472 --runner-guest-mac=02:aa:bb \
        --runner-guest-ipv4=172.20.0.50 --runner-guest-subnet-mask=255.255.0.0 --runner-guest-gateway=172.20.1.1 \
        --runner-redfish-username=operator --runner-redfish-device-id=System.1";
    let server = LocalServer::start_in(shell, &flags.split_whitespace().collect::<Vec<_>>()).await;
    let answer = server.shell.script("playpen alloc --key k").await.json();
    for (path, value) in [
        ("/pod/namespace", json!("lab")),
        ("/endpoint/host", json!("127.0.0.2")),
        ("/wireGuard/listenPort", json!(5000)),
        (
            "/vxlan",
            json!({"interface": "cable0", "vni": 77, "udpPort": 8472, "serverAddress": "10.9.0.9", "clientAddress": "10.9.0.5"}),
        ),
        ("/network/guestIPv4", json!("172.20.0.50")),
        ("/network/dns", json!(["192.0.2.1", "192.0.2.2"])),
        ("/redfish/username", json!("operator")),
        ("/redfish/systemURL", json!("https://10.9.0.9:8443/redfish/v1/Systems/System.1")),
        ("/claim", json!({"name": answer["claim"]["name"], "uid": answer["claim"]["uid"]})),
    ] {
        assert_eq!(answer.pointer(path), Some(&value), "{path}");
    }

    // The firmware's DHCP request shows that both ends agree on the cable, and has the machine's address.
    let inside = "ip -brief -4 address | awk '{print $1, $3}'; playpen boot pxe; playpen power on
        exec dnsmasq --no-daemon --conf-file=/dev/null --leasefile-ro --port=0 --log-facility=- --dhcp-range=172.20.0.50,static";
    let mut connected = server.shell.start(&["playpen", "connect", "--key=k", "--", "sh", "-ec", inside]);
    connected.printed("bmc0 10.9.0.5/32\ncable0 172.20.1.1/16").await;
    connected.printed("DHCPDISCOVER(cable0) 02:aa:bb:").await;
    let read =
        |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ");
    let commands: String = server.program.footprint().pids.into_iter().map(read).collect();
    assert!(commands.contains("-smp 3") && commands.contains("-m 300"), "{commands}");
    server.caller.release("k").await;

    // A snapshot's lab gives the same again, though a lab file could not name that gateway.
    let again = r#"playpen run -- sh -ec 'playpen snapshot save a; playpen snapshot export a file'
        playpen run --from file -- sh -ec 'playpen disk export disk.raw; echo $PLAYPEN_GATEWAY_IP $PLAYPEN_GUEST_IP'
        stat -c %s disk.raw"#;
    assert_eq!(
        server.shell.script(again).await.success(),
        format!("172.20.1.1 172.20.0.50\n{}\n", 3_u64 << 30)
    );
    server.close().await;
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let shell = Shell::default();
    for (command, name) in [
        ("playpen serve --playpen-ttl 30", "--playpen-ttl"),
        ("playpen serve --max-ttl 1m", "--max-ttl"),
        ("playpen serve --listen-addr 8443", "--listen-addr"),
        ("playpen serve --public-address https://host", "--public-address"),
        ("playpen serve --runner-guest-ipv4 10.0.0.1", "--runner-guest-ipv4"),
        ("playpen serve --runner-wireguard-host-port-start 60000", "--runner-wireguard-host-port-start"),
        ("playpen serve --runner-image x", "--runner-image"),
        ("playpen serve --log-level verbose", "--log-level"),
        ("PLAYPEN_RUNNER_CPUS=many playpen serve", "--runner-cpus"),
        ("PLAYPEN_TTL=soon playpen serve", "PLAYPEN_TTL"),
        ("playpen serve --quotas group:ci=2", "would limit nobody"),
        ("playpen serve --quotas 'user:Alice Smith=2'", "token:NAME"),
        ("playpen serve --quotas 'user:a=1|user:b=2'", "put a comma"),
        ("playpen serve --runner-cpus 70000", "from 1 to 255"),
        ("playpen serve --runner-amd64-count=-1", "from 0 to 100000"),
        ("playpen serve --runner-wireguard-host-port-end 0", "from 1 to 65535"),
        ("playpen serve --playpen-ttl 0 --max-ttl 1h", "give that a length too"),
        ("playpen operator --runner-label-selector 'a!=b'", "--runner-label-selector"),
        ("playpen operator --endpoint-address-types PublicIP", "--endpoint-address-types"),
        ("playpen operator --runner-require-kvm --runner-device-plugin=false", "--runner-privileged"),
    ] {
        let exit = shell.script(command).await;
        assert!(matches!(exit.code, 1 | 2) && exit.stderr.contains(name), "{command}: {exit:?}");
    }
}

#[tokio::test]
async fn machines_end_with_a_killed_server_and_their_claims_answer_410_after_it() {
    let mut first = LocalServer::start(&[]).await;
    let asked = request("k");
    first.caller.claim(&asked).await;
    first.shell.script("playpen serve --state-dir state").await.failure(1, &["another server is using it"]);
    let credentials =
        |shell: &Shell| ["ca.crt", "token"].map(|name| fs::read(shell.path("state").join(name)).unwrap());
    let before = credentials(&first.shell);
    for secret in ["token", "kubeconfig", "ca.key"] {
        assert_eq!(
            fs::metadata(first.shell.path("state").join(secret)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    first.stop(Signal::KILL).await;

    let second = LocalServer::start_in(first.shell, &[]).await;
    assert_eq!(credentials(&second.shell), before);
    second.caller.post("allocs", &asked).await.refused(410, &["restarted"]);
    second.caller.release("k").await;
    second.close().await;
}

#[tokio::test]
async fn a_host_port_that_another_program_holds_is_passed_over() {
    let held = std::iter::repeat_with(|| UdpSocket::bind("127.0.0.1:0").unwrap());
    let taken = held.take(100).find(|socket| socket.local_addr().unwrap().port() < 65_000).unwrap();
    let port = taken.local_addr().unwrap().port();
    let flags = [("start", port), ("end", port + 8)]
        .map(|(end, port)| format!("--runner-wireguard-host-port-{end}={port}"));
    let server = LocalServer::start(&[&flags[0], &flags[1]]).await;
    let given = server.caller.claim(&request("k")).await["endpoint"]["wireGuardUDPPort"].as_u64().unwrap();
    assert!((u64::from(port) + 1..=u64::from(port) + 8).contains(&given), "{given}");
    server.caller.release("k").await;
    server.close().await;
}

#[tokio::test]
async fn curl_works_with_the_state_folder_and_a_wrong_path_says_what_there_is() {
    let server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    let mut asked = request("k");
    asked["waitSeconds"] = 40.into();
    let base = format!("{}{}", server.caller.config.cluster_url, &BASE_PATH[1..]);
    let curl = format!(
        r#"curl -fsS --retry 5 --cacert state/ca.crt -H "Authorization: Bearer $(cat state/token)" {base}"#
    );
    assert_eq!(
        server.shell.script(&format!("{curl}/allocs -d '{asked}'")).await.json()["resourceType"],
        "runner"
    );
    server.shell.script(&format!("{curl}/deallocs -X POST -H 'Idempotency-Key: k'")).await.success();
    server.caller.get("alloc").await.refused(404, &["allocs, deallocs"]);
    server.caller.get("deallocs").await.refused(405, &["POST"]);
    server.close().await;
}

#[tokio::test]
async fn a_slow_body_gets_408_and_silent_connections_are_closed_while_others_are_served() {
    let server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    let address = server.caller.config.cluster_url.authority().unwrap().to_string();
    let connect = async || TcpStream::connect(&address).await.unwrap();
    let silent = futures::future::join_all((0..200).map(|_| connect())).await;
    let mut slow = Connector::first_contact(None).unwrap().connect(connect().await).await.unwrap();
    let token = fs::read_to_string(server.shell.path("state/token")).unwrap();
    let head = format!(
        "POST {BASE_PATH}/allocs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 99\r\n\r\n{{"
    );
    slow.write_all(head.as_bytes()).await.unwrap();

    server.caller.get("capacity").await.ok();
    let mut answer = [0; 12];
    slow.read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 408");
    for mut connection in silent {
        assert!(matches!(connection.read(&mut answer).await, Ok(0) | Err(_)));
    }
    server.close().await;
}

#[tokio::test]
async fn a_certificate_of_another_server_is_reported_and_not_retried() {
    let (one, other) = tokio::join!(
        LocalServer::start(&["--runner-amd64-count=0"]),
        LocalServer::start(&["--runner-amd64-count=0"])
    );
    let mut kubeconfig = one.shell.run(&["cat", "state/kubeconfig"]).await.json();
    kubeconfig["clusters"][0]["cluster"]["server"] = other.caller.config.cluster_url.to_string().into();
    fs::write(one.shell.path("mixed"), kubeconfig.to_string()).unwrap();
    let exit = one.shell.script("playpen status --kubeconfig mixed").await;
    exit.failure(1, &["certificate", "check the kubeconfig"]);
    assert!(!exit.stderr.contains("waiting"), "{}", exit.stderr);
    tokio::join!(one.close(), other.close());
}

#[tokio::test]
async fn a_missing_file_among_kubeconfigs_is_passed_over() {
    let server = LocalServer::start(&["--runner-amd64-count=0"]).await;
    server.shell.script("KUBECONFIG=missing:state/kubeconfig playpen status").await.success();
    server.shell.script("KUBECONFIG=missing playpen status").await.failure(1, &["missing"]);
    server.close().await;
}

#[tokio::test]
async fn a_cancelled_run_releases_without_waiting_for_a_daemon_that_will_not_end() {
    let server = LocalServer::start(&[]).await;
    // The daemon ends only once the claim is gone, and is killed if that has to wait for it.
    let daemon = r#"trap 'until grep -q gone state.txt; do sleep 0.1; done; echo outlived' TERM; echo up; sleep 600 & wait"#;
    let mut run = server.shell.start(&["playpen", "run", "--", "sh", "-c", r#"sh -c "$0" & wait"#, daemon]);
    run.printed("up\n").await;
    run.signal(Signal::TERM);
    server.caller.claims(0).await;
    fs::write(server.shell.path("state.txt"), "gone").unwrap();
    assert!(run.wait().await.stdout.contains("outlived"));
    server.close().await;
}
