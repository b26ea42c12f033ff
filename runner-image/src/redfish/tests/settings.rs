//! What a PATCH may say, with the machine off.

use super::*;

const WRITABLE: [&str; 5] =
    ["", "/Bios/Settings", "/SecureBoot", "/EthernetInterfaces/1", "/VirtualMedia/Cd"];

impl Fixture {
    async fn patch(&self, part: &str, body: Value) -> Answer {
        self.send("PATCH", &format!("{SYSTEM}{part}"), &[admin()], body).await
    }

    /// Every resource that a PATCH could change.
    async fn settings(&self) -> Vec<Value> {
        futures::future::join_all(WRITABLE.map(async |part| self.get(&format!("{SYSTEM}{part}")).await.body))
            .await
    }
}

#[tokio::test]
async fn whatever_is_advertised_can_be_written_in_part_or_echoed_whole_and_reads_back() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let mut boot = machine.get(SYSTEM).await.body["Boot"].take();
    assert_eq!(boot.get("HttpBootUri"), Some(&Value::Null));
    for name in ["BootSourceOverrideTarget", "BootSourceOverrideMode", "BootSourceOverrideEnabled"] {
        let allowed = boot[format!("{name}@Redfish.AllowableValues")].as_array().unwrap().clone();
        // Each ends at its default, which conflicts with nothing.
        for value in allowed.into_iter().rev() {
            assert_eq!(machine.patch("", json!({"Boot": {name: value}})).await.status, 204, "{name} {value}");
            boot[name] = value;
            assert_eq!(machine.get(SYSTEM).await.body["Boot"], boot);
            assert_eq!(machine.patch("", json!({"Boot": boot})).await.status, 204, "{boot}");
        }
    }
    let before = machine.settings().await;
    for (part, resource) in WRITABLE.iter().zip(&before) {
        assert_eq!(machine.patch(part, resource.clone()).await.status, 204, "{part}");
    }
    assert_eq!(machine.settings().await, before);
    machine.end().await;
}

#[tokio::test]
async fn what_the_machine_cannot_do_is_refused_with_what_it_can_and_changes_nothing() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let before = machine.settings().await;
    let boot = |boot: Value| ("", json!({"IndicatorLED": "Lit", "Boot": boot}));
    let bios = |attributes: Value| ("/Bios/Settings", json!({"Attributes": attributes}));
    let nic = |body: Value| ("/EthernetInterfaces/1", body);
    let legacy_http = json!({
        "BootSourceOverrideTarget": "UefiHttp", "BootSourceOverrideEnabled": "Once", "BootSourceOverrideMode": "Legacy",
    });
    for ((part, body), advice) in [
        (
            boot(json!({"BootSourceOverrideTarget": "pxe"})),
            "use one of None, Pxe, Hdd, Cd, BiosSetup, UefiHttp",
        ),
        (boot(json!({"BootSourceOverrideEnabled": null})), "use one of Disabled, Once, Continuous"),
        (
            boot(json!({"BootOrder": ["Boot0004", "Pxe"]})),
            "use one of Boot0001, Boot0002, Boot0003, Boot0004",
        ),
        (
            boot(json!({"BootSourceOverrideTarget": "UefiBootNext", "BootSourceOverrideEnabled": "Once"})),
            "BootNext\" is required",
        ),
        (boot(json!({"@Redfish.SettingsApplyTime": {}})), "is not supported"),
        (boot(json!({"HttpBootUri": "tftp://host/boot.efi"})), "an http:// or https:// URL"),
        (boot(json!({"HttpBootUri": "http://host/a b.efi"})), "percent-encoded"),
        (boot(json!("Pxe")), "must be an object"),
        (boot(legacy_http), "a legacy BIOS has no HTTP boot"),
        (
            bios(json!({"TpmState": "Disabled", "UrlBootFile": "http://host/"})),
            "\"Attributes/UrlBootFile\" is not",
        ),
        (bios(json!({"ActiveCores": 2})), "a whole number from 1 to 1"),
        (bios(json!({"BootMode": "LegacyBios", "NetworkBootProtocol": "IPv6"})), "no IPv6 boot"),
        (
            ("/Bios/Settings", json!({"@Redfish.SettingsApplyTime": {"ApplyTime": "Immediate"}})),
            "one of OnReset",
        ),
        (
            nic(json!({"IPv4StaticAddresses": [{"Address": "192.168.200.10", "SubnetMask": "255.0.255.0"}]})),
            "a subnet mask",
        ),
        (nic(json!({"DHCPv4": {"DHCPEnabled": false}})), "is given a static address"),
        (("/SecureBoot", json!({"SecureBootEnable": "yes"})), "true or false"),
        (("/VirtualMedia/Cd", json!({"VerifyCertificate": true, "WriteProtected": false})), "a CD-ROM"),
        (("/VirtualMedia/Cd", json!({"Inserted": true})), "\"Image\" is required"),
    ] {
        let answer = machine.patch(part, body.clone()).await;
        let message = answer.body["error"]["message"].as_str().unwrap_or_default();
        assert!(answer.status == 400 && message.contains(advice), "{body}: {answer:?}");
    }
    assert_eq!(machine.settings().await, before);
    machine.end().await;
}

#[tokio::test]
async fn secure_boot_and_a_legacy_bios_exclude_each_other_whichever_comes_first() {
    let machine = Fixture::new(Architecture::Amd64).await;
    let mode = async |mode| machine.patch("", json!({"Boot": {"BootSourceOverrideMode": mode}})).await.status;
    let secure = async |is_on| machine.patch("/SecureBoot", json!({"SecureBootEnable": is_on})).await.status;
    assert_eq!([secure(true).await, mode("Legacy").await], [204, 400]);
    assert_eq!([secure(false).await, mode("Legacy").await, secure(true).await], [204, 204, 400]);
    assert_eq!(machine.settings().await[1]["Attributes"]["BootMode"], "LegacyBios");
    machine.end().await;
}

#[tokio::test]
async fn changes_that_race_without_an_etag_all_take_effect() {
    let machine = Fixture::new(Architecture::Arm64).await;
    let answers = tokio::join!(
        machine.patch("", json!({"Boot": {"BootSourceOverrideTarget": "Cd"}})),
        machine.patch("", json!({"Boot": {"BootSourceOverrideEnabled": "Once"}})),
        machine.patch("/SecureBoot", json!({"SecureBootEnable": true})),
    );
    assert_eq!([answers.0.status, answers.1.status, answers.2.status], [204; 3]);
    assert_eq!(machine.boot().await, ["Cd", "Once"]);
    assert_eq!(machine.settings().await[2]["SecureBootEnable"], true);
    machine.end().await;
}
