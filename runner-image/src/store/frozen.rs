//! The stored half of a snapshot, which never changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::blocks::BLOCK_BYTES;
use super::disk::Disk;
use super::files;

#[derive(Debug)]
pub(crate) struct Frozen {
    pub folder: TempDir,
    /// By their slots.
    pub disks: BTreeMap<usize, Disk>,
}

/// Where one takes room, for another thread to measure.
pub(crate) struct Usage {
    folder: PathBuf,
    disks: Vec<Disk>,
}

impl Frozen {
    pub fn usage(&self) -> Usage {
        Usage { folder: self.folder.path().into(), disks: self.disks.values().cloned().collect() }
    }
}

/// The bytes that they take together. What they share counts once. It blocks.
pub(crate) fn footprint(all: &[Usage]) -> u64 {
    let mut blocks = HashSet::new();
    let mut sizes = HashMap::new();
    for Usage { folder, disks } in all {
        blocks.extend(disks.iter().flat_map(Disk::blocks).map(|(_, block)| block.number));
        let present = files::ALL.iter().filter_map(|(_, name, _)| folder.join(name).metadata().ok());
        sizes.extend(present.map(|file| (file.ino(), file.blocks() * 512)));
    }
    blocks.len() as u64 * BLOCK_BYTES + sizes.values().sum::<u64>()
}
