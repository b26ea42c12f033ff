//! The machine's disks, in both of Redfish's models. What RAID makes of them is in `volumes`.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::routing::{get, post};
use http::{StatusCode, Uri};
use playpen_api::lab::{DiskBus, DiskInfo, Wwn};
use serde_json::{Value, json};

use crate::machine::{Hardware, Level, Part, Severity, StorageChange};
use crate::redfish::paths::{self, CHASSIS, DRIVES, VOLUMES};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, index_of, link, status, status_with_rollup};
use crate::redfish::service::{Routes, Service, Shared, single};

// Below the System's path.
pub(crate) const STORAGE_LIST: &str = "/Storage";
pub(crate) const SIMPLE_STORAGE_LIST: &str = "/SimpleStorage";
const CONTROLLERS: &str = "/Storage/1/Controllers";

// Below a drive's.
const ERASE: &str = "/Actions/Drive.SecureErase";

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new()
        .merge(single(format!("{system}{STORAGE_LIST}"), "Storage", "Storage"))
        .route(&format!("{system}{STORAGE_LIST}/1"), get(read_storage))
        .merge(single(format!("{system}{CONTROLLERS}"), "StorageController", "Storage controllers"))
        .route(&format!("{system}{CONTROLLERS}/1"), get(read_controller))
        .route(&format!("{system}{DRIVES}/{{id}}"), get(read_disk))
        .route(&format!("{system}{DRIVES}/{{id}}{ERASE}"), post(erase))
        .merge(single(format!("{system}{SIMPLE_STORAGE_LIST}"), "SimpleStorage", "Simple storage"))
        .route(&format!("{system}{SIMPLE_STORAGE_LIST}/1"), get(read_simple_storage))
}

pub(crate) fn drive_links(service: &Service) -> Vec<Value> {
    (0..service.machine.hardware.disks.len())
        .map(|index| link(&paths::drive(&service.system, index)))
        .collect()
}

/// What both models say of a disk.
fn describe(service: &Service, index: usize, disk: &DiskInfo) -> Value {
    // As Linux has them. All that a virtio or NVMe disk says of its maker is a PCI vendor's ID.
    let (manufacturer, model) = match disk.bus {
        DiskBus::Virtio => ("0x1af4", None),
        DiskBus::Scsi => (Hardware::MANUFACTURER, Some(Hardware::DISK_MODEL)),
        DiskBus::Sata => ("ATA", Some(Hardware::DISK_MODEL)),
        DiskBus::Nvme => ("0x1b36", Some("QEMU NVMe Ctrl")),
    };
    json!({
        "Name": if index == 0 { "Disk".into() } else { format!("Disk {}", index + 1) },
        "Manufacturer": manufacturer,
        "Model": model,
        "CapacityBytes": disk.size_bytes,
        "Status": status(service.machine.health().of(Part::Drive(index))),
    })
}

fn protocol(bus: DiskBus) -> &'static str {
    match bus {
        DiskBus::Virtio => "PCIe",
        DiskBus::Scsi => "SAS",
        DiskBus::Sata => "SATA",
        DiskBus::Nvme => "NVMe",
    }
}

pub(super) fn identifier(Wwn(number): Wwn, bus: DiskBus) -> Value {
    let octets = number.to_be_bytes().map(|octet| format!("{octet:02X}"));
    let (format, separator) = if bus == DiskBus::Nvme { ("EUI", ":") } else { ("NAA", "") };
    json!({"DurableNameFormat": format, "DurableName": octets.join(separator)})
}

async fn read_storage(State(service): Shared, uri: Uri) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Storage",
        "Status": status_with_rollup(service.machine.health().storage()),
        "Controllers": link(&format!("{}{CONTROLLERS}", service.system)),
        "Drives": drive_links(&service),
        "Drives@odata.count": service.machine.hardware.disks.len(),
        "Volumes": link(&format!("{}{VOLUMES}", service.system)),
    });
    Resource::new(uri.path(), "Storage", properties)
}

async fn read_controller(State(service): Shared, uri: Uri) -> Resource {
    let mut status = status(Severity::Ok);
    status["HealthRollup"] = json!(service.machine.health().storage());
    let properties = json!({
        "Id": "1",
        "Name": "Storage controller",
        "Status": status,
        "SupportedControllerProtocols": ["PCIe"],
        "SupportedDeviceProtocols": BTreeSet::from_iter(service.machine.hardware.disks.iter().map(|disk| protocol(disk.bus))),
        "SupportedRAIDTypes": Level::ALL,
    });
    Resource::new(uri.path(), "StorageController", properties)
}

async fn read_disk(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let (id, (index, disk)) =
        find(&uri, |id| service.machine.hardware.disks.iter().enumerate().nth(index_of(id)?))?;
    let mut properties = describe(&service, index, disk);
    let raid = service.machine.status().raid;
    let volume = raid.volume_of(index).map(|volume| link(&paths::volume(&service.system, volume.id)));
    for (name, value) in [
        ("Id", json!(id.to_string())),
        ("SerialNumber", json!(disk.serial)),
        ("Identifiers", json!(Vec::from_iter(disk.wwn.map(|wwn| identifier(wwn, disk.bus))))),
        ("BlockSizeBytes", json!(disk.sector_size)),
        ("MediaType", json!(if disk.rotational { "HDD" } else { "SSD" })),
        (
            "RotationSpeedRPM",
            json!((disk.rotational && disk.bus != DiskBus::Virtio).then_some(Hardware::DISK_RPM)),
        ),
        ("Protocol", json!(protocol(disk.bus))),
        ("Links", json!({"Chassis": link(CHASSIS), "Volumes": Vec::from_iter(volume)})),
        ("Actions", json!({"#Drive.SecureErase": {"target": format!("{}{ERASE}", uri.path())}})),
    ] {
        properties[name] = value;
    }
    Ok(Resource::new(uri.path(), "Drive", properties))
}

/// Whatever the kind of erasure, the drive then reads as zeroes.
async fn erase(State(service): Shared, uri: Uri, body: Body) -> Result<StatusCode, RedfishError> {
    let drive = uri.path().trim_end_matches(ERASE).parse().unwrap_or_default();
    let (_, index) =
        find(&drive, |id| index_of(id).filter(|index| *index < service.machine.hardware.disks.len()))?;
    let mut body = body.of_action("Drive.SecureErase");
    body.take("SanitizationType", |value| value.one_of(&["BlockErase", "CryptographicErase", "Overwrite"]))?;
    body.finish()?;
    service.machine.change_storage(StorageChange::Erase(index)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn read_simple_storage(State(service): Shared, uri: Uri) -> Resource {
    let status = status_with_rollup(service.machine.health().storage());
    let disks = service.machine.hardware.disks.iter().enumerate();
    let devices: Vec<_> = disks.map(|(index, disk)| describe(&service, index, disk)).collect();
    let properties = json!({"Id": "1", "Name": "Simple storage", "Status": status, "Devices": devices});
    Resource::new(uri.path(), "SimpleStorage", properties)
}
