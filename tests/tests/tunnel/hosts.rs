//! What `run` needs of its host, and leaves of it.

use std::collections::BTreeSet;

use playpen_tests::{LocalServer, Shell, built, eventually, repository, when};
use rustix::process::Signal;

use crate::{guest, refusing};

/// Runs a script in a folder that has the guest and the example, as a user who has no privilege and a usual
/// `/dev/net/tun`.
async fn unprivileged(script: &str) -> playpen_tests::Exit {
    let become_nobody = r#"mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200
        chown -R 65534:65534 .; exec setpriv --reuid 65534 --regid 65534 --clear-groups bash -euc "$0""#;
    let is_root = rustix::process::geteuid().is_root();
    let shell = if is_root { Shell::isolated().await } else { Shell::default() };
    // Copies, since the checkout may be closed to that user.
    let playpen = built("playpen");
    let example = repository("examples/netboot.sh");
    shell.run(&["cp", playpen.to_str().unwrap(), example.to_str().unwrap(), "bin"]).await.success();
    shell.run(&["cp", "-rL", &guest().await, "guest"]).await.success();
    let exit = match is_root {
        true => shell.run(&["unshare", "--mount", "bash", "-euc", become_nobody, script]).await,
        false => shell.script(script).await,
    };
    shell.assert_tidy();
    exit
}

#[tokio::test]
async fn a_user_without_root_serves_dhcp_boots_a_machine_and_has_every_way_out() {
    let script = "grep CapEff /proc/self/status
        playpen run --local --egress --forward 80:8080 --publish 0:80 --pcap link.pcap -- sh -ec '
          netboot.sh guest; cat /etc/resolv.conf; ip route
          dnsmasq --conf-file=/dev/null --leasefile-ro --user=root --group= --pid-file= --log-facility=- \\
            --dhcp-range=$PLAYPEN_GUEST_IP,static'
        tcpdump -n -r link.pcap port 67";
    let said = unprivileged(script).await.success();
    for wanted in
        ["CapEff:\t0000000000000000", "reached the gateway", "default via 198.19.254.2", "DHCP, Reply"]
    {
        assert!(said.contains(wanted), "no {wanted} in {said}");
    }
}

#[tokio::test]
async fn a_user_without_root_keeps_a_lab_up_whose_bmc_is_on_its_network() {
    let script = r#"echo 'machines: [{bmc: {address: 192.168.200.50}}]' >lab.yaml
        playpen up --local --key k --lab lab.yaml --egress
        playpen power on --key k
        playpen exec --key k -- sh -ec 'playpen power --key k; grep -c 198.19.254.3 /etc/resolv.conf
          curl -fsS --cacert "$PLAYPEN_REDFISH_CA" https://192.168.200.50/redfish'
        playpen down --key k"#;
    assert_eq!(unprivileged(script).await.success(), "on\n1\n{\"v1\":\"/redfish/v1/\"}");
}

#[tokio::test]
async fn a_system_that_forbids_user_namespaces_is_told_how_to_allow_them() {
    // The limit is that of a user namespace of our own, and holds for those below it.
    let limited = "unshare --map-root-user sh -ec 'echo 0 >/proc/sys/user/max_user_namespaces
        exec setpriv --bounding-set -all playpen run --local -- true'";
    unprivileged(limited).await.failure(125, &["sysctl user.max_user_namespaces"]);

    let filtered = refusing("unshare", "playpen run --local -- true");
    unprivileged(&filtered).await.failure(125, &["seccomp=unconfined"]);
}

#[tokio::test]
async fn twenty_runs_side_by_side_each_have_their_own_machine_and_the_host_stays_as_it_was() {
    let flags = ["--runner-amd64-count=20", "--runner-memory=128Mi"];
    let server = LocalServer::start_in(Shell::isolated().await, &flags).await;
    let shell = &server.shell;
    let state =
        "ip -brief link; ip -brief address; ip route show table all; ip rule; ip -6 rule; nft list ruleset
        grep -rs . /proc/sys/net || true; cat /etc/resolv.conf /proc/self/mounts";
    let before = shell.script(state).await.success();
    assert!(before.contains("ipv4/ip_forward:") && before.contains("lookup main"), "{before}");

    let job = r#"url=$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1/EthernetInterfaces/1
        ask() { curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" "$url"; }
        trap 'ask | jq -r .MACAddress; echo "$PLAYPEN_GUEST_MAC"; exit' TERM
        echo up >&2; sleep 600 & wait"#;
    let words = ["playpen", "run", "--egress", "--forward=80", "--publish=0:80", "--", "bash", "-c", job];
    let mut runs: Vec<_> = (0..20).map(|_| shell.start(&words)).collect();
    for run in &mut runs {
        run.printed("up\n").await;
    }
    assert_eq!(shell.script(state).await.success(), before);

    let mut seen = BTreeSet::new();
    for run in &mut runs {
        let footprint = run.footprint();
        run.signal(Signal::TERM);
        let said = run.wait().await.stdout;
        let (bmcs, own) = said.trim().split_once('\n').unwrap();
        assert!(bmcs == own && seen.insert(own.to_owned()), "{said}");
        footprint.wait_until_gone().await;
    }
    assert_eq!(shell.script(state).await.success(), before);
    let claims = async || shell.script("playpen status -o json").await.json()["claims"].take();
    eventually("no claim is left", async || when(claims().await, |claims| *claims == serde_json::json!([])))
        .await;
}
