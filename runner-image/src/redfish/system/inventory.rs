//! The chassis, the processor and the memory. There are no sensors: they would have nothing to measure.

use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri};
use playpen_api::Architecture;
use serde_json::json;

use super::storage;
use crate::machine::{Hardware, Indicator, Status};
use crate::redfish::paths::{CHASSIS, CHASSIS_LIST, MANAGER};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, index_of, link, status_with_rollup};
use crate::redfish::service::{Routes, Service, Shared, single};

// Below the System's path.
pub(crate) const PROCESSORS: &str = "/Processors";
pub(crate) const MEMORY: &str = "/Memory";

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new()
        .merge(single(CHASSIS_LIST.into(), "Chassis", "Chassis"))
        .route(
            CHASSIS,
            get(async |State(service): Shared| render_chassis(&service, &service.machine.status()))
                .patch(change_chassis),
        )
        .merge(single(format!("{system}{PROCESSORS}"), "Processor", "Processors"))
        .route(&format!("{system}{PROCESSORS}/1"), get(read_processor))
        .route(&format!("{system}{MEMORY}"), get(list_memory))
        .route(&format!("{system}{MEMORY}/{{id}}"), get(read_memory))
}

fn render_chassis(service: &Service, status: &Status) -> Resource {
    let identity = &service.machine.hardware.identity;
    let properties = json!({
        "Id": "1",
        "Name": "Chassis",
        "ChassisType": "RackMount",
        "Manufacturer": identity.manufacturer,
        "Model": identity.model,
        "SerialNumber": identity.serial_number,
        "UUID": identity.uuid,
        "SKU": identity.sku,
        "AssetTag": identity.asset_tag,
        "Status": status_with_rollup(service.machine.health().chassis()),
        "PowerState": status.power,
        "IndicatorLED": status.setup.indicator,
        "Links": {
            "ComputerSystems": [link(&service.system)],
            "ManagedBy": [link(MANAGER)],
            "ManagersInChassis": [link(MANAGER)],
            "Drives": storage::drive_links(service),
        },
    });
    Resource::new(CHASSIS, "Chassis", properties)
}

async fn change_chassis(
    State(service): Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, RedfishError> {
    service
        .patch(&headers, body, render_chassis, |body, _, setup| {
            body.set("IndicatorLED", &mut setup.indicator, |value| value.one_of(&Indicator::ALL))
        })
        .await
}

async fn read_processor(State(service): Shared, uri: Uri) -> Resource {
    let (architecture, instruction_set) = match service.machine.hardware.board.architecture {
        Architecture::Amd64 => ("x86", "x86-64"),
        Architecture::Arm64 => ("ARM", "ARM-A64"),
    };
    let cores = service.machine.status().bios.active_cores;
    let properties = json!({
        "Id": "1",
        "Name": "Processor",
        "Socket": "CPU 0",
        "ProcessorType": "CPU",
        "ProcessorArchitecture": architecture,
        "InstructionSet": instruction_set,
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": Hardware::PROCESSOR,
        "TotalCores": service.machine.hardware.cores,
        "TotalEnabledCores": cores,
        "TotalThreads": cores,
        "Status": healthy(),
    });
    Resource::new(uri.path(), "Processor", properties)
}

async fn list_memory(State(service): Shared, uri: Uri) -> Resource {
    Resource::collection(
        uri.path(),
        "Memory",
        "Memory",
        1..=service.machine.hardware.memory_modules().count(),
    )
}

async fn read_memory(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let (id, mib) = find(&uri, |id| service.machine.hardware.memory_modules().nth(index_of(id)?))?;
    let properties = json!({
        "Id": id.to_string(),
        "Name": format!("DIMM {}", id - 1),
        "MemoryType": "DRAM",
        "CapacityMiB": mib,
        "Manufacturer": Hardware::MANUFACTURER,
        "Status": healthy(),
    });
    Ok(Resource::new(uri.path(), "Memory", properties))
}
