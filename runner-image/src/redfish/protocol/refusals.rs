//! What the machine's errors are in Redfish's terms.

use axum::extract::ws::rejection::WebSocketUpgradeRejection;

use super::error::{Field, RedfishError};
use crate::machine::accounts::MAX_USERS;
use crate::machine::{AccountError, MachineError, RaidError, SetupError, TaskError};

impl From<WebSocketUpgradeRejection> for RedfishError {
    fn from(rejection: WebSocketUpgradeRejection) -> Self {
        Self::NotWebSocket(rejection.body_text())
    }
}

impl From<MachineError> for RedfishError {
    fn from(error: MachineError) -> Self {
        match error {
            MachineError::Setup(error) => error.into(),
            MachineError::NotRunning => Self::Conflict("The machine is not running; power it on first."),
            MachineError::Raid(error) => error.into(),
            MachineError::NoPower | MachineError::Quirk(..) | MachineError::Snapshot(_) => {
                Self::Refused(error.to_string())
            }
            MachineError::Hypervisor(_) | MachineError::Screen(_) => Self::Failed(error.to_string()),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<RaidError> for RedfishError {
    fn from(error: RaidError) -> Self {
        let name = match error {
            RaidError::Count(_) | RaidError::MixedSectors => "Links/Drives",
            RaidError::Size { .. } => "CapacityBytes",
            _ => return Self::Refused(error.to_string()),
        };
        Self::Invalid { field: Field { name: name.into(), action: None }, must: format!("changed: {error}") }
    }
}

impl From<TaskError> for RedfishError {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::Media { url, cause } => Self::Media { url, cause },
            TaskError::Firmware { url, cause } => Self::Firmware { url, cause },
            TaskError::Failed(cause) => Self::TaskFailed(cause),
        }
    }
}

impl From<SetupError> for RedfishError {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::NeedsUefi(feature) => Self::NeedsUefi(feature),
            SetupError::NoSecureBoot => Self::Conflict(
                "This machine's host has no firmware with Secure Boot and its default keys, or has a KVM that \
                 cannot run it and a --runner-accelerator other than auto.",
            ),
            SetupError::NoBootNext => Self::Missing(Field { name: "Boot/BootNext".into(), action: None }),
            SetupError::NoAddress => Self::Invalid {
                field: Field { name: "Dhcpv4".into(), action: None },
                must: "enabled, as must DHCPv4/DHCPEnabled, unless the NIC has or is given a static address"
                    .into(),
            },
            SetupError::NoPlatformKey => Self::Conflict(
                "Secure Boot has no platform key; use ResetKeys, or reset the machine once its guest has \
                 enrolled one.",
            ),
        }
    }
}

impl From<AccountError> for RedfishError {
    fn from(error: AccountError) -> Self {
        match error {
            AccountError::NeedsRole(role) => Self::Forbidden(format!("a user with the role {role:?}")),
            AccountError::NeedsHolder => Self::Forbidden("the user in the claim's answer".into()),
            AccountError::HolderIsFixed => {
                Self::Conflict("This user is in the claim's answer, and so cannot change; make another.")
            }
            AccountError::NameTaken => Self::Invalid {
                field: Field { name: "UserName".into(), action: None },
                must: "a name that no other user has".into(),
            },
            AccountError::Full => Self::Full(format!("{MAX_USERS} users")),
        }
    }
}
