//! What a running guest sees, keeps and is told.

use std::collections::BTreeSet;

use playpen_api::Architecture;
use playpen_client::{BootSource, Reset};
use playpen_tests::{Claimed, LocalServer, Shell, guest_media, pool};
use serde_json::json;

use crate::{Rig, on_both};

const REWRITES: usize = 2000;

async fn the_inventory_and_the_screen_are_the_guests(architecture: Architecture) {
    let rig =
        Rig::new(architecture, &["--runner-cpus=2", "--runner-memory=640Mi", "--runner-disk-size=3Gi"]).await;
    let claimed = &rig.claimed;
    claimed.script("playpen screenshot /dev/null").await.failure(1, &["power it on first"]);
    let mut terminal = rig.boot_iso().await;

    let dmi = |name: &str| format!("cat /sys/class/dmi/id/{name}");
    // SMBIOS has the size of a memory module in MiB, and 12 bytes into its entry.
    let module = r#"head -c 14 /sys/firmware/dmi/entries/17-0/raw | tail -c 2 | hexdump -e '"%d"'"#;
    for (part, property, command) in [
        ("", "Manufacturer", dmi("sys_vendor")),
        ("", "Model", dmi("product_name")),
        ("", "SerialNumber", dmi("product_serial")),
        ("", "UUID", dmi("product_uuid")),
        ("", "BiosVersion", dmi("bios_version")),
        ("/EthernetInterfaces/1", "MACAddress", "cat /sys/class/net/eth0/address".into()),
        ("/Processors/1", "TotalThreads", "nproc".into()),
        ("/Processors/1", "Model", "strings /sys/firmware/dmi/entries/4-0/raw | grep Processor".into()),
        ("/Memory/1", "CapacityMiB", module.into()),
        ("/Storage/1/Drives/1", "CapacityBytes", "blockdev --getsize64 /dev/vda".into()),
        ("/Storage/1/Drives/1", "SerialNumber", "cat /sys/block/vda/serial".into()),
        ("/Storage/1/Drives/1", "Manufacturer", "cat /sys/block/vda/device/vendor".into()),
        ("/Storage/1/Drives/1", "Model", "cat /sys/block/vda/device/model 2>/dev/null || echo null".into()),
    ] {
        let reported = claimed.get(part).await[property].to_string();
        assert_eq!(reported.trim_matches('"'), terminal.run(&command).await, "{part} {property}");
    }

    let slots = "for d in net/eth0 block/vda; do readlink /sys/class/$d | grep -o '00:0[0-9][.]0'; done";
    assert_eq!(terminal.run(slots).await, "00:01.0\n00:02.0", "guests name their devices by these");

    rig.boot(BootSource::BiosSetup).await.expect("Select Entry").await;
    let folder = tempfile::tempdir().unwrap();
    claimed.script(&format!("cd '{}'; playpen screenshot", folder.path().display())).await.success();
    let file = std::fs::read(folder.path().join("screenshot.png")).unwrap();
    let mut png = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
    let mut pixels = vec![0; png.output_buffer_size().unwrap()];
    let frame = png.next_frame(&mut pixels).unwrap();
    let colours: BTreeSet<_> = pixels.chunks(3).collect();
    assert!(frame.width >= 640 && colours.len() >= 3, "{frame:?} in {colours:?} is not the menu");
}

#[tokio::test]
async fn a_pools_machine_boots_through_its_nic_and_has_its_disks() {
    for (model, pci_device) in [("e1000", "0x100e"), ("e1000e", "0x10d3")] {
        let shell = Shell::default();
        let disks = ["3Gi", "1Gi", "2Gi"].map(|size| json!({"size": size}));
        let spec = json!({"warm": 0, "machine": {"nicModel": model, "disks": disks}});
        std::fs::write(shell.path("pools.yaml"), pool("shaped", spec).to_string()).unwrap();
        let server = LocalServer::start_in(shell, &["--pools=pools.yaml", "--runner-amd64-count=0"]).await;
        let claimed = Claimed::of_pool(&server.caller, "shaped").await;
        let rig = Rig { claimed, media: guest_media(Architecture::Amd64).await, server };
        let _dnsmasq = rig.claimed.dnsmasq(&rig.media, &["--dhcp-boot=boot.efi"]).await;
        let mut terminal = rig.boot(BootSource::Pxe).await;
        // The firmware has fetched the kernel through the card. That kernel has no driver for it.
        terminal.booted_from("pxe").await;
        assert_eq!(terminal.run("cat /sys/bus/pci/devices/0000:00:01.0/device").await, pci_device);
        for (id, device, gib) in [(1, "vda", 3), (2, "vdb", 1), (3, "vdc", 2)] {
            let drive = rig.claimed.get(&format!("/Storage/1/Drives/{id}")).await;
            let seen = terminal
                .run(&format!("blockdev --getsize64 /dev/{device}; cat /sys/block/{device}/serial"))
                .await;
            assert_eq!(
                seen,
                format!("{}\n{}", drive["CapacityBytes"], drive["SerialNumber"].as_str().unwrap())
            );
            assert_eq!(drive["CapacityBytes"], (gib as u64) << 30);
        }
    }
}

