//! Every kind of part.

use axum::Router;
use http::Method;
use playpen_client::{BootSource, Reset};
use playpen_tests::{LocalServer, SYSTEM, guest_media, guest_with_ipmi};
use serde_json::json;
use tower_http::services::ServeFile;

use crate::{boot, snapshot};

#[tokio::test]
async fn every_bus_every_nic_a_volume_the_stick_and_in_band_ipmi_work_after_a_restore() {
    let lab = "networks: [{}, {name: b, subnet: 10.1.0.0/24}, {name: c, subnet: 10.2.0.0/24}]
machines:
  - nics: [{}, {network: b, model: e1000}, {network: c, model: e1000e}]
    disks: [{size: 1Gi, bus: scsi}, {size: 1Gi, bus: scsi}, {size: 1Gi, bus: sata}, {size: 1Gi, sectorSize: 4096}]";
    let (server, claimed) = LocalServer::lend_lab(lab).await;
    let drives = [1, 2].map(|id| format!("{SYSTEM}/Storage/1/Drives/{id}"));
    claimed
        .send(Method::POST, "/Storage/1/Volumes", json!({"RAIDType": "RAID1", "Drives": drives}))
        .await
        .unwrap();
    let _dnsmasq = claimed.dnsmasq(&guest_with_ipmi().await, &["--dhcp-boot=boot.efi"]).await;
    let bmc = claimed.bmc();
    bmc.boot_once(BootSource::Pxe).await.unwrap();
    bmc.reset(Reset::On).await.unwrap();
    let mut terminal = claimed.terminal().await;
    terminal.booted_from("pxe").await;
    let stick = server.shell.path("stick.img");
    std::fs::write(&stick, [b'u'; 4096]).unwrap();
    let web = claimed.serve(Router::new().fallback_service(ServeFile::new(stick)), None);
    bmc.usb().stream(&web.url("/stick.img"), |_| {}).await.unwrap();
    terminal.run("dmesg -n 1; until [ -b /dev/sdc ]; do sleep 1; done").await;
    terminal.run("for n in 1 2; do ip link set eth$n up; ip address add 10.$n.0.10/24 dev eth$n; done").await;

    let write = |text| {
        format!(
            "for disk in sda sdb vda; do echo {text} | dd of=/dev/$disk bs=4096 conv=sync oflag=direct status=none; done"
        )
    };
    let read = "for disk in sda sdb vda sdc; do dd if=/dev/$disk bs=4096 count=1 iflag=direct status=none | head -c 3; done";
    let ping = "for to in 192.168.200.1 10.1.0.1 10.2.0.1; do until ping -c 1 -W 1 -s 1472 $to >/dev/null; do :; done; done";
    terminal.run(&format!("{}; {ping}", write("old"))).await;
    // For the operating system: a hard reset after 15 s, which the time between a save and its restore must not use up.
    terminal.run("ipmitool raw 6 0x24 4 1 0 0x10 150 0; ipmitool user set name 3 before; ipmitool mc watchdog reset").await;
    snapshot(&claimed, "save a").await;

    terminal
        .run(&format!("ipmitool mc watchdog off; ipmitool user set name 4 after; {}", write("new")))
        .await;
    claimed
        .script("playpen media eject --usb; playpen fault disk --disk 3; playpen fault cable --nic 1")
        .await
        .success();
    claimed.send(Method::DELETE, "/Storage/1/Volumes/1", json!({})).await.unwrap();
    bmc.reset(Reset::PowerCycle).await.unwrap();
    snapshot(&claimed, "restore a").await;

    assert!(terminal.run("ipmitool mc watchdog get; ipmitool mc watchdog off").await.contains("Running"));
    assert_eq!(terminal.run(&format!("{ping}; {read}")).await, "oldoldolduuu");
    let users = terminal.run("ipmitool user list 1").await;
    assert!(users.contains("before") && !users.contains("after"), "{users}");
    assert_eq!(claimed.get("/Storage/1/Volumes/1").await["RAIDType"], "RAID1");
    claimed.script("playpen fault disk --disk 3; playpen media eject --usb").await.success();
    assert!(terminal.run("dd if=/dev/vda bs=4096 count=1 iflag=direct").await.contains("rror"));

    // A disk that had failed at the save has failed after the restore, and can be mended.
    snapshot(&claimed, "save failed; playpen fault clear; playpen snapshot restore failed").await;
    let read = "dd if=/dev/vda bs=4096 count=1 iflag=direct status=none 2>/dev/null | head -c 3";
    assert_eq!(terminal.run(read).await, "");
    claimed.script("playpen fault clear").await.success();
    assert_eq!(terminal.run(read).await, "old");
}

#[tokio::test]
async fn secure_boot_and_a_legacy_bios_are_saved_in_the_middle_of_their_boots() {
    let lab = "machines: [{memory: 512Mi, secureBoot: true}, {memory: 512Mi, bios: {BootMode: LegacyBios}}]";
    let (_server, claimed) = LocalServer::lend_lab(lab).await;
    let iso = guest_media(claimed.lab.allocation().pod.architecture).await.join("boot.iso");
    let start = format!(
        "for n in 0 1; do playpen media insert -m $n '{}'; playpen boot cd -m $n; playpen power on -m $n; done",
        iso.display()
    );
    claimed
        .script(&format!(
            "{start}; playpen snapshot save early; playpen power off -m 1; playpen snapshot restore early"
        ))
        .await
        .success();
    claimed.terminal_of("1").await.booted_from("legacy-cd").await;
    let mut terminal = claimed.terminal_of("0").await;
    terminal.booted_from("cd").await;
    claimed.script("playpen snapshot save late; playpen snapshot restore late").await.success();
    assert_eq!(terminal.run("cat /sys/firmware/efi/efivars/SecureBoot-* | tail -c 1 | xxd -p").await, "01");
}

#[tokio::test]
async fn nvme_is_refused_by_name_while_it_is_on_and_saved_while_it_is_off() {
    let (_server, claimed) =
        LocalServer::lend_lab("machines: [{memory: 512Mi, disks: [{size: 1Gi}, {size: 1Gi, bus: nvme}]}]")
            .await;
    let mut terminal = boot(&claimed, "0").await;
    claimed
        .script("playpen snapshot save a")
        .await
        .failure(1, &["machine0", "NVMe", "disk 1", "power the machine off"]);
    assert_eq!(terminal.run("echo old | dd of=/dev/nvme0n1 conv=fsync status=none").await, "");
    claimed.script("playpen power off; playpen snapshot save a").await.success();
    boot(&claimed, "0").await.run("echo new | dd of=/dev/nvme0n1 conv=fsync").await;
    snapshot(&claimed, "restore a").await;
    assert_eq!(boot(&claimed, "0").await.run("head -c 3 /dev/nvme0n1").await, "old");
}
