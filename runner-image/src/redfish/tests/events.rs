//! The log, as a view of the machine's events.

use super::*;

async fn messages(machine: &Fixture) -> Vec<String> {
    machine.log_entries().await.iter().map(|entry| entry["Message"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn the_log_shows_each_change_and_clearing_it_hides_nothing_from_another_view() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let send = async |method, part: &str, body: Value| {
        let answer = machine.send(method, &format!("{SYSTEM}{part}"), &[admin()], body).await;
        assert_eq!(answer.status, 204, "{answer:?}");
    };
    machine.set_boot("Pxe", "Once").await;
    send("PATCH", "/SecureBoot", json!({"SecureBootEnable": true})).await;
    send("PATCH", "/SecureBoot", json!({"SecureBootEnable": false})).await;
    send("PATCH", "", json!({"Boot": {"BootSourceOverrideMode": "Legacy"}})).await;
    send("PATCH", "/Bios/Settings", json!({"Attributes": {"TpmState": "Disabled"}})).await;
    machine.reset("On").await;
    let expected = [
        "The boot override was set to Pxe, Once.",
        "Secure Boot will be on from the next boot.",
        "Secure Boot will be off from the next boot.",
        "The boot mode was set to Legacy.",
        "The BIOS setting TpmState was set to Disabled.",
        "The BMC was asked for On.",
        "The machine powered on: boot mode Legacy, Secure Boot off, boot override Pxe.",
    ];
    assert_eq!(messages(&machine).await, expected);

    send("POST", "/LogServices/EventLog/Actions/LogService.ClearLog", json!({})).await;
    assert_eq!(messages(&machine).await, [""; 0]);
    assert_eq!(machine.get(&format!("{SYSTEM}/LogServices/EventLog/Entries/1")).await.status, 404);
    assert_eq!(machine.model.events.after(0).len(), expected.len());
    machine.reset("ForceOff").await;
    assert_eq!(messages(&machine).await, ["The BMC was asked for ForceOff.", "The power was cut."]);
    machine.end().await;
}
