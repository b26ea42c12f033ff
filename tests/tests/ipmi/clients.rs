//! Each client drives the power and the boot, and Redfish agrees.

use http::Method;
use playpen_tests::repository;
use serde_json::{Value, json};

use crate::Rig;

async fn boot(rig: &Rig) -> Value {
    let boot = &rig.claimed.get("").await["Boot"];
    json!(["Target", "Enabled", "Mode"].map(|name| &boot[format!("BootSourceOverride{name}")]))
}

async fn drive(is_lossy: bool) {
    let rig = Rig::with_loss(is_lossy).await;
    for suite in ["-C 3", "-C 17", ""] {
        let script = format!(
            "ipmi {suite} chassis bootdev disk options=efiboot,persistent; ipmi {suite} power on; playpen power
            ipmi {suite} power reset; ipmi {suite} power off; ipmi {suite} power status"
        );
        rig.expect(&script, &["Up/On\non\n", "Chassis Power is off"]).await;
        assert_eq!(boot(&rig).await, json!(["Hdd", "Continuous", "UEFI"]));
        rig.run("playpen boot pxe").await;
    }
    assert_eq!(rig.logged("ForceRestart").await, 3, "a request that is sent again acts once");

    let script = "options='--session-timeout=60000 --retransmission-timeout=500'; playpen boot none
        free ipmi-config $options --category chassis --commit -e Chassis_Boot_Flags:Boot_Flags_Persistent=Yes \
          -e Chassis_Boot_Flags:BIOS_Boot_Type=PC-COMPATIBLE -e Chassis_Boot_Flags:Boot_Device=CD-DVD";
    rig.run(script).await;
    assert_eq!(boot(&rig).await, json!(["Cd", "Continuous", "Legacy"]));
    let power = "options='--session-timeout=60000 --retransmission-timeout=500'
        free ipmipower $options -I 17 --cycle --on-if-off; playpen power
        for _ in 1 2 3 4; do free ipmipower $options --cycle; done; free ipmipower $options --off
        free ipmipower $options --stat";
    rig.expect(power, &["ok\non\n", ": off"]).await;
    assert_eq!(rig.logged("PowerCycle").await, 4, "FreeIPMI numbers its repeats anew");

    let script = repository("tests/tests/ipmi/drive_with_pyghmi.py");
    let pyghmi =
        format!(r#""$tools/ipmi/bin/python" -W ignore '{}' $host $user $password"#, script.display());
    rig.run(&pyghmi).await;
    assert_eq!(boot(&rig).await, json!(["Pxe", "Continuous", "UEFI"]));

    let fence = r#"fence() {
            PYTHONPATH=$tools/packages/fence-agents/usr/share/fence "$tools/ipmi/bin/python" -W ignore \
              "$tools/packages/fence-agents/usr/sbin/fence_ipmilan" --lanplus --power-wait 0 --power-timeout 120 \
              --ipmitool-path "$PWD/ipmitool" -a $host -l $user -p $password -o "$1"
        }
        printf '#!/bin/sh\nexec ipmitool "$@" %s\n' "$patience" >ipmitool; chmod +x ipmitool
        fence on; playpen power; fence reboot; fence off; playpen power"#;
    rig.expect(fence, &["Success: Powered ON\non\nSuccess: Rebooted\nSuccess: Powered OFF\noff"]).await;
    rig.check_that_datagrams_were_lost().await;
}

#[tokio::test]
async fn ipmitool_freeipmi_pyghmi_and_fence_ipmilan_drive_power_and_boot() {
    drive(false).await;
}

#[tokio::test]
async fn they_do_so_though_a_tenth_of_the_datagrams_is_lost() {
    drive(true).await;
}

#[tokio::test]
async fn boot_flags_are_redfishs_override_and_its_mode() {
    let rig = Rig::new("machines: [{}, {architecture: arm64}]").await;
    for (command, expected) in [
        // As Ironic sends them.
        (
            "raw 0x00 0x08 0x03 0x08; ipmi raw 0x00 0x08 0x05 0xe0 0x04 0x00 0x00 0x00",
            ["Pxe", "Continuous", "UEFI"],
        ),
        ("chassis bootdev bios", ["BiosSetup", "Once", "UEFI"]),
        ("chassis bootdev none", ["None", "Disabled", "UEFI"]),
        ("chassis bootdev cdrom", ["Cd", "Once", "Legacy"]),
        ("chassis bootdev floppy options=efiboot", ["Usb", "Once", "UEFI"]),
    ] {
        rig.run(&format!("ipmi {command}")).await;
        assert_eq!(boot(&rig).await, json!(expected), "{command}");
    }
    let change =
        json!({"Boot": {"BootSourceOverrideTarget": "Hdd", "BootSourceOverrideEnabled": "Continuous"}});
    rig.claimed.send(Method::PATCH, "", change).await.unwrap();
    rig.expect("ipmi chassis bootparam get 5", &["all future boots", "EFI boot", "default Hard-Drive"]).await;
    rig.try_script("ipmi raw 0 8 5 0x80 0x10 0 0 0").await.failure(1, &["Invalid data field"]);

    let arm = "read -r _ host <<<$PLAYPEN_BMC_ADDRESSES; read -r _ password <<<$PLAYPEN_REDFISH_PASSWORDS";
    rig.expect(
        &format!("{arm}; ipmi chassis bootdev pxe; ipmi chassis bootparam get 5"),
        &["EFI boot", "PXE"],
    )
    .await;
    rig.try_script(&format!("{arm}; ipmi power diag")).await.failure(1, &["Invalid data field"]);
}

#[tokio::test]
async fn the_light_the_clock_and_the_other_power_actions_reach_the_model() {
    let rig = Rig::new("").await;
    let light = async || rig.claimed.get("").await["IndicatorLED"].take();
    rig.run("ipmi chassis identify force").await;
    assert_eq!(light().await, "Lit");
    rig.run("ipmi chassis identify 1").await;
    playpen_tests::eventually("it goes out", async || playpen_tests::when(light().await, |it| it == "Off"))
        .await;

    rig.run("ipmi raw 0x0a 0x49 0x00 0x00 0x00 0x80").await;
    assert!(
        rig.claimed.read("/Managers/1").await["DateTime"].as_str().unwrap().starts_with("2038-01-19T03:1")
    );

    rig.run("ipmi power on; ipmi power diag; ipmi power soft; ipmi power cycle").await;
    for reset in ["Nmi", "GracefulShutdown", "PowerCycle"] {
        assert_eq!(rig.logged(reset).await, 1, "{reset}");
    }
    rig.expect(
        "ipmi chassis restart_cause; ipmi chassis status",
        &["chassis power control", "System Power : on"],
    )
    .await;
    rig.expect("rmcpping -c 1 $host", &["pong received"]).await;
}
