//! All that is slow and does not depend on a claim's hardware: the firmware's templates, the trial of KVM, and the
//! proof that a machine can be powered on, before anybody is offered it.

use std::fs::OpenOptions;

use playpen_api::Architecture;
use playpen_api::runner::{Accelerator as Preference, RunnerSettings};

use super::arguments::{Accelerator, Run, uefi_build};
use super::environment::Environment;
use super::error::QemuError;
use super::instance::Instance;
use super::qmp::Ending;
use super::{storage, uefi};
use crate::machine::{Bay, Bios, Board, Hardware, Ports, SecureBoot, Startup};
use crate::store::Store;

/// A host that is known to start a machine, and has its firmware variables and its TPM as they leave the factory.
pub(crate) struct WarmHost {
    pub(super) environment: Environment,
    pub store: Store,
    /// What the variables say.
    pub(super) secure_boot: SecureBoot,
    accelerator: Accelerator,
    /// Some nested KVM runs everything but System Management Mode.
    smm_accelerator: Accelerator,
    /// Whether SMBIOS shows all of any machine's memory as one module.
    has_one_module: bool,
    /// The machine with which KVM is still to be tried.
    untried: Option<Hardware>,
}

impl WarmHost {
    pub fn board(&self) -> Board {
        let mut board = Board::basic(self.environment.architecture);
        board.has_secure_boot = self.environment.host.firmware.secure.is_some();
        if self.has_one_module {
            board.largest_module_mib = 1 << 30;
        }
        board
    }

    /// Chooses the accelerators, if the warm-up has left that. No machine may have run yet.
    pub(super) async fn finish_trial(&mut self) -> Result<(), QemuError> {
        let Some(hardware) = &self.untried else { return Ok(()) };
        let obstacle = obstacle_to_kvm(&self.environment, hardware, SecureBoot::Disabled).await?;
        self.accelerator = if obstacle.is_none() { Accelerator::Kvm } else { Accelerator::Emulation };
        self.smm_accelerator =
            choose_for_smm(&mut self.environment, hardware, Preference::Auto, obstacle).await?;
        reset_to_factory(&self.environment).await?;
        self.untried = None;
        Ok(())
    }

    pub(super) fn accelerator_for(&self, bios: &Bios, secure_boot: SecureBoot) -> Accelerator {
        let build = uefi_build(&self.environment.host.firmware, bios, secure_boot);
        if build.is_some_and(|build| build.needs_smm) { self.smm_accelerator } else { self.accelerator }
    }
}

/// Chooses the accelerators, and starts a machine of the shape in `settings` once. A host that may not emulate loses
/// Secure Boot if KVM cannot run that.
pub(crate) async fn warm_up(
    mut environment: Environment,
    settings: &RunnerSettings,
) -> Result<WarmHost, QemuError> {
    let store = Store::create(&environment.work_dir).map_err(storage::failed(&environment.work_dir))?;
    uefi::unpack_templates(&mut environment).await?;
    let hardware = Hardware::plain(Board::basic(environment.architecture), settings);
    let preference = settings.accelerator();
    // Otherwise what a bind must know of the host depends on the trial.
    if settings.skip_trial && preference != Preference::Kvm && hardware.memory_modules().count() == 1 {
        return Ok(WarmHost {
            secure_boot: reset_to_factory(&environment).await?,
            environment,
            store,
            accelerator: Accelerator::Emulation,
            smm_accelerator: Accelerator::Emulation,
            has_one_module: true,
            untried: (preference == Preference::Auto).then_some(hardware),
        });
    }

    let obstacle = match preference {
        Preference::Emulated => Some("its accelerator is set to emulated".into()),
        Preference::Auto | Preference::Kvm => {
            obstacle_to_kvm(&environment, &hardware, SecureBoot::Disabled).await?
        }
    };
    let accelerator = if obstacle.is_none() { Accelerator::Kvm } else { Accelerator::Emulation };
    // A failure that has nothing to do with KVM shows here too, and must not be blamed on KVM.
    reset_to_factory(&environment).await?;
    let bios = Bios::factory(hardware.cores, 1);
    let bays = Bay::blank(&store, &hardware.disks);
    let run = Run { hardware: &hardware, accelerator, startup: Startup::plain(&bios, &bays) };
    Instance::start_paused(&environment, run, &Ports::new(Default::default()).0).await?.stop().await;
    let smm_accelerator = choose_for_smm(&mut environment, &hardware, preference, obstacle).await?;

    let secure_boot = reset_to_factory(&environment).await?;
    let has_one_module = environment.qemu_version().await.has_one_memory_module();
    Ok(WarmHost {
        environment,
        store,
        secure_boot,
        accelerator,
        smm_accelerator,
        has_one_module,
        untried: None,
    })
}

