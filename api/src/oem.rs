//! What Playpen's BMC has beyond standard Redfish. Each path goes below that of the `ComputerSystem`.

use serde::{Deserialize, Serialize};

/// `GET` gives the screen as a PNG.
pub const SCREENSHOT: &str = "/Oem/Unbounded/Screenshot";

/// `GET` gives the [`Faults`].
pub const FAULTS: &str = "/Oem/Unbounded/Faults";

/// `POST` takes any of the properties of [`Faults`], and leaves the others as they are.
pub const SET_FAULTS: &str = "/Actions/Oem/Unbounded.SetFaults";

/// `POST` ends every fault.
pub const CLEAR_FAULTS: &str = "/Actions/Oem/Unbounded.ClearFaults";

/// The longest that a BMC can be told to delay each call.
pub const MAX_DELAY_MILLISECONDS: u32 = 10 * 60 * 1000;

/// What has been broken on purpose. It lasts through power cycles.
///
/// The BMC's faults spare the paths of this module and the console, so a test can always watch and mend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
#[non_exhaustive]
pub struct Faults {
    /// The machine's NIC has no carrier.
    pub cable_pulled: bool,
    /// How many of a hundred frames the cable loses, in each direction.
    pub frame_loss_percent: f64,
    /// Every read and write of the disk fails.
    pub disk_failed: bool,
    /// How long the BMC waits before it looks at a call.
    pub bmc_delay_milliseconds: u32,
    /// How many more calls get that delay. `None`: all.
    pub bmc_delayed_calls: Option<u32>,
    /// How many more calls the BMC answers with 503.
    pub bmc_unavailable_calls: u32,
}
