//! How each fault and failure shows: in the part that has it, and in all that holds that part.

use playpen_api::oem::{FANS, Faults, SUPPLIES};

use crate::machine::events::Severity;
use crate::machine::part::{Part, Spot};
use crate::machine::status::{FailedPart, Status};
use crate::machine::storage::raid::{Condition, Volume};

/// The health of every part at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Health {
    faults: Faults,
    failed_part: Option<FailedPart>,
    volumes: Vec<Volume>,
}

impl Health {
    pub(in crate::machine) fn new(faults: Faults, status: Status) -> Self {
        Self { faults, failed_part: status.failed_part, volumes: status.raid.volumes }
    }

    /// One that the machine lacks is well.
    pub fn of(&self, part: Part) -> Severity {
        let Faults { nics, disks, fans_failed, supplies_failed, overheated, .. } = &self.faults;
        match part {
            Part::Nic(index) => nics.get(index).map_or(Severity::Ok, |nic| {
                critical_if(nic.cable_pulled).max(warning_if(nic.frame_loss_percent > 0.0))
            }),
            Part::Drive(index) => critical_if(disks.get(index).is_some_and(|disk| disk.disk_failed)),
            Part::Volume(id) => {
                let has_failed = Vec::from_iter(disks.iter().map(|disk| disk.disk_failed));
                match self.volumes.iter().find(|it| it.id == id).map(|it| it.condition(&has_failed)) {
                    Some(Condition::Failed) => Severity::Critical,
                    condition => warning_if(condition == Some(Condition::Degraded)),
                }
            }
            Part::Fan(index) => critical_if(fans_failed.get(index) == Some(&true)),
            Part::Supply(index) => critical_if(supplies_failed.get(index) == Some(&true)),
            Part::Thermometer(_) => critical_if(*overheated),
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Part> {
        let nics = (0..self.faults.nics.len()).map(Part::Nic);
        let drives = (0..self.faults.disks.len()).map(Part::Drive);
        let volumes = self.volumes.iter().map(|volume| Part::Volume(volume.id));
        let enclosure = (0..FANS).map(Part::Fan).chain((0..SUPPLIES).map(Part::Supply));
        nics.chain(drives).chain(volumes).chain(enclosure).chain(Spot::ALL.map(Part::Thermometer))
    }

    /// The worst among the parts that `is_meant`.
    pub fn worst(&self, is_meant: impl Fn(&Part) -> bool) -> Severity {
        self.parts().filter(is_meant).map(|part| self.of(part)).fold(Severity::Ok, Severity::max)
    }

    pub fn storage(&self) -> Severity {
        self.worst(|part| matches!(part, Part::Drive(_) | Part::Volume(_)))
    }

    pub fn cooling(&self) -> Severity {
        self.worst(|part| matches!(part, Part::Fan(_) | Part::Thermometer(_)))
    }

    pub fn supplies(&self) -> Severity {
        self.worst(|part| matches!(part, Part::Supply(_)))
    }

    pub fn has_link(&self, index: usize) -> bool {
        self.faults.nics.get(index).is_some_and(|nic| !nic.cable_pulled)
    }

    pub fn tpm(&self) -> Severity {
        critical_if(self.failed_part == Some(FailedPart::Tpm))
    }

    pub fn system(&self) -> Severity {
        critical_if(self.failed_part.is_some()).max(self.worst(|_| true))
    }

    pub fn bmc(&self) -> Severity {
        warning_if(self.faults.bmc_delay_milliseconds > 0 || self.faults.bmc_unavailable_calls > 0)
    }

    pub fn chassis(&self) -> Severity {
        self.system().max(self.bmc())
    }
}

fn critical_if(has_failed: bool) -> Severity {
    if has_failed { Severity::Critical } else { Severity::Ok }
}

fn warning_if(is_degraded: bool) -> Severity {
    if is_degraded { Severity::Warning } else { Severity::Ok }
}
