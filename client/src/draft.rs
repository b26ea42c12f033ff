//! A file that only its owner can read, and that has its name only once it is whole.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{Error, Result, background::in_background};

/// Dropping it leaves what had that name as it was.
pub(crate) struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> Result<Self> {
        // It would take the place of a link, or of a device.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(Error::file(path))?;
        let folder = path.parent().filter(|_| path.is_file() || !path.exists());
        let folder = folder.ok_or("it is not a plain file").map_err(Error::file(&path))?;
        let file = NamedTempFile::with_prefix_in(".playpen-", folder)
            .map_err(|error| Error::file(&path)(error.kind()))?;
        Ok(Self { file, path })
    }

    /// For a thread to write.
    pub fn file(&self) -> Result<File> {
        self.file.as_file().try_clone().map_err(Error::file(&self.path))
    }

    pub async fn keep(self) -> Result<()> {
        let file = self.file()?;
        let path = self.path.clone();
        in_background(move || file.sync_all().map_err(Error::file(path))).await?;
        self.file.persist(&self.path).map(drop).map_err(|error| Error::file(&self.path)(error.error))
    }
}
