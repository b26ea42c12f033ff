//! The power supplies, and what the machine draws.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use playpen_api::oem;
use serde_json::{Value, json};

use super::sensors::{context, excerpt, status_of};
use crate::machine::sensors::SUPPLY_WATTS;
use crate::machine::{Hardware, Machine, Part, Sensor};
use crate::redfish::paths::{POWER_SUBSYSTEM, SUPPLIES};
use crate::redfish::protocol::resource::{Resource, link, status, status_with_rollup};
use crate::redfish::service::{Routes, Shared};

pub(super) const OLD: &str = "/redfish/v1/Chassis/1/Power";

pub(super) fn routes() -> Routes {
    let routes = Routes::new().route(OLD, get(read_old)).route(POWER_SUBSYSTEM, get(read_subsystem)).route(
        SUPPLIES,
        get(async || Resource::collection(SUPPLIES, "PowerSupply", "Power supplies", 1..=oem::SUPPLIES)),
    );
    (0..oem::SUPPLIES).fold(routes, |routes, index| {
        let path = format!("{SUPPLIES}/{}", index + 1);
        let supply =
            async move |State(service): Shared, uri: Uri| render_supply(&service.machine, index, uri.path());
        let metrics =
            async move |State(service): Shared, uri: Uri| render_metrics(&service.machine, index, uri.path());
        routes.route(&path, get(supply)).route(&format!("{path}/Metrics"), get(metrics))
    })
}

/// What both models say of a supply.
fn describe(machine: &Machine, index: usize) -> Value {
    json!({
        "Name": Part::Supply(index).to_string(),
        "Status": status_of(machine, Sensor::SupplyPower(index)),
        "Manufacturer": Hardware::MANUFACTURER,
        "SerialNumber": format!("{}-P{}", machine.hardware.identity.serial_number, index + 1),
        "PowerSupplyType": "AC",
        "PowerCapacityWatts": SUPPLY_WATTS,
    })
}

async fn read_old(State(service): Shared) -> Resource {
    let machine = &service.machine;
    let readings = machine.readings();
    let supplies = (0..oem::SUPPLIES).map(|index| {
        let mut supply = describe(machine, index);
        supply["@odata.id"] = format!("{OLD}#/PowerSupplies/{index}").into();
        supply["MemberId"] = index.to_string().into();
        supply["LineInputVoltage"] = readings.of(Sensor::SupplyVoltage(index)).into();
        // No loss is modelled.
        for name in ["PowerInputWatts", "PowerOutputWatts", "LastPowerOutputWatts"] {
            supply[name] = readings.of(Sensor::SupplyPower(index)).into();
        }
        supply
    });
    let voltages = (0..oem::SUPPLIES).map(|index| {
        let sensor = Sensor::SupplyVoltage(index);
        json!({
            "@odata.id": format!("{OLD}#/Voltages/{index}"),
            "MemberId": index.to_string(),
            "Name": sensor.name(),
            "Status": status_of(machine, sensor),
            "SensorNumber": sensor.number(),
            "PhysicalContext": context(sensor),
            "ReadingVolts": readings.of(sensor),
        })
    });
    let properties = json!({
        "Id": "Power",
        "Name": "Power",
        "PowerControl": [{
            "@odata.id": format!("{OLD}#/PowerControl/0"),
            "MemberId": "0",
            "Name": Sensor::Power.name(),
            "Status": status(machine.health().supplies()),
            "PowerConsumedWatts": readings.of(Sensor::Power),
            "PowerCapacityWatts": SUPPLY_WATTS,
        }],
        "PowerSupplies": Vec::from_iter(supplies),
        "Voltages": Vec::from_iter(voltages),
    });
    Resource::new(OLD, "Power", properties)
}

async fn read_subsystem(State(service): Shared) -> Resource {
    let properties = json!({
        "Id": "PowerSubsystem",
        "Name": "Power subsystem",
        "Status": status_with_rollup(service.machine.health().supplies()),
        "CapacityWatts": SUPPLY_WATTS,
        "PowerSupplies": link(SUPPLIES),
    });
    Resource::new(POWER_SUBSYSTEM, "PowerSubsystem", properties)
}

fn render_supply(machine: &Machine, index: usize, path: &str) -> Resource {
    let mut properties = describe(machine, index);
    properties["Id"] = (index + 1).to_string().into();
    properties["Metrics"] = link(&format!("{path}/Metrics"));
    Resource::new(path, "PowerSupply", properties)
}

fn render_metrics(machine: &Machine, index: usize, path: &str) -> Resource {
    let properties = json!({
        "Id": "Metrics",
        "Name": "Power supply metrics",
        "Status": status_of(machine, Sensor::SupplyPower(index)),
        "InputVoltage": excerpt(machine, Sensor::SupplyVoltage(index)),
        "InputPowerWatts": excerpt(machine, Sensor::SupplyPower(index)),
        "OutputPowerWatts": excerpt(machine, Sensor::SupplyPower(index)),
    });
    Resource::new(path, "PowerSupplyMetrics", properties)
}
