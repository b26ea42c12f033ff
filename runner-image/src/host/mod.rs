//! Finds the programs and the firmware that a machine is made of.

pub(crate) mod descriptors;
mod firmware;

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use playpen_api::Architecture;

pub(crate) use self::firmware::{Build, Firmware, Format, Image};

/// Where RHEL and its kin keep QEMU, which they have only for the host's own architecture.
const NATIVE_QEMU: &str = "/usr/libexec/qemu-kvm";

/// Names a folder to take UEFI firmware from, in place of the distribution's.
const FIRMWARE_VARIABLE: &str = "PLAYPEN_FIRMWARE_DIR";

/// Says how many seconds firmware may stay silent in the trial of KVM.
const PATIENCE_VARIABLE: &str = "PLAYPEN_KVM_TRIAL_SECONDS";
/// Firmware needs about one, and a KVM that cannot run it usually says so at once. So only a hang waits this long.
const USUAL_PATIENCE: Duration = Duration::from_secs(15);

/// Everything that the host lacks, so that one round of installing is enough.
#[derive(Debug, thiserror::Error)]
#[error("this host cannot run an {architecture} machine: {}", problems.join("; "))]
pub(crate) struct HostError {
    architecture: Architecture,
    problems: Vec<String>,
}

/// Absolute paths, since children start in the work folder.
#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub qemu: PathBuf,
    pub swtpm: PathBuf,
    /// Only firmware in qcow2 needs it.
    pub qemu_img: Option<PathBuf>,
    pub firmware: Firmware,
    /// The device, which may not be there.
    pub kvm: PathBuf,
    pub kvm_patience: Duration,
}

/// What an architecture needs, and the Debian packages that have it.
struct Needs {
    qemu: &'static str,
    qemu_package: &'static str,
    firmware_package: &'static str,
}

fn needs(architecture: Architecture) -> Needs {
    match architecture {
        Architecture::Amd64 => {
            Needs { qemu: "qemu-system-x86_64", qemu_package: "qemu-system-x86", firmware_package: "ovmf" }
        }
        Architecture::Arm64 => Needs {
            qemu: "qemu-system-aarch64",
            qemu_package: "qemu-system-arm",
            firmware_package: "qemu-efi-aarch64",
        },
    }
}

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
    let folder = std::env::var_os(FIRMWARE_VARIABLE).filter(|folder| !folder.is_empty());
    let firmware = find_firmware(architecture, folder.as_deref().map(Path::new));
    let Needs { qemu, qemu_package, .. } = needs(architecture);
    let qemu = or_native(find_program(qemu, qemu_package), architecture, Path::new(NATIVE_QEMU));
    (qemu, find_program("swtpm", "swtpm"), firmware)
}

impl Survey {
    /// Looks for each, and starts nothing.
    pub fn of(architecture: Architecture) -> Self {
        let (qemu, swtpm, firmware) = find_parts(architecture);
        Self { qemu, swtpm, firmware: firmware.map(|firmware| firmware.plain.code.path) }
    }
}

impl Host {
    pub fn find(architecture: Architecture) -> Result<Self, HostError> {
        let tun = playpen_netlink::check_tun().map_err(|error| error.to_string());
        match (find_parts(architecture), tun, kvm_patience()) {
            ((Ok(qemu), Ok(swtpm), Ok(firmware)), Ok(()), Ok(kvm_patience)) => Ok(Self {
                qemu,
                swtpm,
                qemu_img: find_qemu_img(),
                firmware,
                kvm: "/dev/kvm".into(),
                kvm_patience,
            }),
            ((qemu, swtpm, firmware), tun, patience) => {
                let problems = [qemu.err(), swtpm.err(), firmware.err(), tun.err(), patience.err()];
                Err(HostError { architecture, problems: problems.into_iter().flatten().collect() })
            }
        }
    }
}

fn kvm_patience() -> Found<Duration> {
    let text = std::env::var_os(PATIENCE_VARIABLE).filter(|text| !text.is_empty());
    let Some(text) = text else { return Ok(USUAL_PATIENCE) };
    let seconds = text.to_string_lossy().trim().parse().ok().filter(|seconds| (1..=3600).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .ok_or(format!("{PATIENCE_VARIABLE} is {text:?}, and must be from 1 to 3600"))
}

pub(crate) fn find_program(name: &str, package: &str) -> Result<PathBuf, String> {
    let found = which::which(name).ok().and_then(|path| path::absolute(path).ok());
    found.ok_or_else(|| format!("{name} is not on PATH (on Debian, `apt install {package}`)"))
}

fn or_native(on_path: Found<PathBuf>, architecture: Architecture, native: &Path) -> Found<PathBuf> {
    match on_path {
        Err(_) if Architecture::host() == Some(architecture) && native.is_file() => Ok(native.into()),
        found => found,
    }
}

fn find_qemu_img() -> Option<PathBuf> {
    find_program("qemu-img", "qemu-utils").ok()
}

fn find_firmware(architecture: Architecture, chosen_folder: Option<&Path>) -> Found<Firmware> {
    let package = needs(architecture).firmware_package;
    let files = firmware::usual_names(architecture);
    if let Some(folder) = chosen_folder {
        return firmware::in_folder(architecture, folder).ok_or_else(|| {
            format!(
                "{FIRMWARE_VARIABLE} is {}, which has no UEFI firmware (put {files} there, or unset it and `apt \
                 install {package}`)",
                folder.display()
            )
        });
    }
    let folders = descriptors::usual_folders();
    descriptors::find(architecture, &folders, find_qemu_img().is_some()).ok_or_else(|| {
        if descriptors::find(architecture, &folders, true).is_some() {
            return "the UEFI firmware is in qcow2, and qemu-img is not on PATH (install qemu-img)".into();
        }
        format!(
            "no UEFI firmware is installed, going by the descriptors in /usr/share/qemu/firmware and \
             /etc/qemu/firmware (on Debian, `apt install {package}`; or set {FIRMWARE_VARIABLE} to a folder with \
             {files})"
        )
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
    fn nothing_stands_in_for_a_chosen_folder() {
        let folder = tempfile::tempdir().unwrap();
        let problem = find_firmware(Architecture::Amd64, Some(folder.path())).unwrap_err();
        assert!(problem.contains(FIRMWARE_VARIABLE) && problem.contains("apt install ovmf"), "{problem}");
    }

    #[test]
    fn rhels_qemu_is_taken_only_for_the_hosts_own_architecture() {
        let native = tempfile::NamedTempFile::new().unwrap();
        for architecture in Architecture::ALL {
            let found = or_native(Err("not on PATH".into()), architecture, native.path());
            assert_eq!(found.is_ok(), Architecture::host() == Some(architecture));
        }
    }
}
