//! Several machines in one claim, and the hardware that a claim describes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Site;
use crate::{example_lab, request};

pub async fn each_machine_of_a_claim_has_addresses_of_its_own(site: &impl Site) {
    let caller = site.caller();
    let mut asked = request("lab");
    caller.pool_at_rest().await;
    asked["count"] = json!(3);
    caller.post("allocs", &asked).await.refused(503, &["3 amd64 machines", "waitSeconds"]);
    caller.claims(0).await;

    asked["waitSeconds"] = json!(30);
    let answer = caller.claim(&asked).await;
    let machines = answer["machines"].as_array().unwrap();
    let each = |path| machines.iter().map(|one| one.pointer(path).unwrap().clone()).collect::<Vec<_>>();
    assert_eq!(each("/network/guestIPv4"), ["192.168.200.10", "192.168.200.11", "192.168.200.12"]);
    assert_eq!(each("/redfish/url"), [0, 1, 2].map(|index| format!("https://10.88.{index}.1:8443")));
    for path in
        ["/pod/name", "/endpoint", "/network/guestMAC", "/wireGuard/serverPublicKey", "/redfish/password"]
    {
        assert_eq!(BTreeSet::from_iter(each(path).iter().map(Value::to_string)).len(), 3, "{path}");
    }
    for section in ["pod", "endpoint", "wireGuard", "vxlan", "network", "redfish"] {
        assert_eq!(answer[section], machines[0][section]);
    }

    assert_eq!(caller.post("allocs", &asked).await.ok(), answer);
    asked["count"] = json!(2);
    caller.post("allocs", &asked).await.refused(409, &["count"]);
    caller.pool(|pool| pool["claimed"] == 3).await;
    caller.release("lab").await;
    caller.pool_at_rest().await;
}

pub async fn run_reaches_each_machine_and_ends_if_any_is_lost(site: &impl Site) {
    let shell = site.shell();
    let caller = site.caller();
    let inside = r#"
        playpen power on --machine 1
        read -ra passwords <<<"$PLAYPEN_REDFISH_PASSWORDS"
        read -ra urls <<<"$PLAYPEN_REDFISH_URLS"
        for ((machine = 0; machine < PLAYPEN_MACHINE_COUNT; machine++)); do
            curl -fsS --cacert "$PLAYPEN_REDFISH_CA" -u "$PLAYPEN_REDFISH_USERNAME:${passwords[machine]}" \
                "${urls[machine]}/redfish/v1/Systems/1" | jq -r .PowerState
        done
        PLAYPEN_MACHINE=1 playpen power
        playpen power --machine 2 2>&1 || echo "$PLAYPEN_GUEST_IPS"
        sleep 600"#;
    let mut run =
        shell.start(&["playpen", "run", "--count=2", "--pcap=lab.pcap", "--", "bash", "-ec", inside]);
    run.printed("192.168.200.10 192.168.200.11").await;
    assert!(run.output().starts_with("Off\nOn\non\nplaypen: there is no machine 2"), "{}", run.output());

    let last = caller.claims(1).await[0]["status"]["members"][1]["podName"].take();
    site.kill_runner(last.as_str().unwrap()).await;
    run.wait().await.failure(125, &["a machine was lost", last.as_str().unwrap()]);
    assert!(shell.path("lab.pcap").exists() && shell.path("lab.1.pcap").exists());
    caller.claims(0).await;
    caller.pool_at_rest().await;

    let refused = async |words: &str| shell.script(&format!("playpen {words}")).await;
    refused("run --count 2 --endpoint :1 -- true").await.failure(125, &["a port of its own"]);
    refused("run --count 17 -- true").await.failure(125, &["--count", "16"]);
    caller.claims(0).await;
}

