//! Saves or restores a snapshot in steps, so that a client can take several machines through each together.
//!
//! Nothing changes before the commit, and the commit has nothing left to do that is likely to fail.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use playpen_api::snapshot::Step;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::contents::{Description, SavedBmc, Snapshot};
use crate::machine::boot::boot_order::Slot;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, SnapshotEvent};
use crate::machine::hypervisor::Pause;
use crate::machine::management::updates::Turn;
use crate::machine::media::HeldDrive;
use crate::machine::server::Machine;
use crate::machine::supervisor::handle::Hold;
use crate::machine::supervisor::request::Order;

/// How long a save waits for the rest of a streamed image. The lab's other machines wait only [`Step::PATIENCE`].
const STREAM_WAIT: Duration = Duration::from_secs(15);

const FETCHING: &str = "the BMC is fetching an image; wait for that, or eject it";

enum Work {
    /// With the snapshot, once it has been prepared.
    Save(Option<Box<Snapshot>>),
    Restore(Arc<Snapshot>),
}

/// All else that would change the machine waits for it. Dropped before its commit, it leaves the machine as it was.
pub(crate) struct Transaction {
    machine: Arc<Machine>,
    name: String,
    work: Work,
    steps_taken: usize,
    supervisor: Hold,
    drives: Vec<HeldDrive>,
    _turns: (OwnedSemaphorePermit, Turn),
}

impl Transaction {
    /// It refuses what it can foresee to fail.
    pub async fn begin(machine: Arc<Machine>, purpose: Pause, name: String) -> Result<Self, MachineError> {
        let turns = (machine.shelf.take_turn()?, machine.updates.take_turn()?);
        let work = match purpose {
            Pause::ToSave => machine.shelf.room_for(&name, None).await.map(|_| Work::Save(None))?,
            Pause::ToRestore => Work::Restore(machine.shelf.find(&name)?),
        };
        if purpose == Pause::ToSave {
            complete_streams(&machine).await?;
        }
        // First, since a drive may be waiting for the supervisor.
        let drives = vec![machine.drive(Slot::Cd).hold().await?, machine.drive(Slot::Usb).hold().await?];
        let supervisor = machine.supervisor.hold().await?;
        if purpose == Pause::ToSave {
            if drives.iter().any(HeldDrive::is_fetching) {
                return Err(MachineError::Snapshot(FETCHING.into()));
            }
            supervisor.order(Order::CheckSaving).await?;
        }
        Ok(Self { machine, name, work, steps_taken: 0, supervisor, drives, _turns: turns })
    }

    /// Each must be taken once, in their order. After an error it is of no more use.
    pub async fn take(&mut self, step: Step) -> Result<(), MachineError> {
        if Step::ALL.get(self.steps_taken) != Some(&step) {
            return Err(MachineError::Snapshot(format!("the step {step:?} is out of turn")));
        }
        self.steps_taken += 1;
        let outcome = self.carry_out(step).await;
        outcome.inspect_err(|error| {
            self.machine.events.record(Event::RequestFailed { cause: error.to_string() })
        })
    }

    async fn carry_out(&mut self, step: Step) -> Result<(), MachineError> {
        let supervisor = &self.supervisor;
        match (step, &mut self.work) {
            (Step::Pause, work) => {
                let purpose = if matches!(work, Work::Save(_)) { Pause::ToSave } else { Pause::ToRestore };
                supervisor.order(|reply| Order::Pause(purpose, reply)).await?;
            }
            (Step::Prepare, Work::Save(_)) => self.work = Work::Save(Some(self.save().await?.into())),
            (Step::Prepare, Work::Restore(snapshot)) => {
                supervisor.order(|reply| Order::Stage(Arc::clone(snapshot), reply)).await?;
            }
            (Step::Commit, Work::Save(snapshot)) => {
                snapshot
                    .take()
                    .into_iter()
                    .for_each(|snapshot| self.machine.shelf.put(*snapshot, SnapshotEvent::Saved));
            }
            (Step::Commit, Work::Restore(snapshot)) => {
                supervisor.order(Order::Switch).await?;
                restore_bmc(&self.machine, std::mem::take(&mut self.drives), &snapshot.description.bmc);
                self.machine.events.record(Event::Snapshot(SnapshotEvent::Restored, self.name.clone()));
            }
            (Step::Resume, _) => supervisor.order(Order::Resume).await?,
        }
        Ok(())
    }

    async fn save(&self) -> Result<Snapshot, MachineError> {
        let bmc = save_bmc(&self.machine);
        let (machine, frozen) = self.supervisor.order(Order::Freeze).await?;
        let room = self.machine.shelf.room_for(&self.name, Some(frozen.usage())).await?;
        let frozen = self.supervisor.order(|reply| Order::SaveMemory(frozen, room, reply)).await?;
        let description =
            Description { created: Timestamp::now(), parts: self.machine.hardware.parts(), machine, bmc };
        Ok(Snapshot { name: self.name.clone(), description, frozen })
    }
}

/// A snapshot must not depend on a server. The guests run meanwhile, since one of them may be that server.
async fn complete_streams(machine: &Machine) -> Result<(), MachineError> {
    let both = try_join_all(Slot::ALL.map(|slot| machine.drive(slot).complete()));
    let completed = timeout(STREAM_WAIT, both).await.map_err(|_| MachineError::Snapshot(FETCHING.into()))?;
    let unread =
        |cause| MachineError::Snapshot(format!("cannot fetch the rest of a streamed image: {cause}"));
    completed.map(drop).map_err(unread)
}

fn save_bmc(machine: &Machine) -> SavedBmc {
    SavedBmc {
        users: machine.accounts.save(),
        faults: machine.faults.save(),
        versions: machine.controller.save(),
        clock: machine.clock.save(),
        boot_trust: machine.boot_trust.save(),
        drives: Slot::ALL.map(|slot| machine.drive(slot).save()),
    }
}

fn restore_bmc(machine: &Machine, held: Vec<HeldDrive>, saved: &SavedBmc) {
    let SavedBmc { users, faults, versions, clock, boot_trust, drives } = saved;
    machine.accounts.restore(users);
    machine.faults.restore(faults);
    machine.controller.restore(*versions);
    machine.clock.restore(*clock);
    machine.power_lag.end();
    machine.boot_trust.restore(boot_trust);
    held.into_iter().zip(drives).for_each(|(drive, saved)| drive.restore(saved.clone()));
}
