//! Proves that a machine can be powered on, before anybody is offered it.

use std::fs::OpenOptions;
use std::time::Duration;

use playpen_api::Architecture;
use playpen_api::runner::Accelerator as Preference;

use super::arguments::{Accelerator, Run};
use super::instance::{Chassis, Instance};
use super::qmp::Ending;
use super::state::Devices;
use super::{Bios, BootDevice, Error, SecureBoot, storage, uefi};
use crate::console::Console;

/// How long firmware may stay silent under KVM. It needs about a second, and a KVM that cannot run it
/// usually says so at once, so only a hang waits this long.
const KVM_TIMEOUT: Duration = Duration::from_secs(15);

/// What has been shown to run the machine. Some nested KVM runs everything but System Management Mode.
#[derive(Debug, Clone, Copy)]
pub(super) struct Accelerators {
    usual: Accelerator,
    with_smm: Accelerator,
}

impl Accelerators {
    const KVM: Self = Self { usual: Accelerator::Kvm, with_smm: Accelerator::Kvm };
    const EMULATION: Self = Self { usual: Accelerator::Emulation, with_smm: Accelerator::Emulation };

    pub fn for_boot(self, chassis: &Chassis, bios: Bios, secure_boot: SecureBoot) -> Accelerator {
        let build = super::arguments::uefi_build(&chassis.host.firmware, bios, secure_boot);
        if build.is_some_and(|build| build.needs_smm) { self.with_smm } else { self.usual }
    }
}

/// Chooses the accelerators, starts the machine once, and leaves its storage as new. A machine that may not be
/// emulated loses Secure Boot if KVM cannot run that.
pub(super) async fn commission(
    chassis: &mut Chassis,
    preference: Preference,
) -> Result<(Accelerators, SecureBoot), Error> {
    uefi::unpack_templates(chassis).await?;
    let obstacle = match preference {
        Preference::Emulated => Some("its accelerator is set to emulated".into()),
        Preference::Auto | Preference::Kvm => obstacle_to_kvm(chassis, SecureBoot::Disabled).await?,
    };
    let mut accelerators = if obstacle.is_none() { Accelerators::KVM } else { Accelerators::EMULATION };
    // A fault that has nothing to do with KVM shows here too, and must not be blamed on KVM.
    make_pristine(chassis).await?;
    let run = trial(chassis, accelerators.usual, SecureBoot::Disabled);
    Instance::start_paused(chassis, run, &Console::new()).await?.stop().await;
    match obstacle {
        None => {
            tracing::info!("the machine runs under KVM");
            accelerators.with_smm = choose_for_secure_boot(chassis, preference).await?;
        }
        Some(obstacle) if preference == Preference::Kvm => return Err(Error::KvmRequired(obstacle)),
        Some(obstacle) => tracing::info!("the machine is emulated, which is slower than KVM: {obstacle}"),
    }
    Ok((accelerators, make_pristine(chassis).await?))
}

/// KVM must have run the plain build.
async fn choose_for_secure_boot(chassis: &mut Chassis, preference: Preference) -> Result<Accelerator, Error> {
    let firmware = &chassis.host.firmware;
    if firmware.plain.needs_smm || !firmware.secure.as_ref().is_some_and(|secure| secure.needs_smm) {
        return Ok(Accelerator::Kvm);
    }
    let Some(obstacle) = obstacle_to_kvm(chassis, SecureBoot::Enabled).await? else {
        return Ok(Accelerator::Kvm);
    };
    if preference == Preference::Auto {
        tracing::info!("boots with Secure Boot are emulated, as they need SMM: {obstacle}");
        return Ok(Accelerator::Emulation);
    }
    tracing::warn!("the machine has no Secure Boot, which needs SMM, as it may not be emulated: {obstacle}");
    chassis.host.firmware.secure = None;
    chassis.hardware.has_secure_boot = false;
    Ok(Accelerator::Kvm)
}

async fn make_pristine(chassis: &Chassis) -> Result<SecureBoot, Error> {
    storage::make_pristine(&chassis.work_dir, &chassis.hardware.disk_bytes).await?;
    uefi::make_pristine(chassis).await
}

/// Not from the network: the holder must not find requests from a machine that has never been on.
fn trial(chassis: &Chassis, accelerator: Accelerator, secure_boot: SecureBoot) -> Run<'static> {
    Run { accelerator, bios: Bios::factory(chassis.hardware.cores), order: &[BootDevice::Hdd], secure_boot }
}

async fn obstacle_to_kvm(chassis: &Chassis, secure_boot: SecureBoot) -> Result<Option<String>, Error> {
    make_pristine(chassis).await?;
    let obstacle = try_kvm(chassis, secure_boot).await.err();
    if chassis.stop.is_cancelled() { Err(Error::Stopping) } else { Ok(obstacle) }
}

/// Runs the firmware under KVM until it speaks, since on some nested hosts `/dev/kvm` opens but cannot run
/// it. The error says what stands in the way.
async fn try_kvm(chassis: &Chassis, secure_boot: SecureBoot) -> Result<(), String> {
    let architecture = chassis.hardware.architecture;
    if Architecture::host() != Some(architecture) {
        return Err(format!("an {architecture} machine is on an {} host", std::env::consts::ARCH));
    }
    let kvm = chassis.host.kvm.display();
    let device = OpenOptions::new().read(true).write(true).open(&chassis.host.kvm);
    device.map_err(|cause| format!("cannot open {kvm}: {cause}"))?;

    let console = Console::new();
    let run = trial(chassis, Accelerator::Kvm, secure_boot);
    let started = Instance::start(chassis, run, Devices::default(), &console).await;
    let mut instance = started.map_err(|error| error.to_string())?;
    let outcome = tokio::select! {
        () = console.first_output() => Ok(()),
        ending = instance.qmp.ending() => Err(match ending {
            Ending::Paused => instance.qmp.run_state().await.unwrap_or_else(|error| error.to_string()),
            Ending::Rebooted | Ending::PoweredOff => "it crashed".into(),
            Ending::Lost(error) => error.to_string(),
        }),
        () = tokio::time::sleep(KVM_TIMEOUT) => Err(format!("no output within {KVM_TIMEOUT:?}")),
        () = chassis.stop.cancelled() => Err("interrupted".into()),
    };
    instance.stop().await;
    outcome.map_err(|symptom| format!("{kvm} opens but cannot run the firmware ({symptom})"))
}
