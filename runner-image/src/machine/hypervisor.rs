//! The seam between the model and what makes it real.

use std::path::Path;

use playpen_api::keyboard::Input;
use playpen_https::CertificateDer;

use super::boot::bios::Bios;
use super::boot::boot_order::BootOrder;
use super::boot::plan::{BootPlan, Launch};
use super::boot::setup::SecureBoot;
use super::console::Screen;
use super::error::MachineError;
use super::management::version::Version;
use super::ports::Ports;
use super::status::{Devices, FailedPart};
use super::storage::bay::Bay;
use crate::store::Room;

/// Runs one machine, a boot at a time. It decides nothing, and only the supervisor calls it.
///
/// Firmware variables and the TPM's state last from one boot to the next, in the machine's folder.
pub(crate) trait Hypervisor {
    /// The first sign of a crash, from which [`diagnose`](Self::diagnose) goes on.
    type Symptom;

    /// What the firmware's variables say before the first boot.
    fn initial_secure_boot(&self) -> SecureBoot;

    /// The firmware's lasting order, if that may have changed since the last call. It begins as [`BootOrder::factory`].
    async fn changed_boot_order(&mut self) -> Option<BootOrder>;

    /// Tells the firmware what the next boot is to be, and whom to trust for HTTPS. The machine is off.
    async fn prepare_firmware(
        &mut self,
        plan: &BootPlan,
        authorities: &[CertificateDer<'static>],
    ) -> Result<PreparedFirmware, MachineError>;

    /// Returns once the firmware runs, joined to `ports`. If it fails, nothing is left running.
    async fn start(&mut self, startup: Startup<'_>, ports: &Ports) -> Result<(), MachineError>;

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

    /// It is cancel-safe.
    async fn capture_screen(&mut self) -> Result<Screen, MachineError>;

    /// Uses the keyboard and the pointer.
    async fn send_inputs(&mut self, inputs: &[Input]) -> Result<(), MachineError>;

    /// Fails, and names the device, if the running machine cannot be saved.
    async fn check_saving(&mut self) -> Result<(), MachineError>;

    /// Stops the guest until [`resume`](Self::resume). Returns `false` if its boot has ended, which
    /// [`exit`](Self::exit) then tells at once.
    async fn pause(&mut self, purpose: Pause) -> Result<bool, MachineError>;

    /// Adds the memory and the devices of the paused machine to a folder.
    async fn save(&mut self, folder: &Path, room: Room) -> Result<(), MachineError>;

    /// Readies the machine that was saved in `folder`, beside the one that is paused or off. Without a `startup`, it
    /// was off.
    async fn stage(
        &mut self,
        folder: &Path,
        startup: Option<Startup<'_>>,
        ports: &Ports,
    ) -> Result<(), MachineError>;

    /// Makes the staged machine the one, and ends the other. Its folder must have become the machine's.
    fn switch(&mut self, ports: &Ports);

    /// Drops what is still staged, and lets the guest run, if there is one.
    async fn resume(&mut self) -> Result<(), MachineError>;

    /// In words, all of this host that must be the same for another to resume such a boot.
    async fn platform(&mut self, bios: &Bios, secure_boot: SecureBoot) -> Result<String, MachineError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    ToSave,
    ToRestore,
}

/// What a machine is built with for one boot.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Startup<'a> {
    pub bios: &'a Bios,
    pub bios_version: Version,
    pub secure_boot: SecureBoot,
    pub launch: &'a Launch,
    pub devices: Devices,
    pub bays: &'a [Bay],
}

impl<'a> Startup<'a> {
    /// That of a machine that has been told nothing.
    pub fn plain(bios: &'a Bios, bays: &'a [Bay]) -> Self {
        const PLAIN: &Launch = &Launch { order: Vec::new(), needs_link_local: false, has_uri: false };
        Self {
            bios,
            bios_version: Version::factory(),
            secure_boot: SecureBoot::Disabled,
            launch: PLAIN,
            devices: Devices::default(),
            bays,
        }
    }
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
