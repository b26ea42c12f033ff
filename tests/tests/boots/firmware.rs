//! Secure Boot and the BIOS settings.

use std::{io::Read, time::Duration};

use http::Method;
use playpen_api::Architecture;
use playpen_client::{BootSource, Reset};
use serde_json::json;

use crate::{Rig, on_both};

const VARIABLES: &str = "/sys/firmware/efi/efivars";

/// Prints what the firmware tells the guest: whether Secure Boot is in force, and whether it is in setup mode.
fn secure_boot_state() -> String {
    format!("for v in SecureBoot SetupMode; do cat {VARIABLES}/$v-* | tail -c 1 | hexdump -e '\"%d\"'; done")
}

async fn secure_boot_refuses_an_unsigned_loader_and_starts_a_signed_one(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let unsigned = claimed.dnsmasq(&rig.media, &["--dhcp-boot=unsigned.efi"]).await;
    rig.boot(BootSource::Pxe).await.expect("Loading Linux").await;

    claimed.script("playpen boot --secure-boot on").await.success();
    let state = async || {
        let resource = claimed.get("/SecureBoot").await;
        json!([resource["SecureBootEnable"], resource["SecureBootCurrentBoot"], resource["SecureBootMode"]])
    };
    assert_eq!(state().await, json!([true, "Disabled", "UserMode"]));
    let seen = rig.boot(BootSource::Pxe).await.expect("Access Denied").await;
    assert!(seen.contains("downloaded successfully") && !seen.contains("Loading Linux"), "{seen}");
    assert_eq!(state().await, json!([true, "Enabled", "UserMode"]));

    assert!(!claimed.script("playpen log").await.success().contains("rebooted"), "that would spend Once");

    drop(unsigned);
    let _signed = claimed.dnsmasq(&rig.media, &["--dhcp-boot=shim.efi"]).await;
    let mut terminal = rig.boot(BootSource::Pxe).await;
    terminal.booted_from("pxe").await;
    assert_eq!(terminal.run(&secure_boot_state()).await, "10");
}

async fn a_guest_can_enrol_its_own_key_once_the_keys_are_deleted(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let reset_keys = async |kind: &str| {
        let path = "/SecureBoot/Actions/SecureBoot.ResetKeys";
        claimed.send(Method::POST, path, json!({"ResetKeysType": kind})).await.unwrap();
    };
    reset_keys("DeleteAllKeys").await;
    assert_eq!(
        claimed.bmc().set_secure_boot(true).await.map_err(playpen_tests::refusal).unwrap_err().code,
        409
    );
    let mut terminal = rig.boot_iso().await;
    assert_eq!(terminal.run(&secure_boot_state()).await, "01");

    let folder = tempfile::tempdir().unwrap();
    let make_key = format!(
        "cd '{}'; openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=owner
         cert-to-efi-sig-list certificate list; sign-efi-sig-list -k key -c certificate PK list signed
         printf '\\047\\0\\0\\0' | cat - signed >variable; stat -c %s variable >size; truncate -s 1M variable",
        folder.path().display()
    );
    claimed.script(&make_key).await.success();
    claimed.bmc().cd().insert_file(&folder.path().join("variable"), |_| {}).await.unwrap();
    let size = std::fs::read_to_string(folder.path().join("size")).unwrap();
    let key = format!("{VARIABLES}/PK-8be4df61-93ca-11d2-aa0d-00e098032b8c");
    assert_eq!(
        terminal.run(&format!("dd if=/dev/sr0 of={key} bs={} count=1 status=none", size.trim())).await,
        ""
    );

    // Microsoft's signature on the loader means nothing now, until the default keys are back.
    rig.insert_iso().await;
    rig.boot(BootSource::Cd).await.expect("Access Denied").await;
    assert_eq!(claimed.get("/SecureBoot").await["SecureBootEnable"], true);
    reset_keys("ResetAllKeysToDefault").await;
    rig.boot(BootSource::Cd).await.expect("Loading Linux").await;
    assert_eq!(claimed.get("/SecureBoot").await["SecureBootCurrentBoot"], "Enabled");
}

async fn bios_settings_apply_at_the_next_boot_and_can_be_reset(architecture: Architecture) {
    let rig = Rig::new(architecture, &["--runner-cpus=2"]).await;
    let claimed = &rig.claimed;
    let factory = claimed.get("/Bios").await["Attributes"].take();
    let change = json!({"FirstBootDevice": "Cd", "NetworkBootProtocol": "IPv6", "TpmState": "Disabled", "ActiveCores": 1});
    let mut chosen = factory.clone();
    chosen.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    claimed.send(Method::PATCH, "/Bios/Settings", json!({"Attributes": chosen})).await.unwrap();
    assert_eq!(claimed.get("/Bios").await["Attributes"], factory);

    rig.insert_iso().await;
    claimed.bmc().reset(Reset::On).await.unwrap();
    let mut terminal = claimed.terminal().await;
    terminal.booted_from("cd").await;
    assert_eq!(terminal.run("nproc; ls /dev | grep -c tpm").await, "1\n0");
    assert_eq!(claimed.get("/Bios").await["Attributes"], chosen);
    let processor = claimed.get("/Processors/1").await;
    assert_eq!(["TotalCores", "TotalEnabledCores", "TotalThreads"].map(|name| &processor[name]), [2, 1, 1]);
    let seen = rig.boot(BootSource::Pxe).await.expect("Start PXE over IPv6").await;
    assert!(!seen.contains("failed to load") && !seen.contains("IPv4"), "{seen}");

    claimed.send(Method::POST, "/Bios/Actions/Bios.ResetBios", json!({})).await.unwrap();
    assert_eq!(claimed.get("/Bios").await["Attributes"], chosen);
    rig.boot(BootSource::Pxe).await.expect("Start PXE over IPv4").await;
    assert_eq!(claimed.get("/Bios").await["Attributes"], factory);
}

async fn a_cut_of_power_while_the_firmware_writes_loses_no_variable(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let bmc = rig.claimed.bmc();
    let pod = &rig.claimed.lab.allocation().pod.name;
    let chip = rig.server.shell.path(&format!("state/machines/{pod}/machine/uefi-variables.fd"));
    let written = || chip.metadata().unwrap().modified().unwrap();
    let has_keys = || {
        let mut store = vec![0; 128 << 10];
        std::fs::File::open(&chip).unwrap().read_exact(&mut store).unwrap();
        store.windows(8).any(|name| name == b"K\0E\0K\0\0\0")
    };
    // Its entries are the last in the store, and the firmware would not make them again in this order.
    let order = async || rig.claimed.get("").await["Boot"]["BootOrder"].as_array().unwrap().clone();
    let chosen = Vec::from_iter(order().await.into_iter().rev());
    rig.claimed.send(Method::PATCH, "", json!({"Boot": {"BootOrder": chosen}})).await.unwrap();
    for _ in 0..4 {
        bmc.reset(Reset::On).await.unwrap();
        let before = written();
        // More often than `eventually` looks, so as to land within the write.
        for _ in (0..100_000).take_while(|_| written() == before) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        bmc.reset(Reset::ForceOff).await.unwrap();
        assert!(has_keys());
        assert_eq!(order().await[..chosen.len()], chosen);
    }
}

on_both!(
    a_cut_of_power_while_the_firmware_writes_loses_no_variable,
    secure_boot_refuses_an_unsigned_loader_and_starts_a_signed_one,
    a_guest_can_enrol_its_own_key_once_the_keys_are_deleted,
    bios_settings_apply_at_the_next_boot_and_can_be_reset
);
