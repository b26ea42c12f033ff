//! Carries out changes of volumes, and erases drives. Only the supervisor calls this.

use std::sync::Arc;

use playpen_api::lab::DiskInfo;

use super::error::MachineError;
use super::events::{Event, EventStream};
use super::hypervisor::Hypervisor;
use super::raid::{Design, Operation, Raid, RaidError};
use super::state::{Power, Status};
use super::tasks::{ApplyTime, TaskError, TaskList};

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

pub(super) struct Storage {
    pub drives: Vec<DiskInfo>,
    pub tasks: Arc<TaskList>,
    pub events: Arc<EventStream>,
}

impl Storage {
    /// `raid` is that of `status`, to be changed.
    pub async fn change(
        &self,
        change: StorageChange,
        status: &Status,
        raid: &mut Raid,
        hypervisor: &mut impl Hypervisor,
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
                (raid.plan_creation(design, &self.drives, has_failed)?, time)
            }
            StorageChange::Delete(id, time) => (raid.plan_deletion(id)?, time),
            StorageChange::Erase(drive) if raid.volume_of(drive).is_some() => {
                return Err(RaidError::InUse(drive).into());
            }
            StorageChange::Erase(drive) if has_failed[drive] => {
                return Err(RaidError::HasFailed(drive).into());
            }
            StorageChange::Erase(drive) => {
                hypervisor.replace_disk(drive, Some(&self.drives[drive])).await?;
                self.events.record(Event::DriveErased(drive));
                return Ok(StorageOutcome::Done);
            }
        };

        let (outcome, name) = match &operation {
            Operation::Create(volume) => {
                (StorageOutcome::Created(volume.id), format!("Create volume {}", volume.id))
            }
            Operation::Delete(volume) => (StorageOutcome::Done, format!("Delete volume {}", volume.id)),
        };
        if status.power == Power::Off && time != Some(ApplyTime::OnReset) {
            // It was judged by what those that wait would leave, so they go first.
            raid.pending.push((operation, None));
            return self.apply_pending(raid, hypervisor).await.map(|()| outcome);
        }
        if raid.pending.len() == Raid::MAX_PENDING {
            return Err(RaidError::TooManyPending(Raid::MAX_PENDING).into());
        }
        let task = self.tasks.begin(name, true);
        self.events.record(Event::VolumeChangeRequested(operation.clone()));
        raid.pending.push((operation, Some(task)));
        Ok(StorageOutcome::AwaitsReset(task))
    }

    /// The machine must be off. Once one change has failed, those after it do too.
    pub async fn apply_pending(
        &self,
        raid: &mut Raid,
        hypervisor: &mut impl Hypervisor,
    ) -> Result<(), MachineError> {
        let mut outcome = Ok(());
        let mut ended = Vec::new();
        for (operation, task) in std::mem::take(&mut raid.pending) {
            if outcome.is_ok() {
                outcome = self.replace_disks(&operation, hypervisor).await;
            }
            if outcome.is_ok() {
                raid.apply(&operation);
                self.events.record(Event::VolumeChanged(operation));
            }
            let result = outcome.as_ref().copied().map_err(|error| TaskError::Failed(error.to_string()));
            ended.extend(task.map(|task| (task, result)));
        }
        ended.into_iter().for_each(|(task, result)| self.tasks.end(task, result));
        outcome
    }

    async fn replace_disks(
        &self,
        operation: &Operation,
        hypervisor: &mut impl Hypervisor,
    ) -> Result<(), MachineError> {
        let (Operation::Create(volume) | Operation::Delete(volume)) = operation;
        for &slot in &volume.members {
            let disk = match operation {
                Operation::Create(_) => Some(&volume.disk).filter(|_| slot == volume.members[0]),
                Operation::Delete(_) => Some(&self.drives[slot]),
            };
            hypervisor.replace_disk(slot, disk).await?;
        }
        Ok(())
    }
}
