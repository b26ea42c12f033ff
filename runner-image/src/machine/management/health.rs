//! How each fault and failure shows: in the part that has it, and in all that holds that part.

use playpen_api::oem::Faults;

use crate::machine::events::Severity;
use crate::machine::state::FailedPart;

/// The health of every part at one moment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Health {
    faults: Faults,
    failed_part: Option<FailedPart>,
}

impl Health {
    pub(in crate::machine) fn new(faults: Faults, failed_part: Option<FailedPart>) -> Self {
        Self { faults, failed_part }
    }

    /// Only the first disk can be made to fail.
    pub fn disk(&self, index: usize) -> Severity {
        critical_if(index == 0 && self.faults.disk_failed)
    }

    pub fn storage(&self) -> Severity {
        self.disk(0)
    }

    /// Only the first NIC's cable can be pulled.
    pub fn has_link(&self, index: usize) -> bool {
        index != 0 || !self.faults.cable_pulled
    }

    pub fn nic(&self, index: usize) -> Severity {
        critical_if(!self.has_link(index)).max(warning_if(self.faults.frame_loss_percent > 0.0))
    }

    pub fn tpm(&self) -> Severity {
        critical_if(self.failed_part == Some(FailedPart::Tpm))
    }

    pub fn system(&self) -> Severity {
        critical_if(self.failed_part.is_some()).max(self.storage()).max(self.nic(0))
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
