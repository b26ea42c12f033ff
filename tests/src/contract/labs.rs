//! Several machines in one claim.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Site;
use crate::request;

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
    assert!(
        machines[0].as_object().unwrap().iter().all(|(section, first)| answer[section] == *first),
        "{answer}"
    );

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
    refused("alloc --key k --count 2 -o wg-quick").await.failure(1, &["one machine"]);
    caller.claims(0).await;
}
