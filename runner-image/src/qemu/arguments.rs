//! QEMU's command line.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use playpen_api::Architecture;

use super::devices::{self, Descriptors};
use crate::host::{Build, Firmware};
use crate::machine::{Bios, BootMode, Hardware, SecureBoot, Startup, Version};
use crate::store::files;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Accelerator {
    Kvm,
    Emulation,
}

/// One run of a machine, as it would be on any host.
#[derive(Debug, Clone, Copy)]
pub(super) struct Run<'a> {
    pub hardware: &'a Hardware,
    pub accelerator: Accelerator,
    pub startup: Startup<'a>,
}

/// What QEMU calls the guest's memory on each board.
pub(super) fn memory_name(architecture: Architecture) -> &'static str {
    match architecture {
        Architecture::Amd64 => "pc.ram",
        Architecture::Arm64 => "mach-virt.ram",
    }
}

/// Everything that decides one run of QEMU.
pub(super) struct CommandLine<'a> {
    pub firmware: &'a Firmware,
    pub run: Run<'a>,
    /// Whether it is to go on from the snapshot in its folder.
    pub resumes: bool,
    pub descriptors: Descriptors,
    pub qmp: RawFd,
    pub tpm: Option<RawFd>,
    /// The line to the BMC, which only the amd64 board has an interface for.
    pub in_band: Option<RawFd>,
}

/// The firmware of a boot, or `None` for a legacy BIOS.
pub(super) fn uefi_build<'a>(
    firmware: &'a Firmware,
    bios: &Bios,
    secure_boot: SecureBoot,
) -> Option<&'a Build> {
    // Some hosts' KVM cannot run the build that has Secure Boot, so it is used only when it is needed.
    let secure = firmware.secure.as_ref().filter(|_| secure_boot != SecureBoot::Disabled);
    (bios.boot_mode == BootMode::Uefi).then(|| secure.unwrap_or(&firmware.plain))
}

struct Line(Vec<OsString>);

impl Line {
    fn add(&mut self, option: &str, value: impl AsRef<OsStr>) {
        self.0.extend([option.into(), value.as_ref().to_owned()]);
    }
}

