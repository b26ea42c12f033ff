//! Breaks a machine on purpose.

use std::time::Duration;

use http::Method;
use playpen_api::{
    Quirk,
    oem::{self, Faults},
};
use serde_json::json;

use super::redfish::Bmc;
use crate::Result;

/// One part to break or to mend. A fault lasts through power cycles. It is for the first part of its kind, unless [`of`](Self::of) says.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Fault {
    /// With `true`, a NIC has no carrier.
    CablePulled(bool),
    /// A NIC's cable loses this many of a hundred frames, in each direction. The BMC's link is not touched.
    FrameLossPercent(f64),
    /// With `true`, every read and write of a disk fails. Its contents are kept.
    DiskFailed(bool),
    /// With `true`, a fan has stopped.
    FanFailed(bool),
    /// With `true`, a power supply is dead. Without both, the machine loses its power.
    SupplyFailed(bool),
    /// With `true`, every temperature is critical.
    Overheated(bool),
    /// With `true`, every firmware update fails.
    UpdateFails(bool),
    /// With `true`, the BMC has this bad habit.
    Quirk(Quirk, bool),
    /// The BMC waits before it looks at a call.
    BmcSlow {
        /// For how long, at most ten minutes. Zero ends the fault.
        delay: Duration,
        /// For how many calls. `None`: for all.
        calls: Option<u32>,
    },
    /// The BMC answers 503. This library's own calls count too, and are repeated until they get through.
    BmcUnavailable {
        /// For how many calls.
        calls: u32,
    },
}

impl Fault {
    /// The same fault, of the NIC, the disk, the fan or the supply with this index.
    pub fn of(self, index: usize) -> PartFault {
        PartFault { fault: self, index }
    }
}

/// A [`Fault`], and which part it is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PartFault {
    fault: Fault,
    index: usize,
}

impl From<Fault> for PartFault {
    fn from(fault: Fault) -> Self {
        fault.of(0)
    }
}

impl Bmc<'_> {
    /// Sets one fault, and leaves the others as they are. The BMC's faults never hold up this call.
    pub async fn set_fault(&self, fault: impl Into<PartFault>) -> Result<()> {
        let PartFault { fault, index } = fault.into();
        let mut parameters = match fault {
            Fault::CablePulled(pulled) => json!({"CablePulled": pulled}),
            Fault::FrameLossPercent(percent) => json!({"FrameLossPercent": percent}),
            Fault::DiskFailed(failed) => json!({"DiskFailed": failed}),
            Fault::FanFailed(failed) => json!({"FanFailed": failed}),
            Fault::SupplyFailed(failed) => json!({"SupplyFailed": failed}),
            Fault::Overheated(is_hot) => json!({"Overheated": is_hot}),
            Fault::UpdateFails(fails) => json!({"UpdateFails": fails}),
            Fault::Quirk(quirk, has_it) => json!({"Quirk": quirk, "QuirkEnabled": has_it}),
            Fault::BmcSlow { delay, calls } => {
                let milliseconds = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
                json!({"BmcDelayMilliseconds": milliseconds, "BmcDelayedCalls": calls})
            }
            Fault::BmcUnavailable { calls } => json!({"BmcUnavailableCalls": calls}),
        };
        if index > 0 {
            let kind = match fault {
                Fault::DiskFailed(_) => "Disk",
                Fault::FanFailed(_) => "Fan",
                Fault::SupplyFailed(_) => "Supply",
                _ => "Nic",
            };
            parameters[kind] = index.into();
        }
        self.write(Method::POST, oem::SET_FAULTS, parameters).await
    }

    /// Ends every fault, and leaves the BMC with the quirks of its lab.
    pub async fn clear_faults(&self) -> Result<()> {
        self.write(Method::POST, oem::CLEAR_FAULTS, json!({})).await
    }

    /// The faults in force.
    pub async fn faults(&self) -> Result<Faults> {
        self.read(oem::FAULTS).await
    }
}
