//! The paths that resources link to each other by. The System's depends on its id.

pub(super) const SYSTEMS: &str = "/redfish/v1/Systems";
pub(super) const CHASSIS_LIST: &str = "/redfish/v1/Chassis";
pub(super) const CHASSIS: &str = "/redfish/v1/Chassis/1";
pub(super) const MANAGERS: &str = "/redfish/v1/Managers";
pub(super) const MANAGER: &str = "/redfish/v1/Managers/1";
pub(super) const SESSION_SERVICE: &str = "/redfish/v1/SessionService";
pub(super) const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
pub(super) const ACCOUNT_SERVICE: &str = "/redfish/v1/AccountService";
pub(super) const TASK_SERVICE: &str = "/redfish/v1/TaskService";
pub(super) const REGISTRIES: &str = "/redfish/v1/Registries";
pub(super) const EVENT_SERVICE: &str = "/redfish/v1/EventService";
pub(super) const UPDATE_SERVICE: &str = "/redfish/v1/UpdateService";
pub(super) const SENSORS: &str = "/redfish/v1/Chassis/1/Sensors";
pub(super) const THERMAL_SUBSYSTEM: &str = "/redfish/v1/Chassis/1/ThermalSubsystem";
pub(super) const FANS: &str = "/redfish/v1/Chassis/1/ThermalSubsystem/Fans";
pub(super) const POWER_SUBSYSTEM: &str = "/redfish/v1/Chassis/1/PowerSubsystem";
pub(super) const SUPPLIES: &str = "/redfish/v1/Chassis/1/PowerSubsystem/PowerSupplies";

// Below the System's.
pub(super) const DRIVES: &str = "/Storage/1/Drives";
pub(super) const VOLUMES: &str = "/Storage/1/Volumes";

pub(super) fn drive(system: &str, index: usize) -> String {
    format!("{system}{DRIVES}/{}", index + 1)
}

pub(super) fn volume(system: &str, id: u64) -> String {
    format!("{system}{VOLUMES}/{id}")
}
