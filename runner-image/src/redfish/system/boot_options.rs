//! What `Boot.BootOrder` and `Boot.BootNext` refer to: the firmware's own boot entries.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use serde_json::json;

use super::nic;
use crate::machine::{BootOption, Slot, Source};
use crate::redfish::paths::DRIVES;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, link};
use crate::redfish::service::{Routes, Shared};

/// Below the System's path.
pub(crate) const BOOT_OPTIONS: &str = "/BootOptions";

pub(crate) fn routes(system: &str) -> Routes {
    let options = format!("{system}{BOOT_OPTIONS}");
    Routes::new().route(&options, get(list)).route(&format!("{options}/{{id}}"), get(read))
}

async fn list(State(service): Shared, uri: Uri) -> Resource {
    let mut ids =
        Vec::from_iter(service.machine.status().setup.boot_order.0.iter().map(BootOption::reference));
    ids.sort();
    Resource::collection(uri.path(), "BootOption", "Boot options", ids)
}

async fn read(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let order = service.machine.status().setup.boot_order;
    let id = uri.path().rsplit('/').next().unwrap_or_default();
    let option = order.find(id).ok_or_else(|| RedfishError::NotFound(uri.path().into()))?;
    let hardware = &service.machine.hardware;
    // The guest may name a slot that is empty.
    let part = |path: &str, index: usize, count: usize| {
        (index < count).then(|| link(&format!("{}{path}/{}", service.system, index + 1)))
    };
    let (alias, related) = match option.source {
        Source::Disk(disk) => (Some("Hdd"), part(DRIVES, disk, hardware.disks.len())),
        Source::Loader => (Some("Hdd"), None),
        Source::Pxe(nic, _) => (Some("Pxe"), part(nic::NICS, nic, hardware.nics.len())),
        Source::Http(nic, _) => (Some("UefiHttp"), part(nic::NICS, nic, hardware.nics.len())),
        Source::Media(Slot::Cd) => (Some("Cd"), None),
        Source::Media(Slot::Usb) => (Some("Usb"), None),
        Source::Other => (None, None),
    };
    let properties = json!({
        "Id": id,
        "Name": "Boot option",
        "BootOptionReference": id,
        "DisplayName": option.name,
        "BootOptionEnabled": option.is_enabled,
        "Alias": alias,
        "RelatedItem": Vec::from_iter(related),
    });
    Ok(Resource::new(uri.path(), "BootOption", properties))
}
