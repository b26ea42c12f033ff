//! What can be asked of the supervisor.

use std::sync::Arc;

use playpen_api::keyboard;
use tokio::sync::{mpsc, oneshot};

use crate::machine::boot::bios::Bios;
use crate::machine::boot::setup::SecureBoot;
use crate::machine::console::Screen;
use crate::machine::error::MachineError;
use crate::machine::hypervisor::Pause;
use crate::machine::snapshots::contents::{SavedMachine, Snapshot};
use crate::machine::status::Status;
use crate::machine::storage::{StorageChange, StorageOutcome};
use crate::machine::supervisor::state::Input;
use crate::store::{Disk, Frozen, Room};

pub(in crate::machine) type Reply<T> = oneshot::Sender<Result<T, MachineError>>;

pub(in crate::machine) enum Request {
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
pub(in crate::machine) enum Order {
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

/// Waits for room in the queue, and then for the answer.
pub(in crate::machine) async fn ask<R, T>(
    queue: &mpsc::Sender<R>,
    request: impl FnOnce(Reply<T>) -> R,
) -> Result<T, MachineError> {
    let (reply, answer) = oneshot::channel();
    queue.send(request(reply)).await.map_err(|_| MachineError::Stopping)?;
    answer.await.unwrap_or(Err(MachineError::Stopping))
}
