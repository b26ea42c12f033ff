//! The machine's files. Their names are relative to the work folder.

use std::io;
use std::path::Path;

use playpen_api::lab::DiskInfo;
use tokio::fs;

use super::error::QemuError;
use crate::machine::Slot;

// These last through power cycles.
pub(super) const VARIABLES: &str = "uefi-variables.fd";
pub(super) const TPM: &str = "tpm";

// These only pass between us and QEMU.
pub(super) const BOOT_AUTHORITIES: &str = "boot-authorities.esl";
pub(super) const SCREEN: &str = "screen.ppm";

pub(super) fn image(slot: Slot) -> &'static str {
    match slot {
        Slot::Cd => "disc.iso",
        Slot::Usb => "stick.img",
    }
}

pub(super) fn disk(index: usize) -> String {
    if index == 0 { "disk.raw".into() } else { format!("disk-{}.raw", index + 1) }
}

/// Makes blank sparse disks, replacing any others.
pub(super) async fn create_disks(folder: &Path, disks: &[DiskInfo]) -> Result<(), QemuError> {
    for (index, DiskInfo { size_bytes, .. }) in disks.iter().enumerate() {
        let path = folder.join(disk(index));
        make_sparse(&path, *size_bytes).await.map_err(failed(&path))?;
    }
    Ok(())
}

pub(super) async fn remove_disks(folder: &Path, disks: &[DiskInfo]) -> Result<(), QemuError> {
    for index in 0..disks.len() {
        let path = folder.join(disk(index));
        fs::remove_file(&path).await.map_err(failed(&path))?;
    }
    Ok(())
}

/// Makes an unused TPM and an empty list of authorities, replacing any others.
pub(super) async fn reset_to_factory(folder: &Path) -> Result<(), QemuError> {
    let path = folder.join(BOOT_AUTHORITIES);
    make_sparse(&path, 0).await.map_err(failed(&path))?;
    let path = folder.join(TPM);
    make_empty_folder(&path).await.map_err(failed(&path))
}

pub(super) fn failed(path: &Path) -> impl FnOnce(io::Error) -> QemuError {
    move |cause| QemuError::Storage { path: path.into(), cause }
}

pub(super) async fn make_sparse(path: &Path, bytes: u64) -> io::Result<fs::File> {
    let file = fs::OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path).await?;
    // A size that the file system refuses must not cost what the file holds.
    for size in [bytes, 0, bytes] {
        file.set_len(size).await?;
    }
    Ok(file)
}

async fn make_empty_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::DirBuilder::new().mode(0o700).create(path).await,
    }
}
