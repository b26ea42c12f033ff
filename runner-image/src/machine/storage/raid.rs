//! RAID volumes, without I/O.
//!
//! A volume is one blank disk that the guest finds in the slot of its first member, while the other members are gone.
//! Nothing is striped or mirrored: the level only decides its size, and which failures it outlives.

use playpen_api::ByteSize;
use playpen_api::lab::{DiskBus, DiskInfo, Wwn};
use serde::{Deserialize, Serialize};

/// The least that a volume holds.
const SMALLEST: ByteSize = ByteSize::mib(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Level {
    Raid0,
    Raid1,
    Raid5,
    Raid6,
    Raid10,
}

impl Level {
    pub const ALL: [Self; 5] = [Self::Raid0, Self::Raid1, Self::Raid5, Self::Raid6, Self::Raid10];

    /// How many of `count` drives hold data. An error says how many it takes.
    fn data_drives(self, count: usize) -> Result<usize, &'static str> {
        match self {
            Self::Raid0 => (count >= 1).then_some(count).ok_or("at least 1 drive"),
            Self::Raid1 => (count >= 2).then_some(1).ok_or("at least 2 drives"),
            Self::Raid5 => (count >= 3).then(|| count - 1).ok_or("at least 3 drives"),
            Self::Raid6 => (count >= 4).then(|| count - 2).ok_or("at least 4 drives"),
            Self::Raid10 => {
                (count >= 4 && count.is_multiple_of(2)).then_some(count / 2).ok_or("4, 6 or 8 drives")
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Optimal,
    Degraded,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Volume {
    /// None is used twice.
    pub id: u64,
    pub name: String,
    pub level: Level,
    /// The indexes of its drives, lowest first. RAID 10 mirrors them in pairs.
    pub members: Vec<usize>,
    /// What the guest sees.
    pub disk: DiskInfo,
}

impl Volume {
    /// `has_failed` is by the index of a drive.
    pub fn condition(&self, has_failed: &[bool]) -> Condition {
        let count = |members: &[usize]| members.iter().filter(|member| has_failed[**member]).count();
        let failed = count(&self.members);
        let survives = match self.level {
            Level::Raid0 => false,
            Level::Raid1 => failed < self.members.len(),
            Level::Raid5 => failed <= 1,
            Level::Raid6 => failed <= 2,
            Level::Raid10 => self.members.chunks(2).all(|pair| count(pair) < 2),
        };
        match (failed, survives) {
            (0, _) => Condition::Optimal,
            (_, true) => Condition::Degraded,
            (_, false) => Condition::Failed,
        }
    }
}

/// A volume that is asked for.
#[derive(Debug, Clone)]
pub(crate) struct Design {
    pub name: Option<String>,
    pub level: Level,
    /// Without them, every drive that is free.
    pub members: Option<Vec<usize>>,
    /// Without it, all that they hold.
    pub bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Create(Volume),
    Delete(Volume),
}

/// Drives are named here as Redfish numbers them, from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RaidError {
    #[error("that RAID level takes {0}, each named once and in no other volume")]
    Count(&'static str),
    #[error("drive {} is in a volume, or will be at the next reset; delete that first", .0 + 1)]
    InUse(usize),
    #[error("drive {} has failed", .0 + 1)]
    HasFailed(usize),
    #[error("the drives differ in the size of their sectors")]
    MixedSectors,
    #[error("these drives make a volume of {} to {most} bytes", SMALLEST.0)]
    Size { most: u64 },
    #[error("the volume is being deleted already")]
    Gone,
    #[error("{0} changes of volumes are waiting for a reset already")]
    TooManyPending(usize),
    #[error("volumes change at once only while the machine is off; power it off, or ask for OnReset")]
    NotOff,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Raid {
    pub volumes: Vec<Volume>,
    /// What the next boot begins with, each with the id of its task if it has one.
    pub(in crate::machine) pending: Vec<(Operation, Option<u64>)>,
    last_id: u64,
}

impl Raid {
    /// Enough to delete and make again a volume on every drive.
    pub(in crate::machine) const MAX_PENDING: usize = 16;

    /// The volume that a drive is in.
    pub fn volume_of(&self, drive: usize) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.members.contains(&drive))
    }

    /// Whether reads and writes fail in a slot, as the guest sees it.
    pub(in crate::machine) fn fails_in_guest(&self, slot: usize, has_failed: &[bool]) -> bool {
        self.volume_of(slot).map_or(has_failed[slot], |volume| {
            volume.members[0] == slot && volume.condition(has_failed) == Condition::Failed
        })
    }

    pub(in crate::machine) fn apply(&mut self, operation: &Operation) {
        match operation {
            Operation::Create(volume) => self.volumes.push(volume.clone()),
            Operation::Delete(volume) => self.volumes.retain(|other| other.id != volume.id),
        }
    }

    /// What the guest finds in each slot that is not hidden in a volume.
    pub(in crate::machine) fn disks_of_guest<'a>(
        &'a self,
        drives: &'a [DiskInfo],
    ) -> impl Iterator<Item = (usize, &'a DiskInfo)> {
        drives.iter().enumerate().filter_map(|(slot, drive)| match self.volume_of(slot) {
            Some(volume) => (volume.members[0] == slot).then_some((slot, &volume.disk)),
            None => Some((slot, drive)),
        })
    }

    /// Whether all that it has and awaits could have been made of these drives.
    pub(in crate::machine) fn is_sound(&self, drives: &[DiskInfo]) -> bool {
        let made = self.volumes.iter().cloned().map(Operation::Create);
        let mut replayed = Self::default();
        let mut replay = |operation: Operation| {
            let is_possible = match &operation {
                Operation::Delete(volume) => replayed.volumes.contains(volume),
                Operation::Create(volume) => replayed.could_have(volume, drives),
            };
            replayed.apply(&operation);
            is_possible
        };
        u32::try_from(self.last_id).is_ok()
            && self.pending.len() <= Self::MAX_PENDING
            && made.chain(self.pending.iter().map(|(operation, _)| operation.clone())).all(&mut replay)
    }

    fn could_have(&self, Volume { id, level, members, disk, .. }: &Volume, drives: &[DiskInfo]) -> bool {
        let design = Design {
            name: None,
            level: *level,
            members: Some(members.clone()),
            bytes: Some(disk.size_bytes),
        };
        members.iter().all(|member| *member < drives.len())
            && self.volumes.iter().all(|other| other.id != *id)
            && self.clone().plan_creation(design, drives, &vec![false; drives.len()]).is_ok_and(|planned| {
                let shape =
                    |disk: &DiskInfo| (disk.size_bytes, disk.bus, disk.sector_size, disk.serial.len());
                planned.members == *members && shape(&planned.disk) == shape(disk)
            })
    }

    /// As it will be once all that is pending has been done.
    fn projected(&self) -> Self {
        let mut later = self.clone();
        self.pending.iter().for_each(|(operation, _)| later.apply(operation));
        later
    }

    pub(in crate::machine) fn plan_deletion(&self, id: u64) -> Result<Operation, RaidError> {
        let found = self.projected().volumes.into_iter().find(|volume| volume.id == id);
        found.map(Operation::Delete).ok_or(RaidError::Gone)
    }

    /// The members must be among `drives`.
    pub(in crate::machine) fn plan_creation(
        &mut self,
        design: Design,
        drives: &[DiskInfo],
        has_failed: &[bool],
    ) -> Result<Volume, RaidError> {
        let later = self.projected();
        let is_free = |drive: &usize| later.volume_of(*drive).is_none();
        let usable = || (0..drives.len()).filter(|drive| is_free(drive) && !has_failed[*drive]).collect();
        let mut members = design.members.unwrap_or_else(usable);
        members.sort_unstable();
        members.dedup();
        let data_drives = design.level.data_drives(members.len()).map_err(RaidError::Count)?;
        let first = &drives[members[0]];
        for &member in &members {
            match member {
                _ if !is_free(&member) => return Err(RaidError::InUse(member)),
                _ if has_failed[member] => return Err(RaidError::HasFailed(member)),
                _ if drives[member].sector_size != first.sector_size => return Err(RaidError::MixedSectors),
                _ => {}
            }
        }
        let smallest = members.iter().map(|member| drives[*member].size_bytes).min().unwrap_or_default();
        let most = smallest * data_drives as u64;
        let bytes = Some(design.bytes.unwrap_or(most)).filter(|bytes| (SMALLEST.0..=most).contains(bytes));
        let bytes = bytes.ok_or(RaidError::Size { most })?;

        self.last_id += 1;
        let mut disk = first.clone();
        disk.size_bytes = bytes.next_multiple_of(first.sector_size.into());
        let drawn = rand::random::<u64>() >> 28;
        disk.serial = format!("PPV{drawn:09X}");
        // The firmware knows an NVMe disk by its WWN, so that stays.
        if matches!(disk.bus, DiskBus::Scsi | DiskBus::Sata) {
            disk.wwn = Some(Wwn(0x5525_4000_0000_0000 | drawn));
        }
        let name = design.name.unwrap_or_else(|| format!("Volume {}", self.last_id));
        Ok(Volume { id: self.last_id, name, level: design.level, members, disk })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// Of drives of 2, 1, 2, 2, 2 and 2 GiB.
    fn create(
        raid: &mut Raid,
        level: Level,
        members: &[usize],
        bytes: Option<u64>,
    ) -> Result<Volume, RaidError> {
        let drives = [2, 1, 2, 2, 2, 2].map(|gib| DiskInfo::new(gib * GIB, DiskBus::Scsi, "a".into()));
        let design = Design { name: None, level, members: Some(members.into()), bytes };
        raid.plan_creation(design, &drives, &[false; 6])
    }

    #[test]
    fn each_level_has_its_size_and_outlives_its_failures() {
        use Condition::{Degraded, Failed};
        // With drive 0 failed, then 2 as well, then 1 as well.
        for (level, gib, conditions) in [
            (Level::Raid0, 4, [Failed, Failed, Failed]),
            (Level::Raid1, 1, [Degraded, Degraded, Degraded]),
            (Level::Raid5, 3, [Degraded, Failed, Failed]),
            (Level::Raid6, 2, [Degraded, Degraded, Failed]),
            (Level::Raid10, 2, [Degraded, Degraded, Failed]),
        ] {
            let volume = create(&mut Raid::default(), level, &[3, 1, 2, 0], None).unwrap();
            let mut has_failed = [false, false, false, false, true, true];
            assert_eq!(
                (volume.disk.size_bytes, volume.condition(&has_failed)),
                (gib * GIB, Condition::Optimal)
            );
            let fail = |drive: usize| {
                has_failed[drive] = true;
                volume.condition(&has_failed)
            };
            assert_eq!([0, 2, 1].map(fail), conditions, "{level:?}");
        }
    }

    #[test]
    fn a_volume_is_judged_by_what_will_be_there_at_the_reset() {
        let mut raid = Raid::default();
        let first = create(&mut raid, Level::Raid1, &[0, 1], Some(GIB - 1)).unwrap();
        assert_eq!(first.disk.size_bytes, GIB);
        raid.pending.push((Operation::Create(first.clone()), None));
        assert_eq!(create(&mut raid, Level::Raid1, &[1, 2], None), Err(RaidError::InUse(1)));
        assert!(matches!(create(&mut raid, Level::Raid1, &[2, 2], None), Err(RaidError::Count(_))));
        assert_eq!(
            create(&mut raid, Level::Raid0, &[2], Some(3 * GIB)),
            Err(RaidError::Size { most: 2 * GIB })
        );

        raid.pending.push((raid.plan_deletion(first.id).unwrap(), None));
        assert_eq!(raid.plan_deletion(first.id), Err(RaidError::Gone));
        assert_ne!(create(&mut raid, Level::Raid1, &[1, 2], None).unwrap().id, first.id);
    }
}
