//! Snapshots and the contents of disks, as a BMC offers them. Each path goes below that of the `ComputerSystem`.
//!
//! | Request | Does |
//! |---|---|
//! | `GET` [`SNAPSHOTS`] | gives the [`Shelf`] |
//! | `POST` `SNAPSHOTS/NAME/Save` or `/Restore` | does that to this machine alone |
//! | a WebSocket at the same paths | does it one [`Step`] at a time, so that a lab's machines can keep in step |
//! | `GET`, `PUT` or `DELETE` `SNAPSHOTS/NAME` | exports, imports or deletes it |
//! | `PUT` `SNAPSHOTS/NAME/Cold` | imports it as that of a machine that is off |
//! | `GET` or `PUT` `DISKS/N` | exports or imports a disk |
//! | `POST` [`MARK_SEEDED`] | notes that the machine has what its claim starts from |
//!
//! Contents travel as the streams of the crate `playpen-sparse`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Invalid, lab::MachineSpec, names};

/// The list of snapshots.
pub const SNAPSHOTS: &str = "/Oem/Unbounded/Snapshots";

/// Each disk is below this, by its index.
pub const DISKS: &str = "/Oem/Unbounded/Disks";

/// Its parameter `Seed` becomes [`Shelf::seed`].
pub const MARK_SEEDED: &str = "/Actions/Oem/Unbounded.MarkSeeded";

/// The one part in a disk's stream.
pub const DISK_PART: &str = "disk";

/// The most snapshots of one machine.
pub const MAX_SNAPSHOTS: usize = 32;

const MAX_NAME_BYTES: usize = 64;

/// Checks a snapshot's name.
pub fn check_name(name: &str) -> Result<(), Invalid> {
    let is_name = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && names::is_plain(name);
    is_name.then_some(()).ok_or_else(|| {
        Invalid::new(format!(
            "{} is not a snapshot's name: use 1 to {MAX_NAME_BYTES} letters, digits, '-', '_' or '.', and begin with a \
             letter or a digit",
            Invalid::quote(name)
        ))
    })
}

/// What a machine keeps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Shelf {
    /// Oldest first.
    pub snapshots: Vec<SnapshotInfo>,
    /// What they take together.
    pub used_bytes: u64,
    /// The most that they may.
    pub limit_bytes: u64,
    /// The entry of a lab file that makes this very machine again, with all that was drawn at random.
    pub machine: MachineSpec,
    /// The client's words for the disk images or the snapshot that it has been given to start from.
    pub seed: Option<String>,
}

/// One snapshot of one machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SnapshotInfo {
    /// As it was saved.
    pub name: String,
    /// When.
    pub created: Timestamp,
    /// Whether the machine was on.
    pub is_on: bool,
    /// What it would take alone.
    pub bytes: u64,
}

/// What a client sends on the WebSocket, as JSON, in this order. The BMC answers each with `null`, or with the text of
/// an error, which ends the exchange.
///
/// By the time that the socket opens, the BMC has refused what it can foresee. If the socket closes before the commit,
/// the machine goes on as it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Stop the guest's processors.
    Pause,
    /// Do all that can fail: write the snapshot, or load it beside the machine.
    Prepare,
    /// Keep the snapshot, or put it in the machine's place.
    Commit,
    /// Let the guest run.
    Resume,
}

impl Step {
    /// First to last.
    pub const ALL: [Self; 4] = [Self::Pause, Self::Prepare, Self::Commit, Self::Resume];

    /// How long a BMC waits for the next. A ping starts that afresh.
    pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(20);
}
