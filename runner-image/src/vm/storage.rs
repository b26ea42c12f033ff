//! The files that last through power cycles. Their names are relative to the work folder.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tokio::fs;

use super::Error;

pub(super) const DISK: &str = "disk.raw";
pub(super) const VARIABLES: &str = "uefi-variables.fd";
pub(super) const TPM: &str = "tpm";

/// Makes a blank sparse disk, a factory-fresh variable store and an unused TPM, replacing any others.
pub(super) async fn make_pristine(folder: &Path, disk_bytes: u64, variables: &Path) -> Result<(), Error> {
    let failed = |name: &str| {
        let path = folder.join(name);
        move |cause| Error::Storage { path, cause }
    };
    make_disk(&folder.join(DISK), disk_bytes).await.map_err(failed(DISK))?;
    copy_writable(variables, &folder.join(VARIABLES)).await.map_err(failed(VARIABLES))?;
    make_empty_folder(&folder.join(TPM)).await.map_err(failed(TPM))
}

async fn make_disk(path: &Path, bytes: u64) -> io::Result<()> {
    let disk = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path).await?;
    disk.set_len(bytes).await
}

async fn copy_writable(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to).await?;
    fs::set_permissions(to, Permissions::from_mode(0o600)).await
}

async fn make_empty_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::DirBuilder::new().mode(0o700).create(path).await,
    }
}
