//! Volumes, erasures and a BIOS update, as the guest finds them.

use axum::{Router, routing::get};
use http::Method;
use playpen_tests::{SYSTEM, Terminal, eventually, when};
use serde_json::json;

use crate::Rig;

const LAB: &str = "machines: [{disks: [{size: 1Gi, bus: scsi}, {size: 1Gi, bus: sata}, {size: 2Gi, bus: scsi}, \
    {size: 1Gi, bus: nvme}, {size: 1Gi, bus: nvme}, {size: 3Gi}]}]";

/// Each disk's name and its size in MiB.
async fn disks(terminal: &mut Terminal) -> String {
    terminal.run(r#"awk '/[sv]d|nvme.n/ { print $4, $3 / 1024 }' /proc/partitions | sort | xargs"#).await
}

/// The start of a disk, past the guest's cache.
async fn read(terminal: &mut Terminal, disk: &str) -> String {
    let read = format!("dd if=/dev/{disk} of=/tmp/block count=1 iflag=direct 2>/dev/null");
    terminal.run(&format!("{read} && tr -d '\\0' </tmp/block || echo failed")).await
}

#[tokio::test]
async fn the_guest_sees_one_disk_for_each_volume_which_outlives_what_its_level_does() {
    let rig = Rig::new(LAB).await;
    let claimed = &rig.claimed;
    for (level, drives) in [("RAID5", &[1, 2, 3][..]), ("RAID0", &[4, 5])] {
        let drives = Vec::from_iter(drives.iter().map(|id| format!("{SYSTEM}/Storage/1/Drives/{id}")));
        claimed
            .send(Method::POST, "/Storage/1/Volumes", json!({"RAIDType": level, "Drives": drives}))
            .await
            .unwrap();
    }
    let mut terminal = rig.boot_iso("machine0").await;
    assert_eq!(disks(&mut terminal).await, "nvme0n1 2048 sda 2048 vda 3072");
    let wwn = claimed.get("/Storage/1/Volumes/1").await["Identifiers"][0]["DurableName"]
        .as_str()
        .unwrap()
        .to_lowercase();
    assert_eq!(terminal.run("cat /sys/block/sda/device/wwid").await, format!("naa.{wwn}"));

    terminal.run("dmesg -n 1; for disk in sda nvme0n1 vda; do echo kept >/dev/$disk; done; sync").await;
    for (failed, disk, expected) in [(0, "sda", "kept"), (2, "sda", "failed"), (4, "nvme0n1", "failed")] {
        claimed.script(&format!("playpen fault disk --disk {failed}")).await.success();
        assert_eq!(read(&mut terminal, disk).await, expected, "without drive {failed}");
    }
    claimed.script("playpen fault clear").await.success();
    assert_eq!(read(&mut terminal, "sda").await, "kept");
    claimed.send(Method::POST, "/Storage/1/Drives/6/Actions/Drive.SecureErase", json!({})).await.unwrap();
    assert_eq!(read(&mut terminal, "vda").await, "");

    claimed.send(Method::DELETE, "/Storage/1/Volumes/2", json!({})).await.unwrap();
    let web = claimed.serve(Router::new().route("/image", get("bios 2.7.1")), None);
    let update = json!({"ImageURI": web.url("/image")});
    claimed
        .call(Method::POST, "/UpdateService/Actions/UpdateService.SimpleUpdate", Some(update))
        .await
        .unwrap();
    let log = async || claimed.script("playpen log").await.success();
    eventually("it is flashed", async || when(log().await, |log| log.contains("BIOS will be 2.7.1"))).await;

    let mut terminal = rig.boot_iso("machine0").await;
    assert_eq!(disks(&mut terminal).await, "nvme0n1 1024 nvme1n1 1024 sda 2048 vda 3072");
    assert_eq!([read(&mut terminal, "sda").await, read(&mut terminal, "nvme0n1").await], ["kept", ""]);
    assert_eq!(
        terminal.run("cat /sys/class/dmi/id/bios_version /sys/class/dmi/id/bios_release").await,
        "2.7.1\n2.7"
    );
}
