//! The `Chassis`, which is in [`enclosure`], with its [`sensors`], its [`thermal`] parts and its [`power`] supplies.
//!
//! Clients use both of Redfish's models, so the last two each have the old resource and the subsystem that replaces it.

mod enclosure;
mod power;
mod sensors;
mod thermal;

pub(super) use self::sensors::path as sensor_path;
use super::service::Routes;

pub(super) fn routes() -> Routes {
    enclosure::routes().merge(sensors::routes()).merge(thermal::routes()).merge(power::routes())
}
