//! Proves that a machine can be powered on, before anybody is offered it.

use std::fs::OpenOptions;
use std::time::Duration;

use playpen_api::Architecture;

use super::arguments::{Accelerator, Run};
use super::instance::{Chassis, Instance};
use super::qmp::Ending;
use super::state::Devices;
use super::{Bios, BootDevice, Error, SecureBoot, storage, uefi};
use crate::console::Console;

/// How long firmware may stay silent under KVM. It needs about a second, and a KVM that cannot run it
/// usually says so at once, so only a hang waits this long.
const KVM_TIMEOUT: Duration = Duration::from_secs(15);

/// Chooses an accelerator, starts the machine once with it, and leaves its storage as new.
pub(super) async fn commission(
    chassis: &Chassis,
    require_kvm: bool,
) -> Result<(Accelerator, SecureBoot), Error> {
    let make_pristine = async || {
        storage::make_pristine(&chassis.work_dir, &chassis.hardware.disk_bytes).await?;
        uefi::make_pristine(chassis).await
    };
    make_pristine().await?;

    let obstacle = try_kvm(chassis).await.err();
    if chassis.stop.is_cancelled() {
        return Err(Error::Stopping);
    }
    let accelerator = if obstacle.is_none() { Accelerator::Kvm } else { Accelerator::Emulation };
    // A fault that has nothing to do with KVM shows here too, and must not be blamed on KVM.
    Instance::start_paused(chassis, trial(chassis, accelerator), &Console::new()).await?.stop().await;
    match obstacle {
        None => tracing::info!("the machine runs under KVM"),
        Some(obstacle) if require_kvm => return Err(Error::KvmRequired(obstacle)),
        Some(obstacle) => tracing::info!("the machine is emulated, which is slower than KVM: {obstacle}"),
    }

    Ok((accelerator, make_pristine().await?))
}

/// Not from the network: the holder must not find requests from a machine that has never been on.
fn trial(chassis: &Chassis, accelerator: Accelerator) -> Run<'static> {
    let bios = Bios::factory(chassis.hardware.cores);
    Run { accelerator, bios, order: &[BootDevice::Hdd], secure_boot: SecureBoot::Disabled }
}

/// Runs the firmware under KVM until it speaks, since on some nested hosts `/dev/kvm` opens but cannot run
/// it. The error says what stands in the way.
async fn try_kvm(chassis: &Chassis) -> Result<(), String> {
    let architecture = chassis.hardware.architecture;
    if Architecture::host() != Some(architecture) {
        return Err(format!("an {architecture} machine is on an {} host", std::env::consts::ARCH));
    }
    let device = OpenOptions::new().read(true).write(true).open("/dev/kvm");
    device.map_err(|cause| format!("cannot open /dev/kvm: {cause}"))?;

    let console = Console::new();
    let started =
        Instance::start(chassis, trial(chassis, Accelerator::Kvm), Devices::default(), &console).await;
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
    outcome.map_err(|symptom| format!("/dev/kvm opens but cannot run the firmware ({symptom})"))
}
