//! The files that cables are recorded in.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use playpen_tunnel::{Cable, Capture};
use tokio::{fs::File, task::spawn_blocking};

use crate::{Error, Result};

/// A file that is open for a recording.
pub(super) struct RecordingFile(PathBuf, fs::File);

impl RecordingFile {
    /// Only its owner may read it, as a provisioner sends secrets. A named pipe waits here for its reader.
    pub async fn open(first: &Path, machine: usize, nic: usize) -> Result<Self> {
        let mark = if nic == 0 { machine.to_string() } else { format!("{machine}-{nic}") };
        let path = match first.extension() {
            _ if (machine, nic) == (0, 0) => first.to_owned(),
            Some(extension) => first.with_extension(mark).with_added_extension(extension),
            None => first.with_added_extension(mark),
        };
        let open = async {
            let file =
                File::options().write(true).create(true).truncate(false).mode(0o600).open(&path).await?;
            let found = file.metadata().await?;
            // A pipe or a device is not ours to change. A file that cannot be made private keeps what it has.
            if found.is_file() {
                if found.mode() & 0o077 != 0 {
                    file.set_permissions(fs::Permissions::from_mode(0o600)).await.map_err(|error| {
                        io::Error::other(format!(
                            "others may read it, and its mode cannot be changed: {error}"
                        ))
                    })?;
                }
                file.set_len(0).await?;
            }
            io::Result::Ok(file.into_std().await)
        };
        let file = open.await.map_err(Error::file(&path))?;
        Ok(Self(path, file))
    }

    /// Whether it has no folder in which others could go beside it.
    pub fn is_a_pipe(&self) -> bool {
        self.1.metadata().is_ok_and(|found| !found.is_file())
    }

    pub fn record(self, cable: &Cable) -> Result<Recording> {
        Ok(Recording(self.0, cable.capture(self.1)?))
    }
}

/// A cable that is being recorded.
#[derive(Debug)]
pub(super) struct Recording(PathBuf, Capture);

impl Recording {
    /// It warns if frames are missing.
    pub async fn finish(self) {
        let Self(path, capture) = self;
        let flaw = match spawn_blocking(|| capture.finish()).await.unwrap_or_else(|lost| Err(lost.into())) {
            Ok(counts) if counts.dropped == 0 => return,
            Ok(counts) => format!("{} frames came faster than it took them", counts.dropped),
            Err(error) => error.to_string(),
        };
        tracing::warn!("the recording {path:?} is not whole: {flaw}");
    }
}
