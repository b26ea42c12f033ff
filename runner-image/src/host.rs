//! Finds the programs and the firmware that a machine is made of.

use std::path::{self, Path, PathBuf};

use playpen_api::Architecture;

/// Names a folder to take UEFI firmware from, in place of the distribution's.
const FIRMWARE_VARIABLE: &str = "PLAYPEN_FIRMWARE_DIR";

/// Everything that the host lacks, so that one round of installing is enough.
#[derive(Debug, thiserror::Error)]
#[error("this host cannot run an {architecture} machine: {}", problems.join("; "))]
pub(crate) struct Unfit {
    architecture: Architecture,
    problems: Vec<String>,
}

/// Absolute paths, since children start in the work folder.
#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub qemu: PathBuf,
    pub swtpm: PathBuf,
    pub firmware: Firmware,
}

/// The two flash chips of a UEFI build.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Firmware {
    pub code: PathBuf,
    /// The variable store as it leaves the factory.
    pub variables: PathBuf,
    pub secure: Option<SecureFirmware>,
}

/// A build that can enforce Secure Boot, and takes the same variable store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SecureFirmware {
    pub code: PathBuf,
    /// A store that holds the default keys.
    pub variables: PathBuf,
}

/// The names of a build's code and variable store.
type Chips = (&'static str, &'static str);

/// What an architecture needs, and the Debian packages that have it.
struct Needs {
    qemu: &'static str,
    qemu_package: &'static str,
    firmware_package: &'static str,
    /// The folder, the plain build and the secure one, as Debian and Ubuntu, Fedora, and Arch install them.
    firmware: &'static [(&'static str, Chips, Option<Chips>)],
}

const OVMF: Chips = ("OVMF_CODE.fd", "OVMF_VARS.fd");

const AMD64: Needs = Needs {
    qemu: "qemu-system-x86_64",
    qemu_package: "qemu-system-x86",
    firmware_package: "ovmf",
    firmware: &[
        (
            "/usr/share/OVMF",
            ("OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd"),
            Some(("OVMF_CODE_4M.ms.fd", "OVMF_VARS_4M.ms.fd")),
        ),
        ("/usr/share/OVMF", OVMF, Some(("OVMF_CODE.secboot.fd", "OVMF_VARS.secboot.fd"))),
        ("/usr/share/edk2/ovmf", OVMF, Some(("OVMF_CODE.secboot.fd", "OVMF_VARS.secboot.fd"))),
        ("/usr/share/edk2/x64", ("OVMF_CODE.4m.fd", "OVMF_VARS.4m.fd"), None),
    ],
};

const ARM64: Needs = Needs {
    qemu: "qemu-system-aarch64",
    qemu_package: "qemu-system-arm",
    firmware_package: "qemu-efi-aarch64",
    firmware: &[
        (
            "/usr/share/AAVMF",
            ("AAVMF_CODE.fd", "AAVMF_VARS.fd"),
            Some(("AAVMF_CODE.ms.fd", "AAVMF_VARS.ms.fd")),
        ),
        ("/usr/share/edk2/aarch64", ("QEMU_EFI-pflash.raw", "vars-template-pflash.raw"), None),
        ("/usr/share/edk2/aarch64", ("QEMU_CODE.fd", "QEMU_VARS.fd"), None),
    ],
};

/// Where this host has each thing that a machine is made of, or else what is missing and how to get it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Survey {
    /// The emulator for the machine's architecture.
    pub qemu: Result<PathBuf, String>,
    /// Its TPM.
    pub swtpm: Result<PathBuf, String>,
    /// The code of its UEFI firmware.
    pub firmware: Result<PathBuf, String>,
}

type Found<T> = Result<T, String>;

fn find_parts(architecture: Architecture) -> (Found<PathBuf>, Found<PathBuf>, Found<Firmware>) {
    let needs = match architecture {
        Architecture::Amd64 => &AMD64,
        Architecture::Arm64 => &ARM64,
    };
    let folder = std::env::var_os(FIRMWARE_VARIABLE).filter(|folder| !folder.is_empty());
    let firmware = find_firmware(needs, folder.as_deref().map(Path::new));
    (find_program(needs.qemu, needs.qemu_package), find_program("swtpm", "swtpm"), firmware)
}

impl Survey {
    /// Looks for each, and starts nothing.
    pub fn of(architecture: Architecture) -> Self {
        let (qemu, swtpm, firmware) = find_parts(architecture);
        Self { qemu, swtpm, firmware: firmware.map(|firmware| firmware.code) }
    }
}

impl Host {
    pub fn find(architecture: Architecture) -> Result<Self, Unfit> {
        match (find_parts(architecture), playpen_netlink::check_tun().map_err(|error| error.to_string())) {
            ((Ok(qemu), Ok(swtpm), Ok(firmware)), Ok(())) => Ok(Self { qemu, swtpm, firmware }),
            ((qemu, swtpm, firmware), tun) => {
                let problems = [qemu.err(), swtpm.err(), firmware.err(), tun.err()];
                Err(Unfit { architecture, problems: problems.into_iter().flatten().collect() })
            }
        }
    }
}

pub(crate) fn find_program(name: &str, package: &str) -> Result<PathBuf, String> {
    let found = which::which(name).ok().and_then(|path| path::absolute(path).ok());
    found.ok_or_else(|| format!("{name} is not on PATH (on Debian, `apt install {package}`)"))
}

fn find_firmware(needs: &Needs, chosen_folder: Option<&Path>) -> Result<Firmware, String> {
    let found = needs.firmware.iter().find_map(|(usual_folder, plain, secure)| {
        let folder = path::absolute(chosen_folder.unwrap_or(Path::new(usual_folder))).ok()?;
        let find = |(code, variables): Chips| {
            Some((folder.join(code), folder.join(variables)))
                .filter(|(code, variables)| code.is_file() && variables.is_file())
        };
        let secure = secure.and_then(find).map(|(code, variables)| SecureFirmware { code, variables });
        find(*plain).map(|(code, variables)| Firmware { code, variables, secure })
    });
    found.ok_or_else(|| {
        let ((_, (code, variables), _), package) = (needs.firmware[0], needs.firmware_package);
        match chosen_folder {
            Some(folder) => format!(
                "{FIRMWARE_VARIABLE} is {}, which has no UEFI firmware (put {code} and {variables} there, or \
                 unset it and `apt install {package}`)",
                folder.display()
            ),
            None => format!(
                "no UEFI firmware is installed (on Debian, `apt install {package}`; or set \
                 {FIRMWARE_VARIABLE} to a folder with {code} and {variables})"
            ),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_names_its_package() {
        let problem = find_program("playpen-has-no-such-program", "its-package").unwrap_err();
        assert!(problem.contains("apt install its-package"), "{problem}");
    }

    #[test]
    fn a_chosen_folder_must_hold_a_matching_pair_and_nothing_stands_in_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let put = |name: &str| {
            std::fs::write(folder.path().join(name), "").unwrap();
            folder.path().join(name)
        };
        put("OVMF_VARS_4M.fd");
        let code = put("OVMF_CODE.4m.fd");
        let problem = find_firmware(&AMD64, Some(folder.path())).unwrap_err();
        assert!(problem.contains(FIRMWARE_VARIABLE) && problem.contains("apt install ovmf"), "{problem}");

        let variables = put("OVMF_VARS.4m.fd");
        assert_eq!(
            find_firmware(&AMD64, Some(folder.path())),
            Ok(Firmware { code, variables, secure: None })
        );
    }
}
