//! What Playpen's BMC has beyond standard Redfish. Each path goes below that of the `ComputerSystem`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Quirk;

/// `GET` gives the screen as a PNG.
pub const SCREENSHOT: &str = "/Oem/Unbounded/Screenshot";

/// `POST` takes a `Text` to type on the machine's keyboard, or `Keys` to press, such as `ctrl-alt-delete`.
pub const SEND_KEYS: &str = "/Actions/Oem/Unbounded.SendKeys";

/// `GET` gives a [`Diagnosis`] of the last boot, or `null` if no fault shows in it.
pub const DIAGNOSIS: &str = "/Oem/Unbounded/Diagnosis";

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

/// Where a machine's last boot has stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Diagnosis {
    /// A name for programs to go by, such as `no-dhcp-offer`.
    pub cause: String,
    /// How far the boot got, and what to look at.
    pub message: String,
}

impl Diagnosis {
    /// From its fields.
    pub fn new(cause: String, message: String) -> Self {
        Self { cause, message }
    }
}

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
    /// Whether a cable or a disk is broken.
    pub fn hinder_a_boot(&self) -> bool {
        self.nics.iter().any(|nic| *nic != NicFaults::default())
            || self.disks.iter().any(|disk| disk.disk_failed)
    }

    /// Each that is in force, in words.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let first = NicFaults::new(self.cable_pulled, self.frame_loss_percent);
        for (index, nic) in [&first].into_iter().chain(self.nics.iter().skip(1)).enumerate() {
            let cable =
                if self.nics.len() <= 1 { "the cable".into() } else { format!("the cable of NIC {index}") };
            let loss = nic.frame_loss_percent;
            lines.push(nic.cable_pulled.then(|| format!("{cable} is pulled")));
            lines.push((loss > 0.0).then(|| format!("{cable} loses {loss}% of frames")));
        }
        let first = DiskFaults::new(self.disk_failed);
        for (index, disk) in [&first].into_iter().chain(self.disks.iter().skip(1)).enumerate() {
            let name = if self.disks.len() <= 1 { "the disk".into() } else { format!("disk {index}") };
            lines.push(disk.disk_failed.then(|| format!("{name} has failed")));
        }
        for (kind, parts) in [("fan", &self.fans_failed[..]), ("supply", &self.supplies_failed)] {
            lines.extend(
                parts.iter().enumerate().map(|(index, is)| is.then(|| format!("{kind} {index} has failed"))),
            );
        }
        lines.push(self.overheated.then(|| "the machine is overheated".into()));
        lines.push(self.update_fails.then(|| "firmware updates fail".into()));
        lines.extend(self.quirks.iter().map(|quirk| Some(format!("the BMC has the quirk {quirk}"))));
        let busy = self.bmc_unavailable_calls;
        let delay = Duration::from_millis(self.bmc_delay_milliseconds.into());
        let delayed =
            self.bmc_delayed_calls.map_or("every call".into(), |calls| format!("{calls} more calls"));
        lines.push((!delay.is_zero()).then(|| format!("the BMC delays {delayed} by {delay:?}")));
        lines.push((busy > 0).then(|| format!("the BMC answers {busy} more calls with 503")));
        lines.into_iter().flatten().collect()
    }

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
