//! Makes the machine's files, which [`files`] names.

use std::io;
use std::path::Path;

use tokio::fs;

use super::error::QemuError;
use crate::store::files;

/// Makes an unused TPM and an empty list of authorities, replacing any others.
pub(super) async fn reset_to_factory(folder: &Path) -> Result<(), QemuError> {
    let path = folder.join(files::BOOT_AUTHORITIES);
    make_sparse(&path, 0).await.map_err(failed(&path))?;
    let path = folder.join(files::TPM_FOLDER);
    make_empty_folder(&path).await.map_err(failed(&path))
}

pub(super) fn failed(path: &Path) -> impl FnOnce(io::Error) -> QemuError {
    move |cause| QemuError::Storage { path: path.into(), cause }
}

pub(super) async fn make_sparse(path: &Path, bytes: u64) -> io::Result<fs::File> {
    let file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path).await?;
    file.set_len(bytes).await.map(|()| file)
}

async fn make_empty_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::DirBuilder::new().mode(0o700).create(path).await,
    }
}
