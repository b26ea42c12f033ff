//! The files of a machine, and of each snapshot, by their names in its folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub(crate) const VARIABLES: &str = "uefi-variables.fd";
pub(crate) const TPM_FOLDER: &str = "tpm";
/// What the firmware trusts for HTTPS, in the boot that is under way.
pub(crate) const BOOT_AUTHORITIES: &str = "boot-authorities.esl";
pub(crate) const CD: &str = "disc.iso";
pub(crate) const STICK: &str = "stick.img";
/// Only a snapshot of a running machine has these: the state of its devices, and an image of its memory.
pub(crate) const DEVICES: &str = "devices";
pub(crate) const MEMORY: &str = "memory";
pub(crate) const LIVE: [&str; 2] = [DEVICES, MEMORY];

/// Each file's part in an exported stream, its name, and whether it is ever written to. Any may be missing.
pub(crate) const ALL: [(&str, &str, bool); 7] = [
    ("variables", VARIABLES, true),
    ("tpm", "tpm/tpm2-00.permall", true),
    ("authorities", BOOT_AUTHORITIES, true),
    ("cd", CD, false),
    ("usb", STICK, false),
    (DEVICES, DEVICES, false),
    (MEMORY, MEMORY, false),
];

pub(crate) fn live_folder(work_dir: &Path) -> PathBuf {
    work_dir.join("machine")
}

/// Those that are never written to are shared.
pub(super) fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    for (_, name, is_written) in ALL {
        let (from, to) = (from.join(name), to.join(name));
        match is_written {
            _ if !from.try_exists()? => {}
            true => copy(&from, &to)?,
            false => fs::hard_link(from, to)?,
        }
    }
    Ok(())
}

/// With its holes. arm64's variables are mostly one.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let original = File::open(from)?;
    let copy = File::create(to)?;
    copy.set_len(original.metadata()?.len())?;
    playpen_sparse::for_each_extent(&original, |offset, bytes| copy.write_all_at(bytes, offset))
}
