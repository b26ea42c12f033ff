//! Why the machine did not do what it was asked.

use playpen_api::Quirk;

use super::boot::setup::SetupError;
use super::storage::raid::RaidError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum MachineError {
    /// In the hypervisor's own words.
    #[error("{0}")]
    Hypervisor(String),
    #[error("cannot read the screen: {0}")]
    Screen(std::io::Error),
    #[error("{0} requests are already waiting for the machine")]
    Busy(usize),
    #[error("the machine has changed since it was read")]
    Changed,
    #[error("the machine is not running")]
    NotRunning,
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Raid(#[from] RaidError),
    #[error("every power supply has failed")]
    NoPower,
    #[error("another firmware update is at work")]
    Updating,
    #[error("{1} (the quirk {0})")]
    Quirk(Quirk, &'static str),
    /// A snapshot or a disk image cannot be used as asked. It says why, and what to do.
    #[error("{0}")]
    Snapshot(String),
    #[error("the machine is busy with another snapshot or disk image")]
    Occupied,
    #[error("the BMC was told to fail this call")]
    InjectedFault,
    #[error("the runner is stopping")]
    Stopping,
}

impl From<std::io::Error> for MachineError {
    fn from(error: std::io::Error) -> Self {
        Self::Snapshot(match error.raw_os_error() {
            Some(_) => format!("the runner cannot use the machine's files or devices: {error}"),
            None => error.to_string(),
        })
    }
}
