//! The machine as Redfish shows it: a `ComputerSystem` with one NIC.

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::error::Refusal;
use super::payload::{NotAllowed, Object, Resource, choose, healthy, link, properties};
use super::service::MANAGER;
use super::{Bmc, Routes, Shared, boot};
use crate::vm::{Hardware, Reset, Status};

pub(super) const SYSTEMS: &str = "/redfish/v1/Systems";

// Below the System's own path.
const RESET: &str = "/Actions/ComputerSystem.Reset";
const NICS: &str = "/EthernetInterfaces";
const NIC: &str = "/EthernetInterfaces/1";

pub(super) fn routes(system: &str) -> Routes {
    Routes::new()
        .route(SYSTEMS, get(list))
        .route(system, get(read).patch(change))
        .route(&format!("{system}{RESET}"), post(reset))
        .route(&format!("{system}{NICS}"), get(list_nics))
        .route(&format!("{system}{NIC}"), get(read_nic))
}

async fn list(State(bmc): Shared) -> Resource {
    Resource::collection(SYSTEMS, "ComputerSystem", "Systems", &[bmc.settings.system_path()])
}

async fn read(State(bmc): Shared) -> Resource {
    render(&bmc, bmc.vm.status())
}

fn render(bmc: &Bmc, status: Status) -> Resource {
    let (path, hardware) = (bmc.settings.system_path(), &bmc.vm.hardware);
    let properties = json!({
        "Id": bmc.settings.redfish_device_id,
        "Name": format!("{} ({})", Hardware::MODEL, hardware.architecture),
        // Provisioners pass over systems of any other type.
        "SystemType": "Physical",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": Hardware::MODEL,
        "SerialNumber": hardware.serial_number,
        "UUID": hardware.uuid.to_string(),
        "Status": healthy(),
        "PowerState": status.power,
        "Boot": boot::render(status.boot),
        "ProcessorSummary": {
            "Count": 1,
            "CoreCount": hardware.cores,
            "LogicalProcessorCount": hardware.cores,
        },
        "MemorySummary": {"TotalSystemMemoryGiB": gib(hardware.memory_mib)},
        "EthernetInterfaces": link(&format!("{path}{NICS}")),
        "Links": {"ManagedBy": [link(MANAGER)]},
        "Actions": {"#ComputerSystem.Reset": {
            "target": format!("{path}{RESET}"),
            "ResetType@Redfish.AllowableValues": Reset::ALL,
        }},
        "Oem": {"Unbounded": {"SerialConsole": {"StreamURI": bmc.settings.console_path()}}},
    });
    Resource::new(&path, "#ComputerSystem.v1_14_0.ComputerSystem", properties)
}

/// A whole number where it can be one, for clients that read it into an integer.
fn gib(mib: u64) -> serde_json::Value {
    if mib.is_multiple_of(1024) { json!(mib / 1024) } else { json!(mib as f64 / 1024.0) }
}

async fn change(State(bmc): Shared, headers: HeaderMap, Object(body): Object) -> Result<StatusCode, Refusal> {
    let status = bmc.vm.status();
    let system = render(&bmc, status);
    let only_if = system.is_pinned_by(&headers)?.then_some(status);
    let mut change = None;
    for (name, value) in properties(&body) {
        match name {
            "Boot" => change = Some(boot::parse(value)?),
            _ if system.has(name) => return Err(Refusal::ReadOnlyProperty(name.into())),
            _ => return Err(Refusal::UnknownProperty(name.into())),
        }
    }
    bmc.vm.change_boot(change.ok_or(Refusal::EmptyPatch)?, only_if).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// An action has no ETag of its own, so the System's, which some clients send here, is not looked at.
async fn reset(State(bmc): Shared, Object(body): Object) -> Result<StatusCode, Refusal> {
    let (action, name) = ("ComputerSystem.Reset", "ResetType");
    if let Some((other, _)) = properties(&body).find(|(given, _)| *given != name) {
        return Err(Refusal::UnknownParameter { action, name: other.into() });
    }
    let reset = choose(body.get(name).ok_or(Refusal::MissingParameter { action, name })?, &Reset::ALL)
        .map_err(|NotAllowed { value, allowed }| Refusal::ParameterValue { action, name, value, allowed })?;
    bmc.vm.reset(reset).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn list_nics(State(bmc): Shared) -> Resource {
    let system = bmc.settings.system_path();
    let members = [format!("{system}{NIC}")];
    Resource::collection(&format!("{system}{NICS}"), "EthernetInterface", "Ethernet interfaces", &members)
}

async fn read_nic(State(bmc): Shared) -> Resource {
    let mac = bmc.vm.hardware.mac;
    let properties = json!({
        "Id": "1",
        "Name": "Ethernet interface",
        "Status": healthy(),
        "InterfaceEnabled": true,
        "LinkStatus": "LinkUp",
        "MACAddress": mac,
        "PermanentMACAddress": mac,
    });
    let path = format!("{}{NIC}", bmc.settings.system_path());
    Resource::new(&path, "#EthernetInterface.v1_6_0.EthernetInterface", properties)
}
