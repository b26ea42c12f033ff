//! The machine's disks: carries out changes of volumes, and erases drives. Only the supervisor calls this.

pub(super) mod bay;
pub(super) mod raid;

use std::sync::Arc;

use playpen_api::lab::DiskInfo;

use crate::machine::error::MachineError;
use crate::machine::events::{Event, EventStream};
use crate::machine::management::tasks::{ApplyTime, TaskError, TaskList};
use crate::machine::status::{Power, Status};
use crate::machine::storage::bay::Bay;
use crate::machine::storage::raid::{Design, Operation, Raid, RaidError};
use crate::store::Store;

/// Without an apply time, a volume changes as soon as it can.
#[derive(Debug, Clone)]
pub(crate) enum StorageChange {
    Create(Design, Option<ApplyTime>),
    Delete(u64, Option<ApplyTime>),
    /// A drive, by its index.
    Erase(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StorageOutcome {
    /// With the volume's id.
    Created(u64),
    Done,
    /// With the id of its task.
    AwaitsReset(u64),
}

pub(in crate::machine) struct Storage {
    pub store: Store,
    pub drives: Vec<DiskInfo>,
    pub bays: Vec<Bay>,
    pub tasks: Arc<TaskList>,
    pub events: Arc<EventStream>,
}

impl Storage {
    /// `raid` is that of `status`, to be changed.
    pub fn change(
        &mut self,
        change: StorageChange,
        status: &Status,
        raid: &mut Raid,
    ) -> Result<StorageOutcome, MachineError> {
        let has_failed = &status.devices.faults.disk_failed;
        let (operation, time) = match change {
            StorageChange::Create(_, Some(ApplyTime::Immediate))
            | StorageChange::Delete(_, Some(ApplyTime::Immediate))
                if status.power == Power::On =>
            {
                return Err(RaidError::NotOff.into());
            }
            StorageChange::Create(design, time) => {
                (Operation::Create(raid.plan_creation(design, &self.drives, has_failed)?), time)
            }
            StorageChange::Delete(id, time) => (raid.plan_deletion(id)?, time),
            StorageChange::Erase(drive) if raid.volume_of(drive).is_some() => {
                return Err(RaidError::InUse(drive).into());
            }
            StorageChange::Erase(drive) if has_failed[drive] => {
                return Err(RaidError::HasFailed(drive).into());
            }
            StorageChange::Erase(drive) => {
                *self.bay(drive)?.disk.lock() = self.store.blank_disk(self.drives[drive].size_bytes);
                self.events.record(Event::DriveErased(drive));
                return Ok(StorageOutcome::Done);
            }
        };

        let outcome = match &operation {
            Operation::Create(volume) => StorageOutcome::Created(volume.id),
            Operation::Delete(_) => StorageOutcome::Done,
        };
        if status.power == Power::Off && time != Some(ApplyTime::OnReset) {
            // It was judged by what those that wait would leave, so they go first.
            raid.pending.push((operation, None));
            self.apply_pending(raid);
            return Ok(outcome);
        }
        if raid.pending.len() == Raid::MAX_PENDING {
            return Err(RaidError::TooManyPending(Raid::MAX_PENDING).into());
        }
        let task = self.begin_task(&operation);
        self.events.record(Event::VolumeChangeRequested(operation.clone()));
        raid.pending.push((operation, Some(task)));
        Ok(StorageOutcome::AwaitsReset(task))
    }

    /// The machine must be off.
    pub fn apply_pending(&mut self, raid: &mut Raid) {
        for (operation, task) in std::mem::take(&mut raid.pending) {
            raid.apply(&operation);
            let (Operation::Create(volume) | Operation::Delete(volume)) = &operation;
            self.bays.retain(|bay| !volume.members.contains(&bay.slot));
            let fresh = raid.disks_of_guest(&self.drives).filter(|(slot, _)| volume.members.contains(slot));
            self.bays.extend(fresh.map(|(slot, info)| Bay::new(&self.store, slot, info)));
            self.bays.sort_by_key(|bay| bay.slot);
            self.events.record(Event::VolumeChanged(operation));
            task.into_iter().for_each(|task| self.tasks.end(task, Ok(())));
        }
    }

    /// Ends the tasks of the changes that `earlier` awaits, and begins some for those that `restored` does.
    pub fn replace_tasks(&self, earlier: &Raid, restored: &mut Raid) {
        for task in earlier.pending.iter().filter_map(|(_, task)| *task) {
            self.tasks.end(task, Err(TaskError::Failed("a snapshot was restored".into())));
        }
        restored.pending.iter_mut().for_each(|(operation, task)| *task = Some(self.begin_task(operation)));
    }

    fn begin_task(&self, operation: &Operation) -> u64 {
        let name = match operation {
            Operation::Create(volume) => format!("Create volume {}", volume.id),
            Operation::Delete(volume) => format!("Delete volume {}", volume.id),
        };
        self.tasks.begin(name, true)
    }

    pub fn bay(&self, slot: usize) -> Result<&Bay, MachineError> {
        self.bays.iter().find(|bay| bay.slot == slot).ok_or_else(|| {
            MachineError::Snapshot(match self.drives.len() {
                0 => "the machine has no disk".into(),
                count if slot >= count => {
                    format!("the machine has no disk {slot}: its last is {}", count - 1)
                }
                _ => format!("disk {slot} is in a RAID volume, which is the disk of its first member"),
            })
        })
    }
}
