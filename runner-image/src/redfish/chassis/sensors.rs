//! Each sensor as a resource, and as the excerpt that other resources show.

use axum::extract::State;
use axum::routing::get;
use http::Uri;
use playpen_api::oem::FANS;
use serde_json::{Value, json};

use crate::machine::sensors::{FULL_RPM, LEAST_RPM, SUPPLY_WATTS};
use crate::machine::{Machine, Sensor, Severity, Spot};
use crate::redfish::paths::SENSORS;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, status};
use crate::redfish::service::{Routes, Shared};

pub(super) const ENVIRONMENT: &str = "/redfish/v1/Chassis/1/EnvironmentMetrics";

pub(super) const HOTTEST: u32 = 127;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route(
            SENSORS,
            get(async || Resource::collection(SENSORS, "Sensor", "Sensors", Sensor::all().map(id))),
        )
        .route(&format!("{SENSORS}/{{id}}"), get(read))
        .route(ENVIRONMENT, get(read_environment))
}

fn id(sensor: Sensor) -> String {
    sensor.name().replace(' ', "")
}

pub(crate) fn path(sensor: Sensor) -> String {
    format!("{SENSORS}/{}", id(sensor))
}

pub(super) fn context(sensor: Sensor) -> &'static str {
    match sensor {
        Sensor::Temperature(Spot::Inlet) => "Intake",
        Sensor::Temperature(Spot::Processor) => "CPU",
        Sensor::Temperature(Spot::Exhaust) => "Exhaust",
        Sensor::FanSpeed(_) => "Fan",
        Sensor::SupplyVoltage(_) | Sensor::SupplyPower(_) => "PowerSupply",
        Sensor::Power => "Chassis",
    }
}

/// That of its part. A fan rests while the machine is off.
pub(super) fn status_of(machine: &Machine, sensor: Sensor) -> Value {
    let health = sensor.part().map_or(Severity::Ok, |part| machine.health().of(part));
    let mut status = status(health);
    if matches!(sensor, Sensor::FanSpeed(_)) && health == Severity::Ok && machine.readings().of(sensor) == 0 {
        status["State"] = "StandbyOffline".into();
    }
    status
}

/// In this model a fan's reading is a percentage.
pub(super) fn excerpt(machine: &Machine, sensor: Sensor) -> Value {
    let reading = machine.readings().of(sensor);
    match sensor {
        Sensor::FanSpeed(_) => {
            json!({"DataSourceUri": path(sensor), "Reading": percent(reading), "SpeedRPM": reading})
        }
        _ => json!({"DataSourceUri": path(sensor), "Reading": reading}),
    }
}

/// One for a list, where it must say which it is.
pub(super) fn named_excerpt(machine: &Machine, sensor: Sensor) -> Value {
    let mut excerpt = excerpt(machine, sensor);
    excerpt["DeviceName"] = sensor.name().into();
    excerpt["PhysicalContext"] = context(sensor).into();
    excerpt
}

fn percent(rpm: u32) -> u32 {
    rpm * 100 / FULL_RPM
}

async fn read(State(service): Shared, uri: Uri) -> Result<Resource, RedfishError> {
    let found = Sensor::all().find(|sensor| path(*sensor) == uri.path());
    let sensor = found.ok_or_else(|| RedfishError::NotFound(uri.path().into()))?;
    let (kind, unit, most) = match sensor {
        Sensor::Temperature(_) => ("Temperature", "Cel", HOTTEST),
        Sensor::FanSpeed(_) => ("Percent", "%", 100),
        Sensor::SupplyVoltage(_) => ("Voltage", "V", 255),
        Sensor::SupplyPower(_) | Sensor::Power => ("Power", "W", SUPPLY_WATTS),
    };
    let excerpt = excerpt(&service.machine, sensor);
    let mut properties = json!({
        "Id": id(sensor),
        "Name": sensor.name(),
        "Status": status_of(&service.machine, sensor),
        "PhysicalContext": context(sensor),
        "Implementation": "Synthesized",
        "Reading": excerpt["Reading"],
        "ReadingType": kind,
        "ReadingUnits": unit,
        "ReadingRangeMin": 0,
        "ReadingRangeMax": most,
    });
    if let Some([caution, critical]) = sensor.upper_limits() {
        properties["Thresholds"] =
            json!({"UpperCaution": {"Reading": caution}, "UpperCritical": {"Reading": critical}});
    }
    if let Some(rpm) = excerpt.get("SpeedRPM") {
        properties["SpeedRPM"] = rpm.clone();
        properties["Thresholds"] = json!({"LowerCritical": {"Reading": percent(LEAST_RPM)}});
    }
    Ok(Resource::new(uri.path(), "Sensor", properties))
}

async fn read_environment(State(service): Shared) -> Resource {
    let machine = &service.machine;
    let properties = json!({
        "Id": "EnvironmentMetrics",
        "Name": "Environment",
        "TemperatureCelsius": excerpt(machine, Sensor::Temperature(Spot::Inlet)),
        "PowerWatts": excerpt(machine, Sensor::Power),
        "FanSpeedsPercent": Vec::from_iter((0..FANS).map(|index| named_excerpt(machine, Sensor::FanSpeed(index)))),
    });
    Resource::new(ENVIRONMENT, "EnvironmentMetrics", properties)
}
