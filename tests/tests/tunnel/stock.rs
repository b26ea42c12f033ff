//! wireguard-go and the kernel's VXLAN, at either end.

use playpen_api::{Allocation, PrivateKey};
use playpen_client::{ConnectOptions, Connection, wg_quick};
use playpen_tests::{LocalServer, Program, Shell, example_lab, repository};
use serde_json::json;

use crate::{guest, path::Path};

/// Runs a script with a `/run` of its own, where wireguard-go leaves its socket.
fn start(shell: &Shell, script: &str) -> Program {
    let script = format!("mount -t tmpfs none /run\n{script}");
    shell.start(&["unshare", "--mount", "bash", "-euo", "pipefail", "-c", &script])
}

#[tokio::test]
async fn a_stock_client_made_from_the_answer_reaches_the_bmc_and_boots_the_machine() {
    let server = LocalServer::start_in(Shell::isolated().await, &[]).await;
    let script = format!(
        r#"umask 077
        playpen alloc --key stock -o wg-quick >stock.conf
        playpen alloc --key stock >answer.json
        wg-quick up ./stock.conf
        ip -details link show vxlan0 | grep 'vxlan id'

        field() {{ jq --raw-output "$1" answer.json; }}
        field .redfish.certPEM >bmc.pem
        curl -fsS --cacert bmc.pem -u "$(field '.redfish | .username + ":" + .password')" "$(field .redfish.systemURL)"
        PLAYPEN_ALLOC=$PWD/answer.json PLAYPEN_INTERFACE=$(field .vxlan.interface) \
          PLAYPEN_GATEWAY_IP=$(field .network.gatewayIPv4) PLAYPEN_GUEST_IP=$(field .network.guestIPv4) \
          PLAYPEN_GUEST_MAC=$(field .network.guestMAC) '{}' '{}'

        wg-quick down ./stock.conf
        echo "left: $(ip -brief link | cut -d' ' -f1)""#,
        repository("examples/netboot.sh").display(),
        guest().await
    );
    let said = start(&server.shell, &script).wait().await.success();
    for wanted in [r#""PowerState":"Off""#, "1480 bytes from", "reached the gateway", "left: lo\n"] {
        assert!(said.contains(wanted), "no {wanted} in {said}");
    }
}

#[tokio::test]
async fn a_stock_client_carries_every_cable_of_a_lab() {
    let server = LocalServer::start_in(Shell::isolated().await, &[]).await;
    std::fs::write(server.shell.path("lab.yaml"), example_lab("bonded-pair")).unwrap();
    let script = r#"umask 077
        playpen alloc --key stock --lab lab.yaml -o wg-quick >stock.conf
        playpen alloc --key stock --lab lab.yaml >answer.json
        wg-quick up ./stock.conf
        export PLAYPEN_ALLOC=$PWD/answer.json
        heard() {
            mac=$(jq --raw-output ".machines[$1].nics[$2].mac" answer.json)
            tcpdump -Z root -c 1 --immediate-mode -i "$3" ether src "$mac" >/dev/null &
            playpen boot pxe --nic "$2" --machine "$1"; playpen power restart --machine "$1"
            wait $!
        }
        heard 0 0 provision; heard 1 2 data
        wg-quick down ./stock.conf
        ip -brief link | cut -d' ' -f1"#;
    assert_eq!(start(&server.shell, script).wait().await.success(), "lo\n");
}

#[tokio::test]
async fn a_stock_client_is_heard_at_its_first_handshake_after_ours_has_used_the_key() {
    let server = LocalServer::start_in(Shell::isolated().await, &[]).await;
    let script = r#"umask 077
        playpen alloc --key stock -o wg-quick >stock.conf
        playpen connect --key stock -- playpen power
        tcpdump -Z root -n -c 2 --immediate-mode -i lo 'udp and (udp[8:4] = 0x01000000 or udp[8:4] = 0x02000000)' \
            >handshakes 2>said &
        until grep -q listening said; do sleep 0.1; done
        wg-quick up ./stock.conf
        ping -c 1 -w 60 10.88.0.1 >/dev/null
        wait $!
        wg-quick down ./stock.conf
        grep -o 'length.*' handshakes"#;
    // An initiation, and its response.
    assert_eq!(start(&server.shell, script).wait().await.success(), "off\nlength 148\nlength 92\n");
}

