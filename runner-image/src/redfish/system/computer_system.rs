//! The machine as Redfish shows it: a `ComputerSystem`, its boot override and its power.

use axum::extract::State;
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode};
use playpen_api::{oem, snapshot};
use serde_json::json;

use super::{bios, boot, inventory, nic, secure_boot, storage};
use crate::machine::{Hardware, Indicator, Status, Switch, TimeoutAction};
use crate::redfish::manager::{log, media};
use crate::redfish::paths::{CHASSIS, MANAGER, SYSTEMS};
use crate::redfish::protocol::body::{Body, Member};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{self, Resource, link, status_with_rollup};
use crate::redfish::service::{Routes, Service, Shared};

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

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new()
        .route(SYSTEMS, get(list))
        .route(system, get(read).patch(change))
        .route(&format!("{system}{RESET}"), post(reset))
}

async fn list(State(service): Shared) -> Resource {
    Resource::collection(SYSTEMS, "ComputerSystem", "Systems", [&service.settings.redfish_device_id])
}

async fn read(State(service): Shared) -> Resource {
    render(&service, &service.machine.status())
}

fn render(service: &Service, status: &Status) -> Resource {
    let path = &service.system;
    let hardware = &service.machine.hardware;
    let tpm = (status.bios.tpm_state == Switch::Enabled).then(
        || json!({"InterfaceType": "TPM2_0", "Status": resource::status(service.machine.health().tpm())}),
    );
    let mut properties = json!({
        "Id": service.settings.redfish_device_id,
        "Name": format!("{} ({})", hardware.identity.model, hardware.board.architecture),
        // Provisioners pass over systems of any other type.
        "SystemType": "Physical",
        "BiosVersion": status.bios_version.to_string(),
        "Status": status_with_rollup(service.machine.health().system()),
        "PowerState": service.machine.power(),
        "HostWatchdogTimer": watchdog(service),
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
            "SerialConsole": {"StreamURI": service.settings.console_path()},
            "ScreenshotURI": format!("{path}{}", oem::SCREENSHOT),
            "FaultsURI": format!("{path}{}", oem::FAULTS),
            "SnapshotsURI": format!("{path}{}", snapshot::SNAPSHOTS),
        }},
    });
    PARTS.iter().for_each(|part| properties[&part[1..]] = link(&format!("{path}{part}")));
    add_identity(&mut properties, hardware);
    Resource::new(path, "ComputerSystem", properties)
}

/// What the System and its Chassis both say that they are.
pub(crate) fn add_identity(properties: &mut serde_json::Value, Hardware { identity, .. }: &Hardware) {
    properties["Manufacturer"] = json!(identity.manufacturer);
    properties["Model"] = json!(identity.model);
    properties["SerialNumber"] = json!(identity.serial_number);
    properties["UUID"] = json!(identity.uuid);
    properties["SKU"] = json!(identity.sku);
    properties["AssetTag"] = json!(identity.asset_tag);
}

/// IPMI sets it.
fn watchdog(service: &Service) -> serde_json::Value {
    let status = service.machine.watchdog.status();
    let settings = status.settings.unwrap_or_default();
    let action = match settings.action {
        TimeoutAction::None => "None",
        TimeoutAction::Reset => "ResetSystem",
        TimeoutAction::PowerOff => "PowerDown",
        TimeoutAction::PowerCycle => "PowerCycle",
    };
    json!({
        "FunctionEnabled": status.deadline.is_some(),
        "TimeoutAction": action,
        "WarningAction": if settings.interrupts { "DiagnosticInterrupt" } else { "None" },
    })
}

/// A whole number where it can be one, for clients that read it into an integer.
fn gib(mib: u64) -> serde_json::Value {
    if mib.is_multiple_of(1024) { json!(mib / 1024) } else { json!(mib as f64 / 1024.0) }
}

async fn change(State(service): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, RedfishError> {
    service
        .patch(&headers, body, render, |body, current, setup| {
            body.set("IndicatorLED", &mut setup.indicator, |value| value.one_of(&Indicator::ALL))?;
            let boot = body.take("Boot", Member::object)?;
            boot.map_or(Ok(()), |boot| boot::change(boot, &current["Boot"], &service.machine.hardware, setup))
        })
        .await
}

/// An action has no ETag of its own, so the System's, which some clients send here, is not looked at.
async fn reset(State(service): Shared, body: Body) -> Result<StatusCode, RedfishError> {
    let mut body = body.of_action("ComputerSystem.Reset");
    service.forgive(&mut body);
    let reset = body.require("ResetType", |value| value.one_of(&service.machine.hardware.resets()))?;
    body.finish()?;
    service.machine.reset(reset).await?;
    Ok(StatusCode::NO_CONTENT)
}
