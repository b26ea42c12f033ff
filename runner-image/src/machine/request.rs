//! What can be asked of the supervisor.

use std::sync::Arc;

use playpen_api::keyboard;
use tokio::sync::{mpsc, oneshot};

use super::bios::Bios;
use super::console::Screen;
use super::error::MachineError;
use super::hypervisor::Pause;
use super::setup::SecureBoot;
use super::snapshots::contents::{SavedMachine, Snapshot};
use super::state::Input;
use super::status::Status;
use super::storage::{StorageChange, StorageOutcome};
use crate::store::{Disk, Frozen, Room};

pub(super) type Reply<T> = oneshot::Sender<Result<T, MachineError>>;

pub(super) enum Request {
    /// With `only_if`, it is a compare-and-swap.
    Input {
        input: Input,
        only_if: Option<Box<Status>>,
        reply: Reply<()>,
    },
    Screen(Reply<Screen>),
    /// Of a machine that is off, the last that it showed.
    LatestScreen(Reply<Arc<Screen>>),
    Keys(Vec<keyboard::Input>, Reply<()>),
    Break(Reply<()>),
    Nothing(Reply<()>),
    Storage(StorageChange, Reply<StorageOutcome>),
    /// Each with the disk's slot.
    CopyDisk(usize, Reply<Disk>),
    PutDisk(usize, Disk, Reply<()>),
    Platform(Bios, SecureBoot, Reply<String>),
    /// It serves only these orders until they end, and then lets the guest run.
    Hold(mpsc::Receiver<Order>),
}

/// What a supervisor does while it is held.
pub(super) enum Order {
    CheckSaving(Reply<()>),
    Pause(Pause, Reply<()>),
    /// Copies all but the memory and the devices.
    Freeze(Reply<(SavedMachine, Frozen)>),
    /// Adds those, if the machine is on.
    SaveMemory(Frozen, Room, Reply<Frozen>),
    Stage(Arc<Snapshot>, Reply<()>),
    /// To what has been staged.
    Switch(Reply<()>),
    /// The last.
    Resume(Reply<()>),
}
