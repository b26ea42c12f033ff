//! What Playpen's BMC has beyond standard Redfish. Each path goes below that of the `ComputerSystem`.

use serde::{Deserialize, Serialize};

use crate::Quirk;

/// `GET` gives the screen as a PNG.
pub const SCREENSHOT: &str = "/Oem/Unbounded/Screenshot";

/// `GET` gives the [`Faults`].
pub const FAULTS: &str = "/Oem/Unbounded/Faults";

/// `POST` takes any of the properties of [`Faults`], but its lists, and leaves the others as they are. It also takes
/// `FanFailed` and `SupplyFailed`, and `Quirk` with a `QuirkEnabled` that is true unless it is given. `Nic`, `Disk`, `Fan`
/// and `Supply` say which part is meant, counting from 0.
pub const SET_FAULTS: &str = "/Actions/Oem/Unbounded.SetFaults";

/// `POST` ends every fault, and leaves the BMC with the quirks of its lab.
pub const CLEAR_FAULTS: &str = "/Actions/Oem/Unbounded.ClearFaults";

/// How many fans a machine has.
pub const FANS: usize = 4;

/// How many power supplies it has. It runs on any one of them.
pub const SUPPLIES: usize = 2;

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
    /// How many more calls the BMC answers with 503, or over IPMI with "node busy".
    pub bmc_unavailable_calls: u32,
    /// Those of each NIC.
    pub nics: Vec<NicFaults>,
    /// Those of each disk.
    pub disks: Vec<DiskFaults>,
    /// Whether each fan has stopped.
    pub fans_failed: [bool; FANS],
    /// Whether each power supply is dead.
    pub supplies_failed: [bool; SUPPLIES],
    /// Its temperatures are over their critical thresholds.
    pub overheated: bool,
    /// Every firmware update fails, and leaves the version as it was.
    pub update_fails: bool,
    /// The BMC's bad habits.
    pub quirks: Vec<Quirk>,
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
