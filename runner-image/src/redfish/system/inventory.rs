//! The processor and the memory.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use playpen_api::Architecture;
use serde_json::json;

use crate::machine::Hardware;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, healthy, index_of};
use crate::redfish::service::{Routes, Shared, single};

// Below the System's path.
pub(crate) const PROCESSORS: &str = "/Processors";
pub(crate) const MEMORY: &str = "/Memory";

pub(crate) fn routes(system: &str) -> Routes {
    Routes::new()
        .merge(single(format!("{system}{PROCESSORS}"), "Processor", "Processors"))
        .route(&format!("{system}{PROCESSORS}/1"), get(read_processor))
        .route(&format!("{system}{MEMORY}"), get(list_memory))
        .route(&format!("{system}{MEMORY}/{{id}}"), get(read_memory))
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
