//! The disks as the guest finds them.

use playpen_api::lab::DiskInfo;

use crate::store::{SharedDisk, Store};

/// A drive, or a volume in the slot of its first member.
#[derive(Debug, Clone)]
pub(crate) struct Bay {
    pub slot: usize,
    pub info: DiskInfo,
    pub disk: SharedDisk,
}

impl Bay {
    pub fn new(store: &Store, slot: usize, info: &DiskInfo) -> Self {
        Self { slot, info: info.clone(), disk: store.blank_disk(info.size_bytes).share() }
    }

    /// Those of a new machine.
    pub fn blank(store: &Store, drives: &[DiskInfo]) -> Vec<Self> {
        drives.iter().enumerate().map(|(slot, info)| Self::new(store, slot, info)).collect()
    }
}
