//! Temporary folders that hold secrets, and so must not outlast their process however that ends.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use playpen_netlink::Sweeper;
use tempfile::{NamedTempFile, TempDir};

const PREFIX: &str = "playpen-";

/// Marks a folder as one of these. It is locked for as long as the folder is in use.
const MARK: &str = ".scratch";

/// A private folder that is removed when this is dropped, or a moment after this process is killed.
///
/// One that is left all the same, by a power cut or a kill of every process, goes when the next is made beside it.
#[derive(Debug)]
pub struct ScratchFolder {
    // The folder goes first, so that it is never unguarded.
    folder: TempDir,
    _sweeper: Sweeper,
    _mark: File,
}

impl ScratchFolder {
    /// Makes one in `parent`.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let sweeper = Sweeper::of_folder(folder.path())?;
        // It is locked before it has its name, so that nobody takes the folder for a deserted one.
        let mark = NamedTempFile::new_in(&folder)?;
        mark.as_file().lock()?;
        let mark = mark.persist(folder.path().join(MARK))?;
        remove_deserted(parent, mark.metadata()?.uid());
        Ok(Self { folder, _sweeper: sweeper, _mark: mark })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_deserted(parent: &Path, user: u32) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|folder| folder.is_dir() && folder.uid() == user);
        // Open for writing, which a lock on NFS needs.
        if is_ours
            && let Ok(mark) = File::options().write(true).open(entry.path().join(MARK))
            && mark.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deserted_folder_of_this_kind_is_removed_by_the_next() {
        let parent = tempfile::tempdir().unwrap();
        let path = |name: &str| parent.path().join(name);
        for file in ["playpen-deserted/.scratch", "playpen-notes/a.txt", "other/.scratch"] {
            fs::create_dir(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "").unwrap();
        }
        std::os::unix::fs::symlink(path("other"), path("playpen-link")).unwrap();

        let in_use = ScratchFolder::new_in(parent.path()).unwrap();
        drop(ScratchFolder::new_in(parent.path()).unwrap());

        assert!(in_use.path().exists());
        drop(in_use);
        let mut left: Vec<_> =
            fs::read_dir(&parent).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(left, ["other", "playpen-link", "playpen-notes"]);
    }
}
