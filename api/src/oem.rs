//! What Playpen's BMC has beyond standard Redfish. Each path goes below that of the `ComputerSystem`.

use serde::{Deserialize, Serialize};

/// `GET` gives the screen as a PNG.
pub const SCREENSHOT: &str = "/Oem/Unbounded/Screenshot";

/// `GET` gives the [`Faults`].
pub const FAULTS: &str = "/Oem/Unbounded/Faults";

/// `POST` takes any of the properties of [`Faults`], but its lists, and leaves the others as they are. `Nic` and `Disk` say which
/// part is meant, counting from 0.
pub const SET_FAULTS: &str = "/Actions/Oem/Unbounded.SetFaults";

/// `POST` ends every fault.
pub const CLEAR_FAULTS: &str = "/Actions/Oem/Unbounded.ClearFaults";

/// The longest that a BMC can be told to delay each call.
pub const MAX_DELAY_MILLISECONDS: u32 = 10 * 60 * 1000;

/// What has been broken on purpose. It lasts through power cycles.
///
/// The BMC's faults spare the paths of this module and the console, so a test can always watch and mend.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
#[non_exhaustive]
pub struct Faults {
    /// The first NIC has no carrier.
    pub cable_pulled: bool,
    /// How many of a hundred frames its cable loses, in each direction.
    pub frame_loss_percent: f64,
    /// Every read and write of the first disk fails.
    pub disk_failed: bool,
    /// How long the BMC waits before it looks at a call.
    pub bmc_delay_milliseconds: u32,
    /// How many more calls get that delay. `None`: all.
    pub bmc_delayed_calls: Option<u32>,
    /// How many more calls the BMC answers with 503.
    pub bmc_unavailable_calls: u32,
    /// Those of each NIC.
    pub nics: Vec<NicFaults>,
    /// Those of each disk.
    pub disks: Vec<DiskFaults>,
}

impl Faults {
    /// With a sound BMC.
    pub fn of_parts(nics: Vec<NicFaults>, disks: Vec<DiskFaults>) -> Self {
        let NicFaults { cable_pulled, frame_loss_percent } = nics.first().copied().unwrap_or_default();
        let DiskFaults { disk_failed } = disks.first().copied().unwrap_or_default();
        Self { cable_pulled, frame_loss_percent, disk_failed, nics, disks, ..Self::default() }
    }
}

/// What is broken of one NIC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
#[non_exhaustive]
pub struct NicFaults {
    /// It has no carrier.
    pub cable_pulled: bool,
    /// How many of a hundred frames its cable loses, in each direction.
    pub frame_loss_percent: f64,
}

impl NicFaults {
    /// From its fields.
    pub fn new(cable_pulled: bool, frame_loss_percent: f64) -> Self {
        Self { cable_pulled, frame_loss_percent }
    }
}

/// What is broken of one disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
#[non_exhaustive]
pub struct DiskFaults {
    /// Every read and write fails.
    pub disk_failed: bool,
}

impl DiskFaults {
    /// From its field.
    pub fn new(disk_failed: bool) -> Self {
        Self { disk_failed }
    }
}
