//! One sparse file of equal blocks, each of which is given back when its last user drops it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

use super::room::check_free_space;

/// What a disk copies when it first writes to a block that a snapshot shares.
pub(super) const BLOCK_BYTES: u64 = 64 << 10;

/// The file grows by this many at a time.
const GROWTH: u64 = 1024;

#[derive(Debug)]
pub(super) struct BlockFile {
    file: File,
    spare: Mutex<Spare>,
    /// To the thread that makes holes of them, which takes seconds for a large disk.
    dropped: mpsc::Sender<u64>,
}

/// The blocks that are holes, and nobody's.
#[derive(Debug, Default)]
struct Spare {
    numbers: BTreeSet<u64>,
    end: u64,
}

/// It is all zero at first.
#[derive(Debug)]
pub(super) struct Block {
    pub number: u64,
    home: Arc<BlockFile>,
}

impl BlockFile {
    pub fn create(path: &Path) -> io::Result<Arc<Self>> {
        let file =
            File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)?;
        let (dropped, queue) = mpsc::channel();
        let blocks = Arc::new(Self { file, spare: Mutex::default(), dropped });
        let weak = Arc::downgrade(&blocks);
        std::thread::Builder::new().name("blocks".into()).spawn(move || reclaim(&weak, &queue))?;
        Ok(blocks)
    }

    /// It leaves the last of the host's disk, so that a guest which has filled that can still be rewound.
    pub fn take(self: &Arc<Self>) -> io::Result<Block> {
        check_free_space(&self.file, BLOCK_BYTES)?;
        let mut spare = self.spare.lock();
        let number = match spare.numbers.pop_first() {
            Some(number) => number,
            None => {
                let first = spare.end;
                self.file.set_len((first + GROWTH) * BLOCK_BYTES)?;
                spare.numbers.extend(first + 1..first + GROWTH);
                spare.end += GROWTH;
                first
            }
        };
        Ok(Block { number, home: Arc::clone(self) })
    }

    fn clear(&self, run: &[u64]) -> io::Result<()> {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Not every file system can make a hole.
        fallocate(&self.file, hole, run[0] * BLOCK_BYTES, run.len() as u64 * BLOCK_BYTES).or_else(|_| {
            let zeros = vec![0; BLOCK_BYTES as usize];
            run.iter().try_for_each(|number| self.file.write_all_at(&zeros, number * BLOCK_BYTES))
        })
    }
}

/// Ends with the file.
fn reclaim(blocks: &Weak<BlockFile>, queue: &mpsc::Receiver<u64>) {
    while let Ok(first) = queue.recv()
        && let Some(blocks) = blocks.upgrade()
    {
        let mut numbers = Vec::from_iter(queue.try_iter().chain([first]));
        numbers.sort_unstable();
        for run in numbers.chunk_by(|a, b| a + 1 == *b).filter(|run| blocks.clear(run).is_ok()) {
            blocks.spare.lock().numbers.extend(run);
        }
    }
}

impl Block {
    pub fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.home.file.read_exact_at(bytes, self.number * BLOCK_BYTES + offset)
    }

    pub fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.home.file.write_all_at(bytes, self.number * BLOCK_BYTES + offset)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // That thread lasts as long as any block.
        let _ = self.home.dropped.send(self.number);
    }
}