impl CommandLine<'_> {
    /// QEMU starts paused, because it sends no event until the QMP handshake is done.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut line = Line(["-S", "-nodefaults", "-no-user-config"].map(Into::into).into());
        self.add_board(&mut line);
        self.add_identity(&mut line);
        self.add_firmware(&mut line);
        let Startup { bays, bios, launch, .. } = self.run.startup;
        let options = devices::options(
            self.run.hardware,
            bays,
            &self.descriptors,
            bios.boot_mode,
            &launch.order,
            self.run.startup.devices,
        );
        for (option, value) in options {
            line.add(option, value);
        }
        line.add("-display", "none");
        line.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny");
        // A reboot ends the run, so that the next one can have another setup. QEMU then waits to be killed:
        // if it left by itself, it would take the TPM down without a shutdown.
        line.add("-action", "reboot=shutdown,shutdown=pause");
        line.add("-chardev", "stdio,id=serial,signal=off");
        line.add("-serial", "chardev:serial");
        line.add("-chardev", format!("socket,id=qmp,fd={}", self.qmp));
        line.add("-qmp", "chardev:qmp");
        line.0
    }

    fn add_board(&self, line: &mut Line) {
        // With a thread for each core, QEMU may run code that another core has just rewritten. Linux patches itself as it
        // boots, and then panics. The `boots` suite provokes that, in 7.2 and in 10.0.
        const EMULATION: &str = "tcg,thread=single";
        let (accelerator, cpu) = match (self.run.accelerator, self.run.hardware.board.architecture) {
            (Accelerator::Kvm, _) => ("kvm", "host"),
            (Accelerator::Emulation, Architecture::Amd64) => (EMULATION, "max"),
            // The architected algorithm for pointer authentication is very slow to emulate.
            (Accelerator::Emulation, Architecture::Arm64) => (EMULATION, "max,pauth-impdef=on"),
        };
        line.add("-accel", accelerator);
        let (display, tpm) = match self.run.hardware.board.architecture {
            Architecture::Amd64 => {
                line.add("-cpu", format!("{cpu},model-id={}", Hardware::PROCESSOR));
                // Without `graphics`, a legacy BIOS shows its screen on the serial port too.
                line.add("-machine", "q35,graphics=off");
                // Servers do not suspend, and the BMC could not wake this one.
                line.add("-global", "ICH9-LPC.disable_s3=1");
                ("VGA,addr=5", "tpm-tis")
            }
            Architecture::Arm64 => {
                line.add("-cpu", cpu);
                line.add("-machine", "virt,gic-version=max");
                ("ramfb", "tpm-tis-device")
            }
        };
        let cores = self.run.startup.bios.active_cores;
        line.add("-smp", format!("{cores},sockets=1,cores={cores},threads=1"));
        self.add_memory(line);
        line.add("-device", display);
        // Recent firmware offers no network boot without a source of randomness.
        line.add("-device", "virtio-rng-pci,addr=3");
        if let Some(socket) = self.tpm {
            line.add("-chardev", format!("socket,id=swtpm,fd={socket}"));
            line.add("-tpmdev", "emulator,id=tpm,chardev=swtpm");
            line.add("-device", format!("{tpm},tpmdev=tpm"));
        }
        if let Some(socket) = self.in_band {
            line.add("-chardev", format!("socket,id=in-band,server=on,wait=off,fd={socket}"));
            line.add("-device", "ipmi-bmc-extern,id=bmc,chardev=in-band");
            // QEMU announces it in SMBIOS and ACPI. The BMC never speaks first, so it needs no interrupt.
            line.add("-device", "isa-ipmi-kcs,bmc=bmc,irq=0");
        }
    }

    fn add_memory(&self, line: &mut Line) {
        let size = format!("{}M", self.run.hardware.memory_mib);
        line.add("-m", &size);
        if self.resumes {
            let name = memory_name(self.run.hardware.board.architecture);
            let file = files::MEMORY;
            line.add(
                "-object",
                format!("memory-backend-file,id={name},size={size},mem-path={file},share=off"),
            );
            line.add("-machine", format!("memory-backend={name}"));
            line.add("-incoming", "defer");
        }
    }

    fn add_identity(&self, line: &mut Line) {
        let identity = &self.run.hardware.identity;
        let [maker, model, serial] = [&identity.manufacturer, &identity.model, &identity.serial_number]
            .map(|text| devices::escape(text));
        let [sku, asset] = [("sku", &identity.sku), ("asset", &identity.asset_tag)].map(|(field, text)| {
            text.as_ref().map(|text| format!(",{field}={}", devices::escape(text))).unwrap_or_default()
        });
        let parts_maker = Hardware::MANUFACTURER;
        let version @ Version { major, minor, .. } = self.run.startup.bios_version;
        let is_uefi = if self.run.startup.bios.boot_mode == BootMode::Uefi { "on" } else { "off" };
        line.add("-uuid", identity.uuid.to_string());
        for table in [
            format!(
                "type=0,vendor={parts_maker},version={version},release={major}.{minor},date=01/01/2026,uefi={is_uefi}"
            ),
            format!("type=1,manufacturer={maker},product={model},serial={serial}{sku}"),
            format!("type=2,manufacturer={maker},product={model},serial={serial}{asset}"),
            format!("type=3,manufacturer={maker},serial={serial}{asset}{sku}"),
            format!("type=4,manufacturer={parts_maker},version={}", Hardware::PROCESSOR),
            format!("type=17,manufacturer={parts_maker}"),
        ] {
            line.add("-smbios", table);
        }
    }

    fn add_firmware(&self, line: &mut Line) {
        let build = uefi_build(self.firmware, self.run.startup.bios, self.run.startup.secure_boot);
        if build.is_some_and(|build| build.needs_smm) {
            line.add("-machine", "smm=on");
            line.add("-global", "driver=cfi.pflash01,property=secure,value=on");
        } else if self.run.hardware.board.architecture == Architecture::Amd64 {
            // SeaBIOS would use it if it were there, and some hosts' KVM cannot run that.
            line.add("-machine", "smm=off");
        }
        let Some(Build { code, .. }) = build else {
            // QEMU brings its own SeaBIOS, which would otherwise go on to devices that are not in the order.
            return line.add("-boot", "strict=on");
        };
        let options = format!("if=pflash,unit=0,format={},readonly=on,file=", code.format.name());
        line.add("-drive", with_path(&options, &code.path));
        line.add("-drive", format!("if=pflash,unit=1,format=raw,file={}", files::VARIABLES));
        // UEFI takes its wait for the boot menu from this. Some builds otherwise wait for seconds.
        // Unlike its PXE, its HTTP boot fails if the NIC is still making sure of its link-local address.
        let milliseconds = if self.run.startup.launch.needs_link_local { 3000 } else { 0 };
        line.add("-boot", format!("menu=on,splash-time={milliseconds}"));
        line.add("-fw_cfg", format!("name=etc/edk2/https/cacerts,file={}", files::BOOT_AUTHORITIES));
    }
}

