//! The fans and the temperatures.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use playpen_api::oem;
use serde_json::json;

use super::sensors::{HOTTEST, context, excerpt, named_excerpt, status_of};
use crate::machine::sensors::{FULL_RPM, LEAST_RPM};
use crate::machine::{Hardware, Machine, Sensor, Spot};
use crate::redfish::paths::{FANS, THERMAL_SUBSYSTEM};
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, find, index_of, link, status_with_rollup};
use crate::redfish::service::{Routes, Shared};

pub(super) const OLD: &str = "/redfish/v1/Chassis/1/Thermal";
const METRICS: &str = "/redfish/v1/Chassis/1/ThermalSubsystem/ThermalMetrics";

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(OLD, get(read_old))
        .route(THERMAL_SUBSYSTEM, get(read_subsystem))
        .route(METRICS, get(read_metrics))
        .route(FANS, get(async || Resource::collection(FANS, "Fan", "Fans", 1..=oem::FANS)))
        .route(&format!("{FANS}/{{id}}"), get(read_fan))
}

fn serial_number(machine: &Machine, fan: usize) -> String {
    format!("{}-F{}", machine.hardware.identity.serial_number, fan + 1)
}

async fn read_old(State(service): Shared) -> Resource {
    let machine = &service.machine;
    let readings = machine.readings();
    let temperatures = Spot::ALL.into_iter().map(Sensor::Temperature).enumerate().map(|(index, sensor)| {
        let [caution, critical] = sensor.upper_limits().unwrap_or_default();
        json!({
            "@odata.id": format!("{OLD}#/Temperatures/{index}"),
            "MemberId": index.to_string(),
            "Name": sensor.name(),
            "Status": status_of(machine, sensor),
            "SensorNumber": sensor.number(),
            "PhysicalContext": context(sensor),
            "ReadingCelsius": readings.of(sensor),
            "MinReadingRangeTemp": 0,
            "MaxReadingRangeTemp": HOTTEST,
            "UpperThresholdNonCritical": caution,
            "UpperThresholdCritical": critical,
        })
    });
    let fans = (0..oem::FANS).map(|index| {
        let sensor = Sensor::FanSpeed(index);
        json!({
            "@odata.id": format!("{OLD}#/Fans/{index}"),
            "MemberId": index.to_string(),
            "Name": sensor.name(),
            "Status": status_of(machine, sensor),
            "SensorNumber": sensor.number(),
            "SerialNumber": serial_number(machine, index),
            "PhysicalContext": context(sensor),
            "Reading": readings.of(sensor),
            "ReadingUnits": "RPM",
            "MinReadingRange": 0,
            "MaxReadingRange": FULL_RPM,
            "LowerThresholdCritical": LEAST_RPM,
        })
    });
    let properties = json!({
        "Id": "Thermal",
        "Name": "Thermal",
        "Status": status_with_rollup(machine.health().cooling()),
        "Temperatures": Vec::from_iter(temperatures),
        "Fans": Vec::from_iter(fans),
    });
    Resource::new(OLD, "Thermal", properties)
}

async fn read_subsystem(State(service): Shared) -> Resource {
    let properties = json!({
        "Id": "ThermalSubsystem",
        "Name": "Thermal subsystem",
        "Status": status_with_rollup(service.machine.health().cooling()),
        "Fans": link(FANS),
        "ThermalMetrics": link(METRICS),
    });
    Resource::new(THERMAL_SUBSYSTEM, "ThermalSubsystem", properties)
}

async fn read_metrics(State(service): Shared) -> Resource {
    let machine = &service.machine;
    let [intake, internal, exhaust] = Spot::ALL.map(|spot| excerpt(machine, Sensor::Temperature(spot)));
    let properties = json!({
        "Id": "ThermalMetrics",
        "Name": "Thermal metrics",
        "TemperatureSummaryCelsius": {"Intake": intake, "Internal": internal, "Exhaust": exhaust},
        "TemperatureReadingsCelsius": Spot::ALL.map(|spot| named_excerpt(machine, Sensor::Temperature(spot))),
    });
    Resource::new(METRICS, "ThermalMetrics", properties)
}

async fn read_fan(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let (id, index) = find(&uri, |id| index_of(id).filter(|index| *index < oem::FANS))?;
    let sensor = Sensor::FanSpeed(index);
    let properties = json!({
        "Id": id.to_string(),
        "Name": sensor.name(),
        "Status": status_of(&service.machine, sensor),
        "Manufacturer": Hardware::MANUFACTURER,
        "SerialNumber": serial_number(&service.machine, index),
        "PhysicalContext": context(sensor),
        "SpeedPercent": excerpt(&service.machine, sensor),
    });
    Ok(Resource::new(uri.path(), "Fan", properties))
}
