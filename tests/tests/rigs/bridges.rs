//! Plugging into a bridge, and BMCs as hosts on it.

use playpen_tests::{LocalServer, Shell, eventually, when};
use rustix::process::Signal;

use crate::{down, host};

const LAB: &str =
    "{networks: [{name: lan, bridge: br0}], machines: [{name: node, count: 2, bmc: {network: lan}}]}";

/// Asks a BMC for a path below `/redfish/v1`, at the URL and with the login and the certificate of the inventory.
const ASK: &str = r#"ask() {
        field() { playpen inventory | jq -r ".machines[$machine].bmc.$1"; }
        local machine=$1 path=$2; shift 2
        curl -sS --fail-with-body --cacert "$(field caFile)" -u "$(field username):$(field password)" \
          "$(field redfishURL)${PORT:-}/redfish/v1/$path" "$@"
    }
    insert() { ask 0 Systems/1/VirtualMedia/Cd/Actions/VirtualMedia.InsertMedia --json "{\"Image\": \"$1\"}"; }"#;

async fn asking(shell: &Shell, script: &str) -> playpen_tests::Exit {
    shell.script(&format!("{ASK}\n{script}")).await
}

#[tokio::test]
async fn a_bmc_is_a_host_on_the_bridge_and_fetches_media_from_its_own_address() {
    let families =
        [("172.22.0.1", "172.22.0.101", "172.22.0.102"), ("[fd00:22::1]", "fd00:22::65", "fd00:22::66")];
    for (server, first, second) in families {
        let shell = host(&LAB.replace("network: lan", &format!("address: '{first}'"))).await;
        shell
            .script("ip address add fd00:22::1/64 dev br0 nodad; playpen up --local --lab lab.yaml")
            .await
            .success();
        let script = format!(
            "ask 1 Managers/1/EthernetInterfaces/1 | jq -r '(.IPv6Addresses // .IPv4Addresses)[0].Address, .MACAddress'
            ip -json neighbour show {second} | jq -r '.[0].lladdr'
            PORT=:8443 ask 0 Systems/1 | jq -r .PowerState"
        );
        let said = asking(&shell, &script).await.success();
        assert!(
            matches!(Vec::from_iter(said.lines())[..], [own, mac, seen, "Off"] if own == second && mac == seen),
            "{said}"
        );

        let mut web = shell.start(&["python3", "-um", "http.server", "--bind", "::", "8080"]);
        web.printed("Serving").await;
        asking(&shell, &format!("insert http://{server}:8080/lab.yaml; playpen media insert lab.yaml"))
            .await
            .success();
        web.printed(&format!("{first} - - ")).await;
        for (url, reason) in [
            (&*format!("http://{server}:1/a"), "Connection refused"),
            ("http://127.0.0.1:8080/lab.yaml", "is the BMC itself"),
            ("http://localhost:8080/lab.yaml", "is the BMC itself"),
        ] {
            let refused = asking(&shell, &format!("insert {url}")).await;
            assert!(refused.code != 0 && refused.stdout.contains(reason), "{refused:?}");
        }
        down(&shell).await;
    }
}

#[tokio::test]
async fn the_host_gets_one_port_and_loses_it_however_the_holder_ends() {
    let shell = host(LAB).await;
    shell.script("ip link add own up master br0 type veth peer other; ip link set other up; ip link set own mtu 1400").await.success();
    let state = "ip -json link show br0 | jq -c '.[0] | [.address, .mtu]'; ip -4 -brief address; ip -4 route; nft list ruleset";
    let look = async || shell.script(state).await.success();
    let ports = async || shell.script("ls -U /proc/net/dev_snmp6 | grep -c playpen || true").await.success();
    let before = look().await;

    shell.script("playpen up --local --lab lab.yaml").await.success();
    assert_eq!([look().await, ports().await], [&*before, "1\n"]);
    let inside = "playpen exec -- sh -c 'echo $PLAYPEN_GATEWAY_IP $PLAYPEN_GUEST_IPS; ip -brief address show lan | wc -w'";
    assert_eq!(shell.script(inside).await.success(), "172.22.0.1 172.22.0.10 172.22.0.11\n2\n");

    shell.kill_daemon(false, Signal::KILL).await;
    eventually("the port has gone", async || when(ports().await, |count| count == "0\n")).await;
    assert_eq!(
        asking(&shell, "playpen up --local --lab lab.yaml; ask 1 Systems/1 | jq -r .PowerState")
            .await
            .success(),
        "Off\n"
    );
    down(&shell).await;
    assert_eq!(look().await, before);
}

#[tokio::test]
async fn one_capability_is_enough_to_bring_a_lab_up_and_none_is_needed_afterwards() {
    let shell = host(LAB).await;
    // A copy, since the checkout may be closed to that user.
    let script = r#"mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200
        cp "$(command -v playpen)" bin; chown -R 65534:65534 .
        as_nobody() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
        as_nobody --inh-caps +net_admin --ambient-caps +net_admin bin/playpen up --local --lab lab.yaml
        curl -fsSk https://172.22.0.101/redfish >/dev/null
        as_nobody bin/playpen exec -- bin/playpen power
        as_nobody bin/playpen down"#;
    assert_eq!(shell.run(&["unshare", "--mount", "bash", "-euc", script]).await.success(), "off\n");
    down(&shell).await;
}

