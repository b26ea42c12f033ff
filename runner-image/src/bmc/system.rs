//! The machine as Redfish shows it: a `ComputerSystem`, its boot override and its power.

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use playpen_api::oem;
use serde_json::json;

use super::body::{Body, Member};
use super::error::Refusal;
use super::inventory::{self, CHASSIS};
use super::manager::MANAGER;
use super::resource::{self, Resource, link, status_with_rollup};
use super::{Bmc, Routes, Shared, bios, boot, health, log, media, nic, secure_boot, storage};
use crate::vm::{Hardware, Indicator, Status, Switch};

pub(super) const SYSTEMS: &str = "/redfish/v1/Systems";

const RESET: &str = "/Actions/ComputerSystem.Reset";

/// The resources below the System, each under the last word of its path.
const PARTS: [&str; 9] = [
    bios::BIOS,
    secure_boot::SECURE_BOOT,
    inventory::PROCESSORS,
    inventory::MEMORY,
    nic::NICS,
    storage::STORAGE_LIST,
    storage::SIMPLE_STORAGE_LIST,
    media::DRIVES,
    log::SERVICES,
];

pub(super) fn routes(system: &str) -> Routes {
    Routes::new()
        .route(SYSTEMS, get(list))
        .route(system, get(read).patch(change))
        .route(&format!("{system}{RESET}"), post(reset))
}

async fn list(State(bmc): Shared) -> Resource {
    Resource::collection(SYSTEMS, "ComputerSystem", "Systems", [&bmc.settings.redfish_device_id])
}

async fn read(State(bmc): Shared) -> Resource {
    render(&bmc, &bmc.vm.status())
}

fn render(bmc: &Bmc, status: &Status) -> Resource {
    let (path, hardware) = (&bmc.system, &bmc.vm.hardware);
    let tpm = (status.bios.tpm_state == Switch::Enabled)
        .then(|| json!({"InterfaceType": "TPM2_0", "Status": resource::status(health::tpm(status))}));
    let mut properties = json!({
        "Id": bmc.settings.redfish_device_id,
        "Name": format!("{} ({})", Hardware::MODEL, hardware.architecture),
        // Provisioners pass over systems of any other type.
        "SystemType": "Physical",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": Hardware::MODEL,
        "SerialNumber": hardware.serial_number,
        "UUID": hardware.uuid.to_string(),
        "BiosVersion": Hardware::FIRMWARE_VERSION,
        "Status": status_with_rollup(health::system(bmc, status)),
        "PowerState": status.power,
        "IndicatorLED": status.setup.indicator,
        "Boot": boot::render(path, hardware, &status.setup),
        "ProcessorSummary": {
            "Count": 1,
            "Model": Hardware::PROCESSOR,
            "CoreCount": status.bios.active_cores,
            "LogicalProcessorCount": status.bios.active_cores,
        },
        "MemorySummary": {"TotalSystemMemoryGiB": gib(hardware.memory_mib)},
        "TrustedModules": Vec::from_iter(tpm),
        "Links": {"ManagedBy": [link(MANAGER)], "Chassis": [link(CHASSIS)]},
        "Actions": {
            "#ComputerSystem.Reset": {
                "target": format!("{path}{RESET}"),
                "ResetType@Redfish.AllowableValues": hardware.resets(),
            },
            "Oem": {
                "#Unbounded.SetFaults": {"target": format!("{path}{}", oem::SET_FAULTS)},
                "#Unbounded.ClearFaults": {"target": format!("{path}{}", oem::CLEAR_FAULTS)},
            },
        },
        "Oem": {"Unbounded": {
            "SerialConsole": {"StreamURI": bmc.settings.console_path()},
            "ScreenshotURI": format!("{path}{}", oem::SCREENSHOT),
            "FaultsURI": format!("{path}{}", oem::FAULTS),
        }},
    });
    PARTS.iter().for_each(|part| properties[&part[1..]] = link(&format!("{path}{part}")));
    Resource::new(path, "ComputerSystem", properties)
}

/// A whole number where it can be one, for clients that read it into an integer.
fn gib(mib: u64) -> serde_json::Value {
    if mib.is_multiple_of(1024) { json!(mib / 1024) } else { json!(mib as f64 / 1024.0) }
}

async fn change(State(bmc): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    bmc.patch(&headers, body, render, |body, current, setup| {
        body.set("IndicatorLED", &mut setup.indicator, |value| value.one_of(&Indicator::ALL))?;
        let boot = body.take("Boot", Member::object)?;
        boot.map_or(Ok(()), |boot| boot::change(boot, &current["Boot"], &bmc.vm.hardware, setup))
    })
    .await
}

/// An action has no ETag of its own, so the System's, which some clients send here, is not looked at.
async fn reset(State(bmc): Shared, body: Body) -> Result<StatusCode, Refusal> {
    let mut body = body.of_action("ComputerSystem.Reset");
    let reset = body.require("ResetType", |value| value.one_of(&bmc.vm.hardware.resets()))?;
    body.finish()?;
    bmc.vm.reset(reset).await?;
    Ok(StatusCode::NO_CONTENT)
}
