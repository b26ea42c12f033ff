//! How each fault and failure shows: in the part that has it, and in all that holds that part.

use playpen_api::oem::Faults;

use crate::machine::events::Severity;
use crate::machine::state::FailedPart;

/// The health of every part at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Health {
    faults: Faults,
    failed_part: Option<FailedPart>,
}

impl Health {
    pub(in crate::machine) fn new(faults: Faults, failed_part: Option<FailedPart>) -> Self {
        Self { faults, failed_part }
    }

    pub fn disk(&self, index: usize) -> Severity {
        critical_if(self.faults.disks.get(index).is_some_and(|disk| disk.disk_failed))
    }

    pub fn storage(&self) -> Severity {
        critical_if(self.faults.disks.iter().any(|disk| disk.disk_failed))
    }

    pub fn has_link(&self, index: usize) -> bool {
        self.faults.nics.get(index).is_some_and(|nic| !nic.cable_pulled)
    }

    pub fn nic(&self, index: usize) -> Severity {
        let is_lossy = self.faults.nics.get(index).is_some_and(|nic| nic.frame_loss_percent > 0.0);
        critical_if(!self.has_link(index)).max(warning_if(is_lossy))
    }

    pub fn tpm(&self) -> Severity {
        critical_if(self.failed_part == Some(FailedPart::Tpm))
    }

    pub fn system(&self) -> Severity {
        let nics = (0..self.faults.nics.len()).map(|index| self.nic(index));
        nics.fold(critical_if(self.failed_part.is_some()).max(self.storage()), Severity::max)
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
