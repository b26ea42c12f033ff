//! What a snapshot has.
//!
//! A [`Description`] is JSON in every exported file, so each type that it reaches must go on reading what it has
//! written. Anybody may have written one, and so it is checked before any of it is used.

use jiff::Timestamp;
use playpen_api::lab::MachineSpec;
use serde::{Deserialize, Serialize};

use crate::machine::boot::bios::Bios;
use crate::machine::boot::boot_order::Slot;
use crate::machine::boot::plan::Launch;
use crate::machine::boot::setup::SecureBoot;
use crate::machine::hardware::Hardware;
use crate::machine::management::accounts::SavedUsers;
use crate::machine::management::clock;
use crate::machine::management::faults::SavedFaults;
use crate::machine::management::trust::Certificates;
use crate::machine::management::version::Version;
use crate::machine::management::watchdog::SavedWatchdog;
use crate::machine::media::SavedDrive;
use crate::machine::status::{Disc, Power};
use crate::machine::supervisor::state::SavedState;
use crate::store::Frozen;

#[derive(Debug)]
pub(in crate::machine) struct Snapshot {
    pub name: String,
    pub description: Description,
    pub frozen: Frozen,
}

/// All of a snapshot that is in no file and on no disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Description {
    pub created: Timestamp,
    /// What [`Hardware::parts`] gave.
    pub parts: MachineSpec,
    pub machine: SavedMachine,
    pub bmc: SavedBmc,
}

/// What the supervisor keeps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct SavedMachine {
    pub state: SavedState,
    pub launch: Launch,
    pub watchdog: SavedWatchdog,
    /// Whether its power was cut after it was saved, so that nobody has read its firmware's variables since.
    /// A file may lack it.
    #[serde(default)]
    pub was_cut: bool,
}

/// What the other parts of the model do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct SavedBmc {
    pub users: SavedUsers,
    pub faults: SavedFaults,
    pub versions: [Version; 2],
    pub clock: clock::Setting,
    pub boot_trust: Certificates,
    pub drives: [SavedDrive; 2],
}

impl SavedMachine {
    pub fn is_on(&self) -> bool {
        self.state.status.power == Power::On
    }

    pub fn cut_power(&mut self) {
        self.was_cut |= self.is_on();
        self.state.status.power = Power::Off;
        self.watchdog.stop();
    }
}

impl Description {
    /// Says what of it this machine could not have come to.
    pub fn check(&self, hardware: &Hardware) -> Result<(), String> {
        if self.parts != hardware.parts() {
            return Err("it is of a machine with other hardware".into());
        }
        let Self { machine, bmc, .. } = self;
        let status = &machine.state.status;
        if [status.secure_boot, status.setup.secure_boot].contains(&SecureBoot::Enabled)
            && !hardware.board.has_secure_boot
        {
            return Err("it has Secure Boot on, and this runner's firmware has none".into());
        }
        let fits = |bios: &Bios| {
            (1..=hardware.cores).contains(&bios.active_cores)
                && bios.addressing.len() == hardware.nics.len()
                && hardware.boot_modes().contains(&bios.boot_mode)
        };
        let is_shown = |(slot, drive): (Slot, &SavedDrive)| {
            status.devices.disc(slot) == if drive.status.is_inserted { Disc::Present } else { Disc::Absent }
        };
        let faults = status.devices.faults;
        let lacking =
            [&faults.cable_pulled[hardware.nics.len()..], &faults.disk_failed[hardware.disks.len()..]];
        let parts = [
            ("BIOS settings", fits(&status.bios) && fits(&status.setup.bios)),
            ("volumes", status.raid.is_sound(&hardware.disks)),
            ("media", Slot::ALL.into_iter().zip(&bmc.drives).all(is_shown)),
            ("faults", bmc.faults.is_sound() && !lacking.concat().contains(&true)),
            ("watchdog's settings", machine.watchdog.is_sound()),
            ("users", bmc.users.is_sound()),
            (
                "certificates",
                bmc.boot_trust.is_sound() && bmc.drives.iter().all(|drive| drive.trust.is_sound()),
            ),
        ];
        match parts.into_iter().find(|(_, is_sound)| !is_sound) {
            Some((part, _)) => Err(format!("it is damaged: its {part} are not possible")),
            None => Ok(()),
        }
    }
}
