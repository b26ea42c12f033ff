//! What can be seen of a machine from outside.

use playpen_api::lab::MAX_NICS;
use playpen_api::runner::MAX_DISKS;
use serde::{Deserialize, Serialize};

use super::boot::bios::Bios;
use super::boot::boot_order::Slot;
use super::boot::setup::{SecureBoot, Setup};
use super::error::MachineError;
use super::management::version::Version;
use super::storage::raid::Raid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Power {
    Off,
    On,
}

/// What a drive holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Disc {
    #[default]
    Absent,
    Fetching,
    Present,
}

/// What can be changed under a running guest. It lasts through power cycles.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Devices {
    pub(super) discs: [Disc; 2],
    pub faults: PartFaults,
}

impl Devices {
    pub fn disc(&self, slot: Slot) -> Disc {
        self.discs[slot as usize]
    }

    pub fn set_disc(&mut self, slot: Slot, disc: Disc) {
        self.discs[slot as usize] = disc;
    }
}

/// By the index of the NIC or the disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartFaults {
    pub cable_pulled: [bool; MAX_NICS],
    pub disk_failed: [bool; MAX_DISKS],
}

/// Breaks or mends the NIC and the disk that it names, each by its index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PartFaultChange {
    Set { cable_pulled: Option<(usize, bool)>, disk_failed: Option<(usize, bool)> },
    Clear,
}

/// What has failed and left the machine off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FailedPart {
    Machine,
    Tpm,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub power: Power,
    pub setup: Setup,
    /// What the latest boot began with.
    pub bios: Bios,
    pub secure_boot: SecureBoot,
    pub devices: Devices,
    /// It lasts until the machine has started again.
    pub failed_part: Option<FailedPart>,
    pub raid: Raid,
    /// That of the latest boot, and that of the next.
    pub bios_version: Version,
    pub flashed_bios: Version,
}

impl Status {
    /// For a change that no guest could follow.
    pub(super) fn check_off(&self) -> Result<(), MachineError> {
        match self.power {
            Power::Off => Ok(()),
            Power::On => Err(MachineError::Snapshot("the machine is on; power it off first".into())),
        }
    }

    /// As the guest is to find them: a volume hides a failure that it outlives.
    pub(super) fn devices_of_guest(&self) -> Devices {
        let mut devices = self.devices;
        let has_failed = self.devices.faults.disk_failed;
        devices.faults.disk_failed = std::array::from_fn(|slot| self.raid.fails_in_guest(slot, &has_failed));
        devices
    }
}