pub async fn a_request_gets_the_hardware_that_it_describes_and_never_more_than_its_pool_has(
    site: &impl Site,
) {
    let caller = site.caller();
    let mut asked = request("shaped");
    asked["waitSeconds"] = json!(30);
    asked["networks"] =
        json!([{"name": "provision", "subnet": "172.22.0.0/24"}, {"name": "bare", "subnet": "none"}]);
    asked["machines"] = json!([{
        "name": "node", "count": 2, "memory": "256 MiB", "bmc": {"password": "hunter2-hunter2"},
        "nics": [{"mac": "52:54:00:12:34:ff"}, {"network": "bare"}],
        "disks": [{"size": "100mb", "bus": "NVMe"}],
    }]);
    let answer = caller.claim(&asked).await;
    let last = &answer["machines"][1];
    let vni = last["vxlan"]["vni"].as_u64().unwrap();
    let [first, bare] = [0, 1].map(|index| &last["nics"][index]);
    assert_eq!(
        json!([last["name"], last["memoryBytes"], last["disks"][0]["bus"], last["redfish"]["password"]]),
        json!(["node-1", 256 << 20, "nvme", "hunter2-hunter2"])
    );
    assert_eq!(
        json!([first["mac"], first["address"], first["vni"]]),
        json!(["52:54:00:12:35:00", "172.22.0.11", vni])
    );
    assert_eq!(json!([bare["network"], bare["address"], bare["vni"]]), json!(["bare", null, vni + 1]));
    assert_eq!(
        json!([last["network"]["guestMAC"], last["network"]["gatewayIPv4"]]),
        json!([first["mac"], "172.22.0.1"])
    );
    assert!(!caller.claims(1).await.to_string().contains("hunter2"));

    assert_eq!(caller.post("allocs", &asked).await.ok(), answer);
    asked["machines"][0]["bmc"]["password"] = json!("another");
    caller.post("allocs", &asked).await.refused(409, &["different lab"]);
    caller.release("shaped").await;

    for (machine, words) in [
        (
            json!({"memory": "1Ti"}),
            ["needs 1Ti of memory", "the largest, runner-amd64, has 1 core, 512Mi of memory"],
        ),
        (json!({"cpus": 2, "pool": "runner-amd64"}), ["needs 2 cores", "pool runner-amd64 has 1 core"]),
        (json!({"disks": [{"size": "1Ti"}, {"size": "1Ti"}]}), ["machines[0]", "needs 2Ti of disk"]),
        (json!({"disks": [{"image": "a.qcow2"}]}), ["machines[0].disks[0].image", "only for the client"]),
        (json!({"nics": [{"network": "provison"}]}), ["machines[0].nics[0].network", "provision"]),
    ] {
        asked["machines"] = json!([machine]);
        caller.post("allocs", &asked).await.refused(400, &words);
    }
    caller.claims(0).await;
    caller.pool_at_rest().await;
}

pub async fn run_gives_each_network_a_bridge_and_names_every_machine_and_nic(site: &impl Site) {
    let shell = site.shell();
    std::fs::write(shell.path("lab.yaml"), example_lab("bonded-pair")).unwrap();
    let inside = r#"
        echo "$PLAYPEN_MACHINE_NAMES: $PLAYPEN_INTERFACE $PLAYPEN_GATEWAY_IP $PLAYPEN_GUEST_IPS"
        ip -json address show data | jq -r '.[0] | "\(.operstate) \(.mtu) \(.addr_info[0].local)"'
        ip -json link show master data | jq -r 'map(.ifname) | sort | join(" ")'
        playpen power on --machine node-1; playpen power --machine 1; playpen power
        playpen power --machine node-2 2>&1 || true"#;
    let flags = ["--lab=lab.yaml", "--pcap=lab.pcap", "--publish=0:node-1.2:22,0:bmc.node-1:443"];
    let exit = shell.run(&[&["playpen", "run"], &flags[..], &["--", "bash", "-ec", inside]].concat()).await;
    assert!(exit.stderr.contains("port 443 of bmc.node-1 inside"), "{exit:?}");
    let said = exit.success();
    let expected = "node-0 node-1: provision 192.168.200.1 192.168.200.10 192.168.200.11\nUP 9000 10.10.0.1\n\
                    machine0-1 machine0-2 machine1-1 machine1-2\non\noff\nplaypen: the machine \"node-2\"";
    assert!(said.starts_with(expected), "{said}");
    let files = shell.script("ls lab*.pcap | LC_ALL=C sort | xargs").await.success();
    assert_eq!(files, "lab.0-1.pcap lab.0-2.pcap lab.1-1.pcap lab.1-2.pcap lab.1.pcap lab.pcap\n");

    shell.script("playpen run --lab lab.yaml --pcap >(cat) -- true").await.success();

    let flags = "--count 2 --memory 200Mi --disk 10Mi,sata --disk '20 MiB'";
    let show =
        r#"jq -c '.machines[1] | [.name, .memoryBytes, (.disks[] | .bus, .sizeBytes)]' "$PLAYPEN_ALLOC""#;
    std::fs::write(shell.path("show"), show).unwrap();
    let shown = shell.script(&format!("playpen run {flags} -- sh show")).await.json();
    assert_eq!(shown, json!(["machine1", 200 << 20, "sata", 10 << 20, "virtio", 20 << 20]));
    site.caller().claims(0).await;
    site.caller().pool_at_rest().await;
}
