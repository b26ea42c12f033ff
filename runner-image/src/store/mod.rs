//! What a machine keeps on its host, and the copies of that which are its snapshots. Start at [`Store`].
//!
//! ```text
//!  work folder/
//!    blocks         every disk's data, shared with the snapshots: see `disk`
//!    machine/       the rest, and QEMU's working folder: see `files`
//!    copy-XXXXXX/   the same for a snapshot, with its memory
//! ```

mod blocks;
mod disk;
pub(crate) mod files;
mod frozen;
mod room;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use tempfile::TempDir;

use self::blocks::BlockFile;
pub(crate) use self::disk::{Disk, SharedDisk};
pub(crate) use self::frozen::{Frozen, Usage, footprint};
pub(crate) use self::room::{NewFile, Room, check_free_space};

#[derive(Debug, Clone)]
pub(crate) struct Store {
    root: PathBuf,
    blocks: Arc<BlockFile>,
}

impl Store {
    pub fn create(root: &Path) -> io::Result<Self> {
        fs::create_dir_all(files::live_folder(root))?;
        Ok(Self { root: root.into(), blocks: BlockFile::create(&root.join("blocks"))? })
    }

    pub fn live_folder(&self) -> PathBuf {
        files::live_folder(&self.root)
    }

    pub fn blank_disk(&self, size: u64) -> Disk {
        Disk::blank(Arc::clone(&self.blocks), size)
    }

    /// One that is removed when it is dropped.
    pub fn new_folder(&self) -> io::Result<TempDir> {
        let folder = TempDir::with_prefix_in("copy-", &self.root)?;
        fs::create_dir(folder.path().join(files::TPM_FOLDER)).map(|()| folder)
    }

    /// A new folder with the files of the machine or of a snapshot. It blocks.
    pub fn copy_folder(&self, original: &Path) -> io::Result<TempDir> {
        let copy = self.new_folder()?;
        files::copy_all(original, copy.path()).map(|()| copy)
    }

    /// Makes `folder` the machine's, and returns the one that was. A process that works in either stays in it.
    pub fn swap_in(&self, folder: TempDir) -> io::Result<TempDir> {
        let live = self.live_folder();
        let earlier = folder.path().with_extension("earlier");
        fs::rename(&live, &earlier)?;
        fs::rename(folder.path(), &live).inspect_err(|_| drop(fs::rename(&earlier, &live)))?;
        // If this fails, it goes with the work folder.
        let _ = fs::rename(&earlier, folder.path());
        Ok(folder)
    }
}

/// Does work that blocks, on another thread.
pub(crate) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
