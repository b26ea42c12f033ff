//! The machine's files. Their names are relative to the work folder.

use std::io;
use std::path::Path;

use tokio::fs;

use super::Error;

// These last through power cycles.
pub(super) const VARIABLES: &str = "uefi-variables.fd";
pub(super) const TPM: &str = "tpm";
pub(super) const DISC: &str = "disc.iso";

// These only pass between us and QEMU.
pub(super) const BOOT_AUTHORITIES: &str = "boot-authorities.esl";
pub(super) const SCREEN: &str = "screen.ppm";

pub(super) fn disk(index: usize) -> String {
    if index == 0 { "disk.raw".into() } else { format!("disk-{}.raw", index + 1) }
}

/// Makes blank sparse disks and an unused TPM, replacing any others.
pub(super) async fn make_pristine(folder: &Path, disk_bytes: &[u64]) -> Result<(), Error> {
    let disks = (0..).map(disk).zip(disk_bytes.iter().copied());
    for (name, bytes) in disks.chain([(BOOT_AUTHORITIES.into(), 0)]).collect::<Vec<_>>() {
        let path = folder.join(name);
        make_sparse(&path, bytes).await.map_err(failed(&path))?;
    }
    let path = folder.join(TPM);
    make_empty_folder(&path).await.map_err(failed(&path))
}

pub(super) fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Storage { path: path.into(), cause }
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
