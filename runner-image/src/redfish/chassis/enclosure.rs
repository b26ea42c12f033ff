//! The `Chassis` itself.

use axum::extract::State;
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::{power, sensors, thermal};
use crate::machine::{Indicator, Status};
use crate::redfish::paths::{CHASSIS, CHASSIS_LIST, MANAGER, POWER_SUBSYSTEM, SENSORS, THERMAL_SUBSYSTEM};
use crate::redfish::protocol::body::Body;
use crate::redfish::protocol::error::RedfishError;
use crate::redfish::protocol::resource::{Resource, link, status_with_rollup};
use crate::redfish::service::{Routes, Service, Shared, single};
use crate::redfish::system::{computer_system, storage};

pub(super) fn routes() -> Routes {
    let read = async |State(service): Shared| render(&service, &service.machine.status());
    single(CHASSIS_LIST.into(), "Chassis", "Chassis").route(CHASSIS, get(read).patch(change))
}

fn render(service: &Service, status: &Status) -> Resource {
    let mut properties = json!({
        "Id": "1",
        "Name": "Chassis",
        "ChassisType": "RackMount",
        "Status": status_with_rollup(service.machine.health().chassis()),
        "PowerState": service.machine.power(),
        "Thermal": link(thermal::OLD),
        "Power": link(power::OLD),
        "Sensors": link(SENSORS),
        "ThermalSubsystem": link(THERMAL_SUBSYSTEM),
        "PowerSubsystem": link(POWER_SUBSYSTEM),
        "EnvironmentMetrics": link(sensors::ENVIRONMENT),
        "IndicatorLED": status.setup.indicator,
        "Links": {
            "ComputerSystems": [link(&service.system)],
            "ManagedBy": [link(MANAGER)],
            "ManagersInChassis": [link(MANAGER)],
            "Drives": storage::drive_links(service),
        },
    });
    computer_system::add_identity(&mut properties, &service.machine.hardware);
    Resource::new(CHASSIS, "Chassis", properties)
}

async fn change(State(service): Shared, headers: HeaderMap, body: Body) -> Result<StatusCode, RedfishError> {
    service
        .patch(&headers, body, render, |body, _, setup| {
            body.set("IndicatorLED", &mut setup.indicator, |value| value.one_of(&Indicator::ALL))
        })
        .await
}
