//! How each fault shows: in the part that has it, and in all that holds that part.

use super::Bmc;
use crate::event_log::Severity;
use crate::vm::{Breakdown, Status};

fn critical_if(has_failed: bool) -> Severity {
    if has_failed { Severity::Critical } else { Severity::Ok }
}

fn warning_if(is_degraded: bool) -> Severity {
    if is_degraded { Severity::Warning } else { Severity::Ok }
}

/// Only the first disk can be made to fail.
pub(super) fn disk(status: &Status, index: usize) -> Severity {
    critical_if(index == 0 && status.devices.disk_failed)
}

pub(super) fn storage(status: &Status) -> Severity {
    critical_if(status.devices.disk_failed)
}

pub(super) fn nic(bmc: &Bmc, status: &Status) -> Severity {
    critical_if(status.devices.cable_pulled).max(warning_if(bmc.frame_loss.get() > 0.0))
}

pub(super) fn tpm(status: &Status) -> Severity {
    critical_if(status.breakdown == Some(Breakdown::Tpm))
}

pub(super) fn system(bmc: &Bmc, status: &Status) -> Severity {
    critical_if(status.breakdown.is_some()).max(storage(status)).max(nic(bmc, status))
}

pub(super) fn manager(bmc: &Bmc) -> Severity {
    warning_if(bmc.ailments.lock().are_any())
}

pub(super) fn chassis(bmc: &Bmc, status: &Status) -> Severity {
    system(bmc, status).max(manager(bmc))
}
