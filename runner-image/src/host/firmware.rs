//! UEFI firmware, and how it is found in a folder that the user names.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use playpen_api::Architecture;
use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Firmware {
    /// What boots while Secure Boot is off. Its variable store is the one that a machine starts with.
    pub plain: Build,
    /// One that can enforce Secure Boot. Its store has the same size, and holds the default keys.
    pub secure: Option<Build>,
}

/// The two flash chips of a UEFI build.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Build {
    pub code: Image,
    pub variables: Image,
    /// Whether it guards its variables in x86's System Management Mode, and so cannot run without that.
    pub needs_smm: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Image {
    #[serde(rename = "filename")]
    pub path: PathBuf,
    pub format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Raw,
    Qcow2,
}

impl Format {
    /// As QEMU knows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
        }
    }
}

impl Image {
    pub fn raw(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), format: Format::Raw }
    }

    /// The size of the chip, if the file can be read.
    pub(super) fn chip_bytes(&self) -> Option<u64> {
        const QCOW2_SIZE_AT: u64 = 24;
        let file = File::open(&self.path).ok()?;
        let mut size = [0; 8];
        match self.format {
            Format::Raw => Some(file.metadata().ok()?.len()),
            Format::Qcow2 => {
                file.read_exact_at(&mut size, QCOW2_SIZE_AT).ok().map(|()| u64::from_be_bytes(size))
            }
        }
    }
}

/// The names of a build's code and variable store.
type Names = (&'static str, &'static str);

/// The plain build and the secure one, as Debian and Ubuntu, Fedora, Arch and openSUSE name them.
fn known_names(architecture: Architecture) -> &'static [(Names, Option<Names>)] {
    match architecture {
        Architecture::Amd64 => &[
            (("OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd"), Some(("OVMF_CODE_4M.ms.fd", "OVMF_VARS_4M.ms.fd"))),
            (("OVMF_CODE.fd", "OVMF_VARS.fd"), Some(("OVMF_CODE.secboot.fd", "OVMF_VARS.secboot.fd"))),
            (("OVMF_CODE.4m.fd", "OVMF_VARS.4m.fd"), None),
            (("ovmf-x86_64-4m-code.bin", "ovmf-x86_64-4m-vars.bin"), None),
        ],
        Architecture::Arm64 => &[
            (("AAVMF_CODE.fd", "AAVMF_VARS.fd"), Some(("AAVMF_CODE.ms.fd", "AAVMF_VARS.ms.fd"))),
            (("QEMU_EFI-pflash.raw", "vars-template-pflash.raw"), None),
            (("QEMU_CODE.fd", "QEMU_VARS.fd"), None),
            (("aavmf-aarch64-code.bin", "aavmf-aarch64-vars.bin"), None),
        ],
    }
}

/// The two files that a folder should hold, for a message.
pub(super) fn usual_names(architecture: Architecture) -> String {
    let ((code, variables), _) = known_names(architecture)[0];
    format!("{code} and {variables}")
}

pub(super) fn in_folder(architecture: Architecture, folder: &Path) -> Option<Firmware> {
    let folder = path::absolute(folder).ok()?;
    let find = |(code, variables): Names, needs_smm| {
        let build = Build {
            code: Image::raw(folder.join(code)),
            variables: Image::raw(folder.join(variables)),
            needs_smm,
        };
        (build.code.path.is_file() && build.variables.path.is_file()).then_some(build)
    };
    known_names(architecture).iter().find_map(|(plain, secure)| {
        let secure = secure.and_then(|names| find(names, architecture == Architecture::Amd64));
        Some(Firmware { plain: find(*plain, false)?, secure })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_folder_must_hold_a_matching_pair() {
        let folder = tempfile::tempdir().unwrap();
        let put = |name: &str| {
            std::fs::write(folder.path().join(name), "").unwrap();
            Image::raw(folder.path().join(name))
        };
        put("OVMF_VARS_4M.fd");
        let code = put("OVMF_CODE.4m.fd");
        assert_eq!(in_folder(Architecture::Amd64, folder.path()), None);

        let plain = Build { code, variables: put("OVMF_VARS.4m.fd"), needs_smm: false };
        assert_eq!(in_folder(Architecture::Amd64, folder.path()), Some(Firmware { plain, secure: None }));
    }
}
