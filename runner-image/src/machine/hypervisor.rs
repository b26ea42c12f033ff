//! The seam between the model and what makes it real.

use std::path::PathBuf;

use playpen_api::lab::DiskInfo;
use playpen_https::CertificateDer;

use super::boot_order::{BootOrder, Slot};
use super::console::Screen;
use super::error::MachineError;
use super::plan::BootPlan;
use super::ports::Ports;
use super::setup::SecureBoot;
use super::state::{Devices, FailedPart};
use super::version::Version;

/// Runs one machine, a boot at a time. It decides nothing, and only the supervisor calls it.
///
/// Disks, firmware variables and the TPM's state last from one boot to the next.
pub(crate) trait Hypervisor {
    /// The first sign of a crash, from which [`diagnose`](Self::diagnose) goes on.
    type Symptom;

    /// What the firmware's variables say before the first boot.
    fn initial_secure_boot(&self) -> SecureBoot;

    /// The file that a drive reads while it has an image.
    fn disc_path(&self, slot: Slot) -> PathBuf;

    /// The firmware's lasting order, if that may have changed since the last call. It begins as [`BootOrder::factory`].
    async fn changed_boot_order(&mut self) -> Option<BootOrder>;

    /// Tells the firmware what the next boot is to be, and whom to trust for HTTPS. The machine is off.
    async fn prepare_firmware(
        &mut self,
        plan: &BootPlan,
        authorities: &[CertificateDer<'static>],
    ) -> Result<PreparedFirmware, MachineError>;

    /// Returns once the firmware runs, joined to `ports`. If it fails, nothing is left running.
    async fn start(
        &mut self,
        plan: &BootPlan,
        secure_boot: SecureBoot,
        devices: Devices,
        bios_version: Version,
        ports: &Ports,
    ) -> Result<(), MachineError>;

    /// Puts a blank disk in a slot, or none. While the machine runs, it must be like the one that is there.
    async fn replace_disk(&mut self, slot: usize, disk: Option<&DiskInfo>) -> Result<(), MachineError>;

    /// Waits for the boot to end by itself, and for ever if the machine is off. It is cancel-safe.
    async fn exit(&mut self) -> Exit<Self::Symptom>;

    /// Stops a machine that has crashed, and finds out why it did.
    async fn diagnose(&mut self, symptom: Self::Symptom) -> Crash;

    /// Cuts the power, if it is on. Returns what the firmware's variables then say, if they can be read.
    async fn stop(&mut self) -> Option<SecureBoot>;

    /// Cuts the power at once, with no care for a next boot. When it returns, nothing is left running.
    async fn kill(&mut self);

    async fn press_power_button(&mut self) -> Result<(), MachineError>;

    /// Sends a non-maskable interrupt.
    async fn interrupt(&mut self) -> Result<(), MachineError>;

    /// Sends a break on the serial line.
    async fn send_break(&mut self) -> Result<(), MachineError>;

    async fn change_devices(&mut self, devices: Devices) -> Result<(), MachineError>;

    async fn capture_screen(&mut self) -> Result<Screen, MachineError>;
}

#[derive(Debug)]
pub(crate) struct PreparedFirmware {
    /// What will be in force for this boot.
    pub secure_boot: SecureBoot,
    /// Why the variables had to be reset to the factory's, if they did.
    pub reset_cause: Option<String>,
}

/// How a boot has ended by itself.
#[derive(Debug)]
pub(crate) enum Exit<Symptom> {
    Rebooted,
    PoweredOff,
    Crashed(Symptom),
}

#[derive(Debug)]
pub(crate) struct Crash {
    pub part: FailedPart,
    pub cause: String,
}
