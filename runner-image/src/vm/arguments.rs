//! The command lines of QEMU and swtpm.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use playpen_api::Architecture;

use super::hardware::Hardware;
use super::state::{BootDevice, BootOrder};
use super::{TAP, storage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Accelerator {
    Kvm,
    Emulation,
}

/// Everything that decides one run of QEMU.
pub(super) struct Qemu<'a> {
    pub hardware: &'a Hardware,
    pub firmware: &'a Path,
    pub accelerator: Accelerator,
    pub order: BootOrder,
    pub qmp: RawFd,
    pub tpm: RawFd,
}

impl Qemu<'_> {
    /// QEMU starts paused, because it sends no event until the QMP handshake is done.
    pub fn arguments(&self) -> Vec<OsString> {
        let Hardware { architecture, cores, memory_mib, mac, uuid, serial_number, .. } = self.hardware;
        let (manufacturer, model) = (Hardware::MANUFACTURER, Hardware::MODEL);
        let mut arguments: Vec<OsString> = ["-S", "-nodefaults", "-no-user-config"].map(Into::into).into();
        let mut add = |option: &str, value: &dyn AsRef<std::ffi::OsStr>| {
            arguments.extend([option.into(), value.as_ref().to_owned()]);
        };

        let (accelerator, cpu) = match (self.accelerator, architecture) {
            (Accelerator::Kvm, _) => ("kvm", "host"),
            (Accelerator::Emulation, Architecture::Amd64) => ("tcg", "max"),
            // The architected algorithm for pointer authentication is very slow to emulate.
            (Accelerator::Emulation, Architecture::Arm64) => ("tcg", "max,pauth-impdef=on"),
        };
        let tpm_device = match architecture {
            Architecture::Amd64 => {
                add("-machine", &"q35");
                // Servers do not suspend, and the BMC could not wake this one.
                add("-global", &"ICH9-LPC.disable_s3=1");
                "tpm-tis"
            }
            Architecture::Arm64 => {
                add("-machine", &"virt,gic-version=max");
                "tpm-tis-device"
            }
        };
        add("-accel", &accelerator);
        add("-cpu", &cpu);
        add("-smp", &format!("{cores},sockets=1,cores={cores},threads=1"));
        add("-m", &format!("{memory_mib}M"));
        add("-uuid", &uuid.to_string());
        add("-smbios", &format!("type=1,manufacturer={manufacturer},product={model},serial={serial_number}"));
        add("-display", &"none");
        add("-sandbox", &"on,obsolete=deny,elevateprivileges=deny,spawn=deny");

        // A reboot ends the process, so that the next one can have another boot order.
        add("-action", &"reboot=shutdown");
        // UEFI takes its wait for the boot menu from this. Some builds otherwise wait for seconds.
        add("-boot", &"menu=on,splash-time=0");
        add("-drive", &with_path("if=pflash,unit=0,format=raw,readonly=on,file=", self.firmware));
        add("-drive", &format!("if=pflash,unit=1,format=raw,file={}", storage::VARIABLES));

        // Without an option ROM the firmware's own PXE runs, as on a server, and not iPXE.
        let boot_index = self.boot_index(BootDevice::Network);
        add("-netdev", &format!("tap,id=nic,ifname={TAP},script=no,downscript=no"));
        add("-device", &format!("virtio-net-pci,netdev=nic,mac={mac},romfile={boot_index}"));

        let boot_index = self.boot_index(BootDevice::Disk);
        add("-drive", &format!("if=none,id=disk,format=raw,discard=unmap,file={}", storage::DISK));
        add("-device", &format!("virtio-blk-pci,drive=disk,serial={serial_number}{boot_index}"));

        // Recent firmware offers no network boot without a source of randomness.
        add("-device", &"virtio-rng-pci");

        add("-chardev", &format!("socket,id=swtpm,fd={}", self.tpm));
        add("-tpmdev", &"emulator,id=tpm,chardev=swtpm");
        add("-device", &format!("{tpm_device},tpmdev=tpm"));

        add("-chardev", &"stdio,id=serial,signal=off");
        add("-serial", &"chardev:serial");
        add("-chardev", &format!("socket,id=qmp,fd={}", self.qmp));
        add("-mon", &"chardev=qmp,mode=control");
        arguments
    }

    /// UEFI ignores `-boot order`. It does drop the boot entries of a device that has no index.
    fn boot_index(&self, device: BootDevice) -> String {
        let index = self.order.iter().position(|listed| *listed == device);
        index.map(|index| format!(",bootindex={index}")).unwrap_or_default()
    }
}

