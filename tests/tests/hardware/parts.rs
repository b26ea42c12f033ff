//! Disks, NICs and identity: the lab file, the answer, Redfish and the guest all say the same.

use axum::Router;
use http::Method;
use playpen_api::lab::{DiskBus, DiskInfo};
use playpen_tests::{Terminal, example_lab};
use serde_json::{Value, json};
use tower_http::services::ServeDir;

use crate::Rig;

/// The example, and the same for arm64, which has no SATA.
fn storage_server(architecture: &str) -> String {
    let lab = example_lab("storage-server");
    match architecture {
        "amd64" => lab,
        _ => lab
            .replace("bus: sata", "bus: scsi")
            .replace("name: server", "name: server\n    architecture: arm64"),
    }
}

/// The guest's name for a disk, found by its size. With QEMU 10 an NVMe disk has a hidden path too, as nvme0c0n1.
async fn device(terminal: &mut Terminal, disk: &DiskInfo) -> String {
    terminal
        .run(&format!("grep -lx {} /sys/block/*/size | cut -d/ -f4 | grep -v 'c.n'", disk.size_bytes / 512))
        .await
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

async fn sys_agrees_with_redfish_and_the_answer(architecture: &str) {
    let rig = Rig::new(&storage_server(architecture)).await;
    let claimed = &rig.claimed;
    let hardware = claimed.bmc().hardware().clone();
    let mut terminal = rig.boot_iso("server").await;

    let system = claimed.get("").await;
    for (property, file, expected) in [
        ("Manufacturer", "sys_vendor", "Contoso"),
        ("Model", "product_name", "R1"),
        ("SerialNumber", "product_serial", "CN01"),
        ("SKU", "product_sku", "R1-STORAGE"),
        ("AssetTag", "chassis_asset_tag", "rack 4"),
        ("UUID", "product_uuid", system["UUID"].as_str().unwrap()),
    ] {
        let seen = terminal.run(&format!("cat /sys/class/dmi/id/{file}")).await;
        assert_eq!([text(&system[property]), seen], [expected; 2], "{property}");
    }

    assert_eq!(hardware.nics[0].mac.to_string(), "52:54:00:12:34:00");
    assert_eq!(terminal.run("ls /sys/class/net | grep -c eth").await, "3");
    for (index, nic) in hardware.nics.iter().enumerate() {
        let reported = claimed.get(&format!("/EthernetInterfaces/{}", index + 1)).await;
        let seen = terminal.run(&format!("cat /sys/class/net/eth{index}/address")).await;
        assert_eq!([text(&reported["MACAddress"]), seen], [&*nic.mac.to_string(); 2]);
    }

    let scsi = &hardware.disks[1];
    assert_eq!(
        json!([scsi.wwn, scsi.serial, scsi.rotational]),
        json!(["0x5000c50015ea71ac", "S3Z8NB0K", true])
    );
    assert_eq!(hardware.disks[3].sector_size, 4096);
    for (index, disk) in hardware.disks.iter().enumerate() {
        assert_eq!(disk.size_bytes, (index as u64 + 1) << 30);
        let drive = claimed.get(&format!("/Storage/1/Drives/{}", index + 1)).await;
        let name = device(&mut terminal, disk).await;
        let mut read =
            async |command: &str| terminal.run(&format!("(cd /sys/block/{name}; {command})")).await;
        let (link, serial) = match disk.bus {
            DiskBus::Virtio => ("/virtio[0-9]*/block/vd", "cat serial"),
            DiskBus::Scsi => ("/virtio[0-9]*/host", "tail -c +5 device/vpd_pg80"),
            DiskBus::Sata => ("/ata[0-9]*/host", "tail -c +5 device/vpd_pg80"),
            DiskBus::Nvme => ("nvme", "cat device/serial"),
        };
        assert_eq!(read(&format!("pwd -P | grep -c '{link}'")).await, "1", "{name} is not on {:?}", disk.bus);
        assert_eq!([read(serial).await, text(&drive["SerialNumber"])], [&*disk.serial; 2]);
        assert_eq!(drive["CapacityBytes"], disk.size_bytes);
        let sector = [read("cat queue/logical_block_size").await, text(&drive["BlockSizeBytes"])];
        assert_eq!(sector, [&*disk.sector_size.to_string(); 2]);
        assert_eq!(
            [read("cat queue/rotational").await == "1", drive["MediaType"] == "HDD"],
            [disk.rotational; 2]
        );
        assert_eq!(read("cat device/model 2>/dev/null || echo null").await, text(&drive["Model"]));

        let digits = |text: &str| text.rsplit(['.', 'x']).next().unwrap().replace(':', "").to_lowercase();
        let seen = digits(&read("cat wwid device/wwid 2>/dev/null | grep -E '^(naa|eui)'").await);
        let reported = digits(drive["Identifiers"][0]["DurableName"].as_str().unwrap_or_default());
        assert_eq!([seen, reported], [&*disk.wwn.map(|wwn| digits(&wwn.to_string())).unwrap_or_default(); 2]);
    }
}

/// Each boot moves the system to the next disk, so that only one disk has it at a time.
async fn each_bus_boots(architecture: &str) {
    let rig = Rig::new(&storage_server(architecture)).await;
    let web = rig.claimed.serve(Router::new().fallback_service(ServeDir::new(&rig.media)), None);
    let disks = rig.claimed.bmc().hardware().disks.clone();
    let mut terminal = rig.boot_iso("server").await;
    for (index, disk) in disks.iter().enumerate() {
        let image = if disk.sector_size == 512 { "disk.img" } else { "disk-4k.img" };
        let name = device(&mut terminal, disk).await;
        let wipe = "for d in /dev/[sv]d?; do dd if=/dev/zero of=$d bs=1M count=1 status=none; done";
        let fetch = format!("wget -qO /dev/{name} http://172.22.0.1:{}/{image}", web.port);
        assert_eq!(
            terminal.run(&format!("ip address add 172.22.0.10/24 dev eth0; {wipe}; {fetch}; sync")).await,
            ""
        );
        // By the firmware's own order, and by an override that names the disk.
        let is_named = index % 2 == 1;
        terminal = rig
            .boot_after(&if is_named { format!("playpen boot hdd --disk {index}") } else { String::new() })
            .await;
        let seen = terminal.booted_from("disk").await;
        assert_eq!(
            seen.matches("BdsDxe: failed to load").count(),
            if is_named { 0 } else { index },
            "{seen}"
        );
    }
}

#[tokio::test]
async fn sys_agrees_with_redfish_and_the_answer_on_amd64() {
    sys_agrees_with_redfish_and_the_answer("amd64").await;
}

#[tokio::test]
async fn sys_agrees_with_redfish_and_the_answer_on_arm64() {
    sys_agrees_with_redfish_and_the_answer("arm64").await;
}

#[tokio::test]
async fn each_bus_boots_on_amd64() {
    each_bus_boots("amd64").await;
}

#[tokio::test]
async fn each_bus_boots_on_arm64() {
    each_bus_boots("arm64").await;
}

#[tokio::test]
async fn a_disk_on_any_bus_fails_alone_and_mends() {
    let rig = Rig::new(&storage_server("amd64")).await;
    let claimed = &rig.claimed;
    let mut terminal = rig.boot_iso("server").await;
    let mut names = String::new();
    for disk in &claimed.bmc().hardware().disks {
        names += &(device(&mut terminal, disk).await + " ");
    }
    let read = format!(
        "dmesg -n 1; for d in {names}; do dd if=/dev/$d of=/dev/null bs=4k count=1 iflag=direct 2>/dev/null; echo -n $?; done"
    );
    for (index, expected) in ["1000", "0100", "0010", "0001"].into_iter().enumerate() {
        let said = claimed
            .script(&format!("playpen fault clear; playpen fault disk --disk {index}; playpen fault"))
            .await;
        assert_eq!(said.success(), format!("disk {index} has failed\n"));
        assert_eq!(
            claimed.get(&format!("/Storage/1/Drives/{}", index + 1)).await["Status"]["Health"],
            "Critical"
        );
        assert_eq!(terminal.run(&read).await, expected);
    }
    claimed.script("playpen fault disk mend --disk 3").await.success();
    assert_eq!(terminal.run(&read).await, "0000");
    claimed.script("playpen fault disk --disk 4").await.failure(1, &["Disk"]);
}

#[tokio::test]
async fn the_labs_sizes_and_bios_take_effect_and_its_own_attributes_change_at_a_reset() {
    let bios = "{ProcTurboMode: Enabled, FanOffset: 3, TpmState: Disabled}";
    let lab = format!(
        "machines: [{{memory: 384Mi, disks: [], secureBoot: true, bios: {bios}, bmc: {{username: root}}}}]"
    );
    let rig = Rig::new(&lab).await;
    let claimed = &rig.claimed;
    assert_eq!(claimed.script("echo $PLAYPEN_REDFISH_USERNAME").await.success(), "root\n");
    let mut terminal = rig.boot_iso("0").await;
    let kib: u32 = terminal.run("awk '/MemTotal/ { print $2 }' /proc/meminfo").await.parse().unwrap();
    assert!((256 << 10..384 << 10).contains(&kib), "{kib}");
    assert_eq!(terminal.run("ls /sys/block /sys/class/tpm | grep -cE '^([sv]d|nvme|tpm)'").await, "0");
    assert_eq!(terminal.run("cat /sys/firmware/efi/efivars/SecureBoot-* | tail -c 1 | xxd -p").await, "01");

    let own = async || {
        let attributes = claimed.get("/Bios").await["Attributes"].take();
        json!([attributes["ProcTurboMode"], attributes["FanOffset"]])
    };
    let change = json!({"Attributes": {"ProcTurboMode": "Disabled", "FanOffset": 5}});
    claimed.send(Method::PATCH, "/Bios/Settings", change).await.unwrap();
    assert_eq!(own().await, json!(["Enabled", 3]));
    rig.boot_after("").await;
    assert_eq!(own().await, json!(["Disabled", 5]));
}