#[tokio::test]
async fn what_stands_in_the_way_of_a_bridge_is_told_before_anything_is_claimed() {
    let server = LocalServer::start_in(host(LAB).await, &[]).await;
    let shell = &server.shell;
    let rule = "iptables -I FORWARD -i br0 -o br0 -j ACCEPT";
    for (script, words) in [
        ("playpen up --lab <(sed s/br0/br1/ lab.yaml)", ["no bridge br1", "ip link show type bridge"]),
        ("playpen up --lab <(sed s/br0/lo/ lab.yaml)", ["no bridge lo", "Podman"]),
        ("playpen up --lab <(sed 's/br0/br0, mtu: 9000/' lab.yaml)", ["networks[0].mtu", "only 1500"]),
        ("playpen alloc --lab lab.yaml -o wg-quick", ["wg-quick", "bridge"]),
        ("setpriv --bounding-set -net_admin playpen up --lab lab.yaml", ["CAP_NET_ADMIN", "br0"]),
        (
            "sysctl -q net.bridge.bridge-nf-call-iptables=1; iptables -P FORWARD DROP; playpen up --lab lab.yaml",
            ["br_netfilter", rule],
        ),
    ] {
        shell.script(script).await.failure(1, &words);
        shell.has_no_lab().await;
    }
    assert!(!server.program.output().contains("claim="), "{}", server.program.output());

    assert!(shell.script("playpen doctor --local").await.success().contains("FORWARD -i BRIDGE -o BRIDGE"));
    let doctor = shell.script("playpen doctor --local --bridge br0").await;
    assert!(doctor.code == 1 && doctor.stdout.contains(rule), "{doctor:?}");
    let steps = format!(
        "{rule}; playpen doctor --local --bridge br0 >/dev/null; playpen alloc --lab lab.yaml >/dev/null
        playpen connect -- sh -c 'echo connected; sleep 600'"
    );
    let mut connected = shell.start(&["bash", "-ec", &steps]);
    connected.printed("connected\n").await;
    shell.script("curl -fsSk https://172.22.0.102/redfish").await.success();
}

#[tokio::test]
async fn a_lab_outlasts_changes_to_its_bridge_and_keeps_others_from_its_bmcs_addresses() {
    let shell = host(LAB).await;
    shell.script("playpen up --local --lab lab.yaml").await.success();
    shell
        .script("playpen up --local --lab lab.yaml --key other")
        .await
        .failure(1, &["172.22.0.101", "bmc.address"]);

    let anew = "ip link delete br0; ip link add br0 up type bridge; ip address add 172.22.0.1/24 dev br0
        ip address add fd00:22::1/64 dev br0 nodad";
    shell.script(anew).await.success();
    let reach = async || shell.script("curl -fsSk --max-time 2 https://172.22.0.102/redfish").await.code;
    eventually("the lab is on the new bridge", async || when(reach().await, |code| *code == 0)).await;
    shell.kill_daemon(false, Signal::KILL).await;
    assert_eq!(shell.script("playpen power").await.success(), "off\n");
    // The kernel clears a dead process's namespace away in its own time.
    let ports = async || shell.script("ip -brief link | grep -c playpen").await.success();
    eventually("only the new holder has a port", async || when(ports().await, |count| count == "1\n")).await;
    down(&shell).await;
}

#[tokio::test]
async fn a_bridge_that_cannot_be_tried_is_not_passed_in_silence() {
    let shell = host(LAB).await;
    let script = "ip link set br0 type bridge stp_state 1; sysctl -q net.bridge.bridge-nf-call-iptables=1
        iptables -P FORWARD DROP; playpen doctor --local --bridge br0; playpen up --local --lab lab.yaml 2>&1";
    assert_eq!(shell.script(script).await.success().matches("FORWARD -i br0 -o br0").count(), 2);
    down(&shell).await;
}

#[tokio::test]
async fn a_snapshot_of_a_lab_on_a_bridge_starts_on_that_bridge_or_on_another() {
    let shell = host(LAB).await;
    let export = "playpen up --local --lab lab.yaml; playpen boot pxe -m 1; playpen snapshot save a
        playpen exec -- playpen snapshot export a lab.snapshot; playpen down";
    shell.script(export).await.success();
    let target = "ask 1 Systems/1 | jq -r .Boot.BootSourceOverrideTarget; playpen down";
    let again = format!("playpen up --local --from lab.snapshot; {target}");
    assert_eq!(asking(&shell, &again).await.success(), "Pxe\n");

    shell.script("ip link set br0 down; ip link set br0 name br-7 up").await.success();
    shell.script("playpen up --local --from lab.snapshot").await.failure(1, &["br0"]);
    shell
        .script("playpen up --local --from lab.snapshot --bridge lam=br-7")
        .await
        .failure(1, &["--bridge", "lan"]);
    let elsewhere = format!("playpen up --local --from lab.snapshot --bridge lan=br-7; {target}");
    assert_eq!(asking(&shell, &elsewhere).await.success(), "Pxe\n");
    down(&shell).await;
}
