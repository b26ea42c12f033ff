//! The machine's disks, in both of Redfish's models. Their controller has no RAID.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use serde_json::{Value, json};

use super::error::Refusal;
use super::inventory::CHASSIS;
use super::resource::{Resource, find, link, status, status_with_rollup};
use super::{Bmc, Routes, Shared, health, schemas, single};
use crate::event_log::Severity;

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

/// What both models say of each disk.
fn disks(bmc: &Bmc) -> Vec<Value> {
    let machine = bmc.vm.status();
    let describe = |(index, bytes): (usize, &u64)| {
        json!({
            "Name": if index == 0 { "Disk".into() } else { format!("Disk {}", index + 1) },
            // All that a virtio disk tells a guest of its make is this vendor's ID.
            "Manufacturer": "0x1af4",
            "Model": null,
            "CapacityBytes": bytes,
            "Status": status(health::disk(&machine, index)),
        })
    };
    bmc.vm.hardware.disk_bytes.iter().enumerate().map(describe).collect()
}

async fn read_storage(State(bmc): Shared, uri: Uri) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Storage",
        "Status": status_with_rollup(health::storage(&bmc.vm.status())),
        "Controllers": link(&format!("{}{CONTROLLERS}", bmc.system)),
        "Drives": drive_links(&bmc),
        "Drives@odata.count": bmc.vm.hardware.disk_bytes.len(),
        "Volumes": link(&format!("{}{VOLUMES}", bmc.system)),
    });
    Resource::new(uri.path(), "Storage", properties)
}

async fn read_controller(State(bmc): Shared, uri: Uri) -> Resource {
    let mut status = status(Severity::Ok);
    status["HealthRollup"] = json!(health::storage(&bmc.vm.status()));
    let properties = json!({
        "Id": "1",
        "Name": "Virtio controller",
        "Status": status,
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
    let status = status_with_rollup(health::storage(&bmc.vm.status()));
    let properties = json!({"Id": "1", "Name": "Simple storage", "Status": status, "Devices": disks(&bmc)});
    Resource::new(uri.path(), "SimpleStorage", properties)
}