/// QEMU reads a doubled comma as part of a value.
fn with_path(options: &str, path: &Path) -> OsString {
    let parts: Vec<_> = path.as_os_str().as_bytes().split(|byte| *byte == b',').collect();
    OsString::from_vec([options.as_bytes(), &parts.join(&b",,"[..])].concat())
}

pub(super) fn swtpm(control: RawFd) -> Vec<OsString> {
    let (state, control) = (format!("dir={}", storage::TPM), format!("type=unixio,clientfd={control}"));
    ["socket", "--tpm2", "--tpmstate", &state, "--ctrl", &control, "--terminate"].map(Into::into).into()
}

#[cfg(test)]
mod tests {
    use playpen_api::runner::RunnerSettings;

    use super::*;
    use crate::vm::state::{BootEnabled, BootOverride, BootTarget};

    fn hardware(architecture: Architecture) -> Hardware {
        Hardware::generate(architecture, &RunnerSettings::default())
    }

    fn line(hardware: &Hardware, accelerator: Accelerator, target: BootTarget) -> String {
        let order = BootOverride { target, enabled: BootEnabled::Once }.order();
        let qemu = Qemu { hardware, firmware: Path::new("/a,b/code.fd"), accelerator, order, qmp: 7, tpm: 8 };
        qemu.arguments().join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn an_override_changes_the_boot_indexes() {
        let hardware = hardware(Architecture::Amd64);
        for (target, nic, disk) in [
            (BootTarget::None, ",bootindex=1", ",bootindex=0"),
            (BootTarget::Pxe, ",bootindex=0", ",bootindex=1"),
            (BootTarget::Hdd, "", ",bootindex=0"),
        ] {
            let line = line(&hardware, Accelerator::Emulation, target);
            assert!(line.contains(&format!("mac={},romfile={nic} ", hardware.mac)), "{line}");
            assert!(line.contains(&format!("disk,serial={}{disk} ", hardware.serial_number)), "{line}");
        }
    }

    #[test]
    fn the_guest_is_given_the_hardware_that_the_bmc_reports() {
        let hardware = hardware(Architecture::Amd64);
        let line = line(&hardware, Accelerator::Kvm, BootTarget::None);
        let (uuid, serial_number) = (hardware.uuid, &hardware.serial_number);
        assert!(
            line.contains(&format!("-smp 2,sockets=1,cores=2,threads=1 -m 4096M -uuid {uuid}")),
            "{line}"
        );
        assert!(line.contains(&format!("product={},serial={serial_number}", Hardware::MODEL)), "{line}");
    }

    #[test]
    fn only_kvm_passes_the_hosts_processor_through() {
        for architecture in Architecture::ALL {
            let with = |accelerator| line(&hardware(architecture), accelerator, BootTarget::None);
            assert!(with(Accelerator::Kvm).contains("-accel kvm -cpu host "));
            assert!(with(Accelerator::Emulation).contains("-accel tcg -cpu max"));
        }
    }

    #[test]
    fn a_comma_in_the_firmwares_path_is_escaped() {
        let line = line(&hardware(Architecture::Arm64), Accelerator::Emulation, BootTarget::None);
        assert!(line.contains("readonly=on,file=/a,,b/code.fd "), "{line}");
    }
}
