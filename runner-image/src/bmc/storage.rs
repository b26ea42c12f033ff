//! The machine's disks, in both of Redfish's models. Their controller has no RAID.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use serde_json::{Value, json};

use super::error::Refusal;
use super::inventory::CHASSIS;
use super::resource::{Resource, find, health, healthy, link};
use super::{Bmc, Routes, Shared, schemas, single};
use crate::vm::Hardware;

// Below the System's path.
pub(super) const STORAGE_LIST: &str = "/Storage";
pub(super) const SIMPLE_STORAGE_LIST: &str = "/SimpleStorage";
const DRIVES: &str = "/Storage/1/Drives";
const CONTROLLERS: &str = "/Storage/1/Controllers";
const VOLUMES: &str = "/Storage/1/Volumes";

const NO_RAID: &str = "The controller has no RAID, and so no volumes; use the disks as they are.";

pub(super) fn routes(system: &str) -> Routes {
    Routes::new()
        .merge(single(format!("{system}{STORAGE_LIST}"), "Storage", "Storage"))
        .route(&format!("{system}{STORAGE_LIST}/1"), get(read_storage))
        .merge(single(format!("{system}{CONTROLLERS}"), "StorageController", "Storage controllers"))
        .route(&format!("{system}{CONTROLLERS}/1"), get(read_controller))
        .route(&format!("{system}{VOLUMES}"), get(list_volumes).post(async || Refusal::Conflict(NO_RAID)))
        .route(&format!("{system}{DRIVES}/{{id}}"), get(read_disk))
        .merge(single(format!("{system}{SIMPLE_STORAGE_LIST}"), "SimpleStorage", "Simple storage"))
        .route(&format!("{system}{SIMPLE_STORAGE_LIST}/1"), get(read_simple_storage))
}

pub(super) fn drive_links(bmc: &Bmc) -> Vec<Value> {
    (1..=bmc.vm.hardware.disk_bytes.len()).map(|id| link(&format!("{}{DRIVES}/{id}", bmc.system))).collect()
}

/// What both models say of each disk. Only the first can be made to fail.
fn disks(bmc: &Bmc) -> Vec<Value> {
    let has_failed = bmc.vm.status().devices.disk_failed;
    let describe = |(index, bytes): (usize, &u64)| {
        json!({
            "Name": if index == 0 { "Disk".into() } else { format!("Disk {}", index + 1) },
            "Manufacturer": Hardware::MANUFACTURER,
            "Model": "Virtio block device",
            "CapacityBytes": bytes,
            "Status": health(index > 0 || !has_failed),
        })
    };
    bmc.vm.hardware.disk_bytes.iter().enumerate().map(describe).collect()
}

async fn read_storage(State(bmc): Shared, uri: Uri) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Storage",
        "Status": healthy(),
        "Controllers": link(&format!("{}{CONTROLLERS}", bmc.system)),
        "Drives": drive_links(&bmc),
        "Drives@odata.count": bmc.vm.hardware.disk_bytes.len(),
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

async fn read_disk(State(bmc): Shared, uri: Uri) -> Result<Resource, Refusal> {
    let (id, (index, mut properties)) =
        find(&uri, |id| disks(&bmc).into_iter().enumerate().nth(id.checked_sub(1)?.try_into().ok()?))?;
    for (name, value) in [
        ("Id", json!(id.to_string())),
        ("SerialNumber", json!(bmc.vm.hardware.disk_serial_number(index))),
        ("BlockSizeBytes", json!(512)),
        // Linux takes a virtio disk for one that spins.
        ("MediaType", json!("HDD")),
        ("Protocol", json!("PCIe")),
        ("Links", json!({"Chassis": link(CHASSIS)})),
    ] {
        properties[name] = value;
    }
    Ok(Resource::new(uri.path(), "Drive", properties))
}

async fn read_simple_storage(State(bmc): Shared, uri: Uri) -> Resource {
    let properties =
        json!({"Id": "1", "Name": "Simple storage", "Status": healthy(), "Devices": disks(&bmc)});
    Resource::new(uri.path(), "SimpleStorage", properties)
}