async fn variables_tpm_and_disk_last_through_a_cut_of_power(architecture: Architecture) {
    // With an empty password, which is guarded against guessing.
    const SESSION: &str = "00000009 40000009 0000 00 0000";
    let define =
        format!("8002 0000002d 0000012a 40000001 {SESSION} 0000 000e 01000001 000b 00040004 0000 0002");
    let write = format!("8002 00000025 00000137 01000001 01000001 {SESSION} 0002 cafe 0000");
    let read = format!("8002 00000023 0000014e 01000001 01000001 {SESSION} 0002 0000");
    let count_guesses = "8001 00000016 0000017a 00000006 0000020e 00000001";
    let variable = "/sys/firmware/efi/efivars/Kept-5f0c9c1e-7b0a-4d53-9d0e-3a1f6c2b8e47";

    let rig = Rig::new(architecture, &[]).await;
    let mut terminal = rig.boot_iso().await;
    for command in [&define, &write, &write] {
        // The first use of such a password may be told to try again.
        let answer = terminal.ask_tpm(command).await;
        assert!(["00000000", "00000922"].contains(&&answer[12..20]), "{answer}");
    }
    let keep =
        format!(r"printf '\7\0\0\0kept' >{variable}; printf kept | dd of=/dev/vda conv=fsync status=none");
    assert_eq!(terminal.run(&keep).await, "");

    rig.claimed.bmc().reset(Reset::ForceOff).await.unwrap();
    let mut terminal = rig.boot(BootSource::Cd).await;
    terminal.booted_from("cd").await;
    assert_eq!(terminal.run(&format!("cat {variable} | tail -c 4; head -c 4 /dev/vda")).await, "keptkept");
    assert!(
        terminal.ask_tpm(count_guesses).await.ends_with("0000020e00000000"),
        "the cut counted as a guess"
    );
    terminal.ask_tpm(&read).await;
    assert!(terminal.ask_tpm(&read).await.contains("0002cafe"));
}

async fn the_guest_hears_the_power_button(architecture: Architecture) {
    let rig = Rig::new(architecture, &[]).await;
    let claimed = &rig.claimed;
    let mut terminal = rig.boot_iso().await;
    if architecture == Architecture::Amd64 {
        claimed.script("playpen power nmi").await.success();
        terminal.expect("NMI received").await;
    } else {
        claimed.script("playpen power nmi").await.failure(1, &["Nmi", "use one of On"]);
    }

    claimed.script("playpen boot cd; playpen power reboot").await.success();
    assert!(terminal.booted_from("cd").await.contains("powering off"));
    let last = if architecture == Architecture::Amd64 { "shutdown" } else { "button" };
    claimed.script(&format!("playpen power {last}")).await.success();
    terminal.expect("powering off").await;
    rig.turns_off().await;
    assert!(claimed.script("playpen log").await.success().trim_end().ends_with("The guest powered off."));
}

/// Each change of this setting has Linux rewrite the scheduler's code, which the other core is running.
#[tokio::test]
async fn a_guest_that_rewrites_its_code_under_its_other_core_goes_on() {
    let rig = Rig::new(Architecture::Amd64, &["--runner-cpus=2"]).await;
    let mut terminal = rig.boot_iso().await;
    terminal.run("for _ in 1 2; do (yes | cat | cat >/dev/null &); done").await;
    let setting = "/proc/sys/kernel/sched_schedstats";
    for _ in 0..REWRITES / 50 {
        let rewrite = format!("for _ in $(seq 25); do echo 1 >{setting}; echo 0 >{setting}; done; echo done");
        assert_eq!(terminal.run(&rewrite).await, "done");
    }
    assert_eq!(terminal.run("dmesg | grep -c Oops:").await, "0");
}

on_both!(
    the_inventory_and_the_screen_are_the_guests,
    variables_tpm_and_disk_last_through_a_cut_of_power,
    the_guest_hears_the_power_button
);