fn answer(server_key: &PrivateKey) -> serde_json::Value {
    json!({
        "resourceType": "runner",
        "pod": {"namespace": "", "name": "", "nodeName": "", "nodePublicIP": "", "resourceType": "runner", "architecture": "amd64"},
        "endpoint": {"host": "127.0.0.1", "wireGuardUDPPort": 51820, "externalTrafficPolicy": "HostPort"},
        "wireGuard": {"interface": "wg0", "serverPublicKey": server_key.public_key(), "listenPort": 51820,
            "serverAddress": "10.88.0.1/24", "clientAddress": "10.88.0.2/32"},
        "vxlan": {"interface": "vxlan0", "vni": 12001, "udpPort": 4789, "serverAddress": "10.88.0.1", "clientAddress": "10.88.0.2"},
        "network": {"guestMAC": "52:54:00:00:00:01", "guestIPv4": "192.168.200.10", "subnetMask": "255.255.255.0",
            "gatewayIPv4": "192.168.200.1", "dns": []},
        "redfish": {"url": "https://10.88.0.1:8443", "username": "", "password": "", "certPEM": "", "deviceID": "1",
            "systemURL": "", "serialConsoleStreamURI": ""},
    })
}

/// Our client, and a stock server that has the guest's address itself.
pub async fn connect_to_stock() -> (Shell, Path, Connection) {
    let shell = Shell::isolated().await;
    let [ours, theirs] = [(); 2].map(|()| PrivateKey::generate());
    std::fs::write(shell.path("key"), theirs.to_secret().expose()).unwrap();
    let script = format!(
        "wireguard-go wg0
        wg set wg0 private-key key listen-port 51820 peer {} allowed-ips 10.88.0.2
        ip address add 10.88.0.1/24 dev wg0; ip link set wg0 up
        ip link add vxlan0 mtu 1500 type vxlan id 12001 remote 10.88.0.2 dstport 4789
        ip address add 192.168.200.10/24 dev vxlan0; ip link set vxlan0 up",
        ours.public_key()
    );
    start(&shell, &script).wait().await.success();
    let path = Path::to(shell.network(), 51820);
    let mut options = ConnectOptions::default();
    options.endpoint = path.address.into();
    let answer = serde_json::from_value(answer(&theirs)).unwrap();
    let connection = Connection::open(&answer, &ours, &options).await.unwrap();
    (shell, path, connection)
}

pub async fn run(connection: &Connection, script: &str) -> String {
    let mut command = connection.command("bash");
    command.args(["-euo", "pipefail", "-c", script]);
    Program::start(command).wait().await.success()
}

#[tokio::test]
async fn our_client_works_with_a_stock_server() {
    let (server, _path, connection) = connect_to_stock().await;
    run(&connection, "ping -c 1 -w 60 10.88.0.1; ping -c 1 -w 60 -M do -s 1472 192.168.200.10").await;
    server.script("ping -c 1 -w 60 -s 1472 192.168.200.1").await.success();

    let listener = playpen_tests::listen(server.network(), ([0; 4], 7).into());
    let echo = async {
        let (mut from, mut to) = listener.accept().await.unwrap().0.into_split();
        tokio::io::copy(&mut from, &mut to).await.unwrap()
    };
    let there_and_back = format!(
        "cd '{}'; head -c 32M /dev/urandom >sent; exec 3<>/dev/tcp/192.168.200.10/7
        cat sent >&3 & head -c 32M <&3 | cmp - sent",
        server.path("").display()
    );
    assert_eq!(tokio::join!(run(&connection, &there_and_back), echo).1, 32 << 20);
}

#[test]
fn an_answer_cannot_put_commands_into_the_configuration() {
    let key = PrivateKey::generate();
    let config = |edit: &dyn Fn(&mut serde_json::Value)| {
        let mut answer = answer(&key);
        edit(&mut answer);
        wg_quick(&serde_json::from_value::<Allocation>(answer).unwrap(), None, &ConnectOptions::default())
    };
    let plain = config(&|answer| answer["endpoint"]["host"] = json!("fd00::1")).unwrap();
    assert!(plain.contains("Endpoint = [fd00::1]:51820") && plain.contains("# PrivateKey"), "{plain}");
    for text in ["a;id", "$(id)", "a\nPostUp = id", "-a", "%i", ""] {
        assert!(config(&|answer| answer["vxlan"]["interface"] = json!(text)).is_err(), "{text}");
        assert!(config(&|answer| answer["endpoint"]["host"] = json!(text)).is_err(), "{text}");
    }
}
