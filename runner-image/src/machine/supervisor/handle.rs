//! How the rest of the model reaches the supervisor's task.

use std::sync::Arc;

use playpen_api::keyboard;
use tokio::sync::{mpsc, oneshot, watch};

use crate::machine::boot::bios::Bios;
use crate::machine::boot::boot_order::Slot;
use crate::machine::boot::setup::{SecureBoot, Setup};
use crate::machine::console::Screen;
use crate::machine::error::MachineError;
use crate::machine::management::version::Version;
use crate::machine::status::{Disc, PartFaultChange, Power, Status};
use crate::machine::storage::{StorageChange, StorageOutcome};
use crate::machine::supervisor::request::{Order, Reply, Request, ask};
use crate::machine::supervisor::state::{Input, Reset};
use crate::store::Disk;

/// A request that is dropped while it is in the queue is never carried out. One that has begun is finished.
#[derive(Clone)]
pub(in crate::machine) struct Handle {
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<Status>,
}

impl Handle {
    pub fn new(requests: mpsc::Sender<Request>, status: watch::Receiver<Status>) -> Self {
        Self { requests, status }
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub fn power(&self) -> Power {
        self.status.borrow().power
    }

    pub async fn reset(&self, reset: Reset) -> Result<(), MachineError> {
        self.send(Input::Reset(reset), None).await
    }

    /// Fails with [`MachineError::Changed`] unless the status is still `expected`.
    pub async fn replace_setup(&self, setup: Setup, expected: Status) -> Result<(), MachineError> {
        self.send(Input::Configure(setup), Some(expected.into())).await
    }

    pub async fn change_faults(&self, change: PartFaultChange) -> Result<(), MachineError> {
        self.send(Input::Faults(change), None).await
    }

    pub async fn change_storage(&self, change: StorageChange) -> Result<StorageOutcome, MachineError> {
        self.request(|reply| Request::Storage(change, reply)).await
    }

    pub async fn flash_bios(&self, version: Version) -> Result<(), MachineError> {
        self.send(Input::FlashBios(version), None).await
    }

    /// Never [`MachineError::Busy`]: a boot may be waiting for this, and the drive asks one thing at a time.
    pub async fn change_disc(&self, slot: Slot, disc: Disc) -> Result<(), MachineError> {
        ask(&self.requests, |reply| Request::Input { input: Input::Disc(slot, disc), only_if: None, reply })
            .await
    }

    /// Resolves once the supervisor has finished what it is doing, and has shown the result.
    pub async fn caught_up(&self) {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request::Nothing(reply)).await;
        let _ = answer.await;
    }

    pub async fn send_break(&self) -> Result<(), MachineError> {
        self.request(Request::Break).await
    }

    pub async fn capture_screen(&self) -> Result<Screen, MachineError> {
        self.request(Request::Screen).await
    }

    pub async fn latest_screen(&self) -> Result<Arc<Screen>, MachineError> {
        self.request(Request::LatestScreen).await
    }

    pub async fn send_inputs(&self, inputs: Vec<keyboard::Input>) -> Result<(), MachineError> {
        self.request(|reply| Request::Keys(inputs, reply)).await
    }

    /// The disk as it is at one instant, also while the guest writes.
    pub async fn copy_disk(&self, slot: usize) -> Result<Disk, MachineError> {
        self.request(|reply| Request::CopyDisk(slot, reply)).await
    }

    /// The machine must be off.
    pub async fn put_disk(&self, slot: usize, disk: Disk) -> Result<(), MachineError> {
        self.request(|reply| Request::PutDisk(slot, disk, reply)).await
    }

    /// What of this host must be the same for another to resume a boot with these.
    pub async fn platform(&self, bios: Bios, secure_boot: SecureBoot) -> Result<String, MachineError> {
        self.request(|reply| Request::Platform(bios, secure_boot, reply)).await
    }

    pub async fn hold(&self) -> Result<Hold, MachineError> {
        let (orders, queue) = mpsc::channel(1);
        self.requests.send(Request::Hold(queue)).await.map_err(|_| MachineError::Stopping)?;
        Ok(Hold(orders))
    }

    async fn send(&self, input: Input, only_if: Option<Box<Status>>) -> Result<(), MachineError> {
        self.request(|reply| Request::Input { input, only_if, reply }).await
    }

    async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, MachineError> {
        let (reply, answer) = oneshot::channel();
        self.requests.try_send(request(reply)).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => MachineError::Busy(self.requests.max_capacity()),
            mpsc::error::TrySendError::Closed(_) => MachineError::Stopping,
        })?;
        answer.await.unwrap_or(Err(MachineError::Stopping))
    }
}

/// Keeps the supervisor to itself. When it is dropped, the machine goes on.
pub(in crate::machine) struct Hold(mpsc::Sender<Order>);

impl Hold {
    pub async fn order<T>(&self, order: impl FnOnce(Reply<T>) -> Order) -> Result<T, MachineError> {
        ask(&self.0, order).await
    }
}