/// QEMU reads a doubled comma as part of a value.
fn with_path(options: &str, path: &Path) -> OsString {
    let parts: Vec<_> = path.as_os_str().as_bytes().split(|byte| *byte == b',').collect();
    OsString::from_vec([options.as_bytes(), &parts.join(&b",,"[..])].concat())
}

#[cfg(test)]
mod tests {
    use playpen_api::runner::RunnerSettings;

    use super::*;
    use crate::host::Image;
    use crate::machine::Board;

    fn line(architecture: Architecture, accelerator: Accelerator, secure_boot: SecureBoot) -> String {
        let build = |code: &str, needs_smm| Build {
            code: Image::raw(code),
            variables: Image::raw("/vars.fd"),
            needs_smm,
        };
        let firmware =
            Firmware { plain: build("/a,b/code.fd", false), secure: Some(build("/secure.fd", true)) };
        let hardware = Hardware::plain(Board::basic(architecture), &RunnerSettings::default());
        let bios = Bios::factory(2, 1);
        let startup = Startup { secure_boot, ..Startup::plain(&bios, &[]) };
        let qemu = CommandLine {
            firmware: &firmware,
            run: Run { hardware: &hardware, accelerator, startup },
            resumes: false,
            descriptors: Descriptors::default(),
            qmp: 7,
            tpm: Some(8),
            in_band: None,
        };
        qemu.arguments().join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn only_kvm_passes_the_hosts_processor_through() {
        for architecture in Architecture::ALL {
            let with = |accelerator| line(architecture, accelerator, SecureBoot::Disabled);
            assert!(with(Accelerator::Kvm).contains("-accel kvm -cpu host"));
            assert!(with(Accelerator::Emulation).contains("-accel tcg,thread=single -cpu max"));
        }
    }

    #[test]
    fn system_management_mode_is_asked_of_kvm_only_for_secure_boot() {
        let with = |secure_boot| line(Architecture::Amd64, Accelerator::Kvm, secure_boot).contains("smm=on");
        assert_eq!(
            [SecureBoot::Disabled, SecureBoot::Enabled, SecureBoot::SetupMode].map(with),
            [false, true, true]
        );
    }

    #[test]
    fn the_monitor_is_not_asked_for_in_the_way_that_qemu_11_deprecates() {
        let line = line(Architecture::Amd64, Accelerator::Kvm, SecureBoot::Disabled);
        assert!(line.contains("-qmp chardev:qmp") && !line.contains("-mon "), "{line}");
    }

    #[test]
    fn a_comma_in_the_firmwares_path_is_escaped() {
        let line = line(Architecture::Arm64, Accelerator::Emulation, SecureBoot::Disabled);
        assert!(line.contains("readonly=on,file=/a,,b/code.fd "), "{line}");
    }
}
