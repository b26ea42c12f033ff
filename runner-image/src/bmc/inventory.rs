//! The chassis, the processor and the memory. There are no sensors: they would have nothing to measure.

use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri};
use playpen_api::Architecture;
use serde_json::json;

use super::body::Body;
use super::error::Refusal;
use super::manager::MANAGER;
use super::resource::{Resource, find, healthy, link, status_with_rollup};
use super::{Bmc, Routes, Shared, health, single, storage};
use crate::vm::{Hardware, Indicator, Status};

pub(super) const CHASSIS_LIST: &str = "/redfish/v1/Chassis";
pub(super) const CHASSIS: &str = "/redfish/v1/Chassis/1";

// Below the System's path.
pub(super) const PROCESSORS: &str = "/Processors";
pub(super) const MEMORY: &str = "/Memory";

pub(super) fn routes(system: &str) -> Routes {
    Routes::new()
        .merge(single(CHASSIS_LIST.into(), "Chassis", "Chassis"))
        .route(
            CHASSIS,
            get(async |State(bmc): Shared| render_chassis(&bmc, &bmc.vm.status())).patch(change_chassis),
        )
        .merge(single(format!("{system}{PROCESSORS}"), "Processor", "Processors"))
        .route(&format!("{system}{PROCESSORS}/1"), get(read_processor))
        .route(&format!("{system}{MEMORY}"), get(list_memory))
        .route(&format!("{system}{MEMORY}/{{id}}"), get(read_memory))
}

fn render_chassis(bmc: &Bmc, status: &Status) -> Resource {
    let properties = json!({
        "Id": "1",
        "Name": "Chassis",
        "ChassisType": "RackMount",
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": Hardware::MODEL,
        "SerialNumber": bmc.vm.hardware.serial_number,
        "UUID": bmc.vm.hardware.uuid.to_string(),
        "Status": status_with_rollup(health::chassis(bmc, status)),
        "PowerState": status.power,
        "IndicatorLED": status.setup.indicator,
        "Links": {
            "ComputerSystems": [link(&bmc.system)],
            "ManagedBy": [link(MANAGER)],
            "ManagersInChassis": [link(MANAGER)],
            "Drives": storage::drive_links(bmc),
        },
    });
    Resource::new(CHASSIS, "Chassis", properties)
}

async fn change_chassis(State(bmc): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    bmc.patch(&headers, body, render_chassis, |body, _, setup| {
        body.set("IndicatorLED", &mut setup.indicator, |value| value.one_of(&Indicator::ALL))
    })
    .await
}

async fn read_processor(State(bmc): Shared, uri: Uri) -> Resource {
    let (architecture, instruction_set) = match bmc.vm.hardware.architecture {
        Architecture::Amd64 => ("x86", "x86-64"),
        Architecture::Arm64 => ("ARM", "ARM-A64"),
    };
    let cores = bmc.vm.status().bios.active_cores;
    let properties = json!({
        "Id": "1",
        "Name": "Processor",
        "Socket": "CPU 0",
        "ProcessorType": "CPU",
        "ProcessorArchitecture": architecture,
        "InstructionSet": instruction_set,
        "Manufacturer": Hardware::MANUFACTURER,
        "Model": Hardware::PROCESSOR,
        "TotalCores": bmc.vm.hardware.cores,
        "TotalEnabledCores": cores,
        "TotalThreads": cores,
        "Status": healthy(),
    });
    Resource::new(uri.path(), "Processor", properties)
}

async fn list_memory(State(bmc): Shared, uri: Uri) -> Resource {
    Resource::collection(uri.path(), "Memory", "Memory", 1..=bmc.vm.hardware.memory_modules().count())
}

async fn read_memory(State(bmc): Shared, uri: Uri) -> Result<Resource, Refusal> {
    let (id, mib) =
        find(&uri, |id| bmc.vm.hardware.memory_modules().nth(id.checked_sub(1)?.try_into().ok()?))?;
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