/// `obstacle` is what has kept KVM from running the plain build.
async fn choose_for_smm(
    environment: &mut Environment,
    hardware: &Hardware,
    preference: Preference,
    obstacle: Option<String>,
) -> Result<Accelerator, QemuError> {
    match obstacle {
        None => {
            tracing::info!("the machine runs under KVM");
            choose_for_secure_boot(environment, hardware, preference).await
        }
        Some(obstacle) if preference == Preference::Kvm => Err(QemuError::KvmRequired(obstacle)),
        Some(obstacle) => {
            tracing::info!("the machine is emulated, which is slower than KVM: {obstacle}");
            Ok(Accelerator::Emulation)
        }
    }
}

/// KVM must have run the plain build.
async fn choose_for_secure_boot(
    environment: &mut Environment,
    hardware: &Hardware,
    preference: Preference,
) -> Result<Accelerator, QemuError> {
    let firmware = &environment.host.firmware;
    if firmware.plain.needs_smm || !firmware.secure.as_ref().is_some_and(|secure| secure.needs_smm) {
        return Ok(Accelerator::Kvm);
    }
    let Some(obstacle) = obstacle_to_kvm(environment, hardware, SecureBoot::Enabled).await? else {
        return Ok(Accelerator::Kvm);
    };
    if preference == Preference::Auto {
        tracing::info!("boots with Secure Boot are emulated, as they need SMM: {obstacle}");
        return Ok(Accelerator::Emulation);
    }
    tracing::warn!("the machine has no Secure Boot, which needs SMM, as it may not be emulated: {obstacle}");
    environment.host.firmware.secure = None;
    Ok(Accelerator::Kvm)
}

async fn reset_to_factory(environment: &Environment) -> Result<SecureBoot, QemuError> {
    storage::reset_to_factory(&environment.folder()).await?;
    uefi::reset_to_factory(environment).await
}

async fn obstacle_to_kvm(
    environment: &Environment,
    hardware: &Hardware,
    secure_boot: SecureBoot,
) -> Result<Option<String>, QemuError> {
    reset_to_factory(environment).await?;
    let obstacle = try_kvm(environment, hardware, secure_boot).await.err();
    if environment.stop.is_cancelled() { Err(QemuError::Stopping) } else { Ok(obstacle) }
}

/// Runs the firmware under KVM until it speaks, since on some nested hosts `/dev/kvm` opens but cannot run
/// it. The error says what stands in the way.
async fn try_kvm(
    environment: &Environment,
    hardware: &Hardware,
    secure_boot: SecureBoot,
) -> Result<(), String> {
    let architecture = environment.architecture;
    if Architecture::host() != Some(architecture) {
        return Err(format!("an {architecture} machine is on an {} host", std::env::consts::ARCH));
    }
    let kvm = environment.host.kvm.display();
    let device = OpenOptions::new().read(true).write(true).open(&environment.host.kvm);
    device.map_err(|cause| format!("cannot open {kvm}: {cause}"))?;

    let (ports, _) = Ports::new(Default::default());
    let bios = Bios::factory(hardware.cores, 1);
    let mut startup = Startup { secure_boot, ..Startup::plain(&bios, &[]) };
    // The holder must not find requests from a machine that has never been on.
    startup.devices.faults.cable_pulled[0] = true;
    let run = Run { hardware, accelerator: Accelerator::Kvm, startup };
    let started = Instance::start(environment, run, &ports).await;
    let mut instance = started.map_err(|error| error.to_string())?;
    let patience = environment.host.kvm_patience;
    let outcome = tokio::select! {
        () = ports.console.first_output() => Ok(()),
        ending = instance.qmp.ending() => Err(match ending {
            Ending::Paused => instance.qmp.run_state().await.unwrap_or_else(|error| error.to_string()),
            Ending::Rebooted | Ending::PoweredOff => "it crashed".into(),
            Ending::Lost(error) => error.to_string(),
        }),
        () = tokio::time::sleep(patience) => Err(format!("no output within {patience:?}")),
        () = environment.stop.cancelled() => Err("interrupted".into()),
    };
    instance.stop().await;
    outcome.map_err(|symptom| format!("{kvm} opens but cannot run the firmware ({symptom})"))
}
