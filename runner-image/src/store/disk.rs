//! A disk as a map of blocks. A clone shares them all, and whichever writes to one gets a copy of it first.
//!
//! So a snapshot, a restore and an erasure each only copy or drop a small map, no snapshot depends on another, and
//! reads do not get slower with their number.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use playpen_sparse::without_zeros;

use super::blocks::{BLOCK_BYTES, Block, BlockFile};

/// How many blocks a table maps. Clones share tables too.
const TABLE_BLOCKS: u64 = 512;
const TABLE_BYTES: u64 = TABLE_BLOCKS * BLOCK_BYTES;

/// By the offset of each on the disk. One that is missing is a hole.
type Table = BTreeMap<u64, Arc<Block>>;

/// One that a guest may be using.
pub(crate) type SharedDisk = Arc<Mutex<Disk>>;

#[derive(Debug, Clone)]
pub(crate) struct Disk {
    file: Arc<BlockFile>,
    size: u64,
    tables: BTreeMap<u64, Arc<Table>>,
}

/// Cuts a range at each multiple of `unit`.
fn pieces(range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    let piece = move |index: u64| range.start.max(index * unit)..range.end.min((index + 1) * unit);
    (range.start / unit..range.end.div_ceil(unit)).map(piece).filter(|piece| !piece.is_empty())
}

impl Disk {
    pub(super) fn blank(file: Arc<BlockFile>, size: u64) -> Self {
        Self { file, size, tables: BTreeMap::new() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn share(self) -> SharedDisk {
        Arc::new(Mutex::new(self))
    }

    pub fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        for piece in pieces(self.inside(offset, bytes.len() as u64)?, BLOCK_BYTES) {
            let part = &mut bytes[(piece.start - offset) as usize..(piece.end - offset) as usize];
            match self.block(piece.start) {
                Some(block) => block.read(part, piece.start % BLOCK_BYTES)?,
                None => part.fill(0),
            }
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        pieces(self.inside(offset, bytes.len() as u64)?, BLOCK_BYTES).try_for_each(|piece| {
            self.write_in_block(
                &bytes[(piece.start - offset) as usize..(piece.end - offset) as usize],
                piece.start,
            )
        })
    }

    /// Whole blocks become holes.
    pub fn zero(&mut self, offset: u64, length: u64) -> io::Result<()> {
        for span in pieces(self.inside(offset, length)?, TABLE_BYTES) {
            if span.end - span.start == TABLE_BYTES || !self.tables.contains_key(&(span.start / TABLE_BYTES))
            {
                self.tables.remove(&(span.start / TABLE_BYTES));
                continue;
            }
            for piece in pieces(span, BLOCK_BYTES) {
                self.write_in_block(&vec![0; (piece.end - piece.start) as usize], piece.start)?;
            }
        }
        Ok(())
    }

    /// Calls `visit` with each run that is not all zero, in order.
    pub fn for_each_extent(&self, mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; BLOCK_BYTES as usize];
        for (offset, block) in self.blocks() {
            let bytes = &mut buffer[..BLOCK_BYTES.min(self.size - offset) as usize];
            block.read(bytes, 0)?;
            without_zeros(offset, bytes).try_for_each(|(offset, run)| visit(offset, run))?;
        }
        Ok(())
    }

    /// Each with its offset.
    pub(super) fn blocks(&self) -> impl Iterator<Item = (u64, &Block)> {
        self.tables.values().flat_map(|table| table.iter()).map(|(offset, block)| (*offset, &**block))
    }

    fn inside(&self, offset: u64, length: u64) -> io::Result<Range<u64>> {
        let end = offset.checked_add(length).filter(|end| *end <= self.size);
        end.map(|end| offset..end).ok_or(io::ErrorKind::InvalidInput.into())
    }

    fn block(&self, offset: u64) -> Option<&Block> {
        Some(self.tables.get(&(offset / TABLE_BYTES))?.get(&(offset - offset % BLOCK_BYTES))?)
    }

    /// If it fails, no other disk has changed.
    fn write_in_block(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let is_zero = without_zeros(0, bytes).next().is_none();
        if is_zero && self.block(offset).is_none() {
            return Ok(());
        }
        let table = Arc::make_mut(self.tables.entry(offset / TABLE_BYTES).or_default());
        let inside = offset % BLOCK_BYTES;
        let start = offset - inside;
        let is_whole = bytes.len() as u64 == BLOCK_BYTES;
        match table.get(&start) {
            _ if is_zero && is_whole => drop(table.remove(&start)),
            Some(own) if Arc::strong_count(own) == 1 => own.write(bytes, inside)?,
            shared => {
                let block = self.file.take()?;
                if let Some(shared) = shared.filter(|_| !is_whole) {
                    let mut earlier = vec![0; BLOCK_BYTES as usize];
                    shared.read(&mut earlier, 0)?;
                    without_zeros(0, &earlier).try_for_each(|(offset, run)| block.write(run, offset))?;
                }
                block.write(bytes, inside)?;
                table.insert(start, block.into());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// The tests work on a stretch that crosses from one table to the next, and ends inside a block.
    const START: u64 = TABLE_BYTES - 2 * BLOCK_BYTES;
    const LENGTH: usize = 4 * BLOCK_BYTES as usize + 512;

    fn blank(size: u64) -> (Disk, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        (Disk::blank(BlockFile::create(&folder.path().join("blocks")).unwrap(), size), folder)
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn clones_behave_as_copies_whatever_is_written_zeroed_or_dropped(
            steps in proptest::collection::vec((0..5, 0..4_usize, 0..4_usize, 0..LENGTH, 0..LENGTH, 0..4_u8), 0..40)
        ) {
            let (disk, _folder) = blank(START + LENGTH as u64);
            let mut disks = vec![(disk, vec![0; LENGTH]); 4];
            for (kind, one, other, start, length, byte) in steps {
                let range = start..LENGTH.min(start + length);
                let (disk, model) = &mut disks[one];
                match kind {
                    0 => disks[one] = disks[other].clone(),
                    1 => {
                        disk.zero(START + start as u64, range.len() as u64).unwrap();
                        model[range].fill(0);
                    }
                    _ => {
                        model[range.clone()].fill(byte);
                        disk.write(&model[range], START + start as u64).unwrap();
                    }
                }
            }
            for (disk, model) in disks {
                let mut read = vec![9; LENGTH];
                disk.read(&mut read, START).unwrap();
                let mut sent = vec![0; LENGTH];
                disk.for_each_extent(|offset, run| {
                    sent[(offset - START) as usize..][..run.len()].copy_from_slice(run);
                    Ok(())
                })
                .unwrap();
                prop_assert!(read == model && sent == model);
            }
        }
    }

    #[test]
    fn the_largest_disk_takes_room_only_for_its_data_and_gives_that_back() {
        let size = 8 << 40;
        let (mut disk, folder) = blank(size);
        let taken = || folder.path().join("blocks").metadata().unwrap().blocks() * 512;
        disk.write(&[1; 1 << 20], size - (1 << 20)).unwrap();
        disk.write(&[0; 1 << 20], 0).unwrap();
        let copy = disk.clone();
        disk.write(&[2], size - 1).unwrap();
        assert!((1 << 20..5 << 18).contains(&taken()), "{}", taken());
        assert!(disk.write(&[1], size).is_err() && disk.zero(1, u64::MAX).is_err());

        drop(copy);
        disk.zero(0, size).unwrap();
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        while taken() >= BLOCK_BYTES {
            assert!(std::time::Instant::now() < deadline, "{} bytes are left", taken());
            std::thread::yield_now();
        }
    }
}
