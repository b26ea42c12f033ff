//! The machine's one disk, in both of Redfish's models. Its controller has no RAID.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use serde_json::{Value, json};

use super::error::Refusal;
use super::inventory::CHASSIS;
use super::resource::{Resource, health, healthy, link};
use super::{Bmc, Routes, Shared, schemas, single};
use crate::vm::Hardware;

// Below the System's path.
pub(super) const STORAGE_LIST: &str = "/Storage";
pub(super) const SIMPLE_STORAGE_LIST: &str = "/SimpleStorage";
pub(super) const DISK: &str = "/Storage/1/Drives/1";
const CONTROLLERS: &str = "/Storage/1/Controllers";
const VOLUMES: &str = "/Storage/1/Volumes";

const NO_RAID: &str = "The controller has no RAID, and so no volumes; use the disk as it is.";

pub(super) fn routes(system: &str) -> Routes {
    Routes::new()
        .merge(single(format!("{system}{STORAGE_LIST}"), "Storage", "Storage"))
        .route(&format!("{system}{STORAGE_LIST}/1"), get(read_storage))
        .merge(single(format!("{system}{CONTROLLERS}"), "StorageController", "Storage controllers"))
        .route(&format!("{system}{CONTROLLERS}/1"), get(read_controller))
        .route(&format!("{system}{VOLUMES}"), get(list_volumes).post(async || Refusal::Conflict(NO_RAID)))
        .route(&format!("{system}{DISK}"), get(read_disk))
        .merge(single(format!("{system}{SIMPLE_STORAGE_LIST}"), "SimpleStorage", "Simple storage"))
        .route(&format!("{system}{SIMPLE_STORAGE_LIST}/1"), get(read_simple_storage))
}

/// What both models say of the disk.
fn disk(bmc: &Bmc) -> Value {
    json!({
        "Name": "Disk",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": "Virtio block device",
        "CapacityBytes": bmc.vm.hardware.disk_bytes,
        "Status": health(!bmc.vm.status().devices.disk_failed),
    })
}

async fn read_storage(State(bmc): Shared, uri: Uri) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Storage",
        "Status": healthy(),
        "Controllers": link(&format!("{}{CONTROLLERS}", bmc.system)),
        "Drives": [link(&format!("{}{DISK}", bmc.system))],
        "Drives@odata.count": 1,
        "Volumes": link(&format!("{}{VOLUMES}", bmc.system)),
    });
    Resource::new(uri.path(), "Storage", properties)
}

async fn read_controller(uri: Uri) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Virtio controller",
        "Status": healthy(),
        "SupportedControllerProtocols": ["PCIe"],
        "SupportedRAIDTypes": [],
    });
    Resource::new(uri.path(), "StorageController", properties)
}

/// Ironic demands the collection and its annotation, even of a controller without RAID.
async fn list_volumes(uri: Uri) -> Resource {
    let mut volumes = Resource::collection(uri.path(), "Volume", "Volumes", [0; 0]);
    volumes.json["@Redfish.OperationApplyTimeSupport"] = json!({
        "@odata.type": format!("#{}.OperationApplyTimeSupport", schemas::namespace("Settings")),
        "SupportedValues": ["Immediate"],
    });
    volumes
}

async fn read_disk(State(bmc): Shared, uri: Uri) -> Resource {
    let mut properties = disk(&bmc);
    for (name, value) in [
        ("Id", json!("1")),
        ("SerialNumber", json!(bmc.vm.hardware.serial_number)),
        ("BlockSizeBytes", json!(512)),
        // Linux takes a virtio disk for one that spins.
        ("MediaType", json!("HDD")),
        ("Protocol", json!("PCIe")),
        ("Links", json!({"Chassis": link(CHASSIS)})),
    ] {
        properties[name] = value;
    }
    Resource::new(uri.path(), "Drive", properties)
}

async fn read_simple_storage(State(bmc): Shared, uri: Uri) -> Resource {
    let properties =
        json!({"Id": "1", "Name": "Simple storage", "Status": healthy(), "Devices": [disk(&bmc)]});
    Resource::new(uri.path(), "SimpleStorage", properties)
}
