//! QEMU as the model's [`Hypervisor`].

use std::path::Path;
use std::time::{Duration, SystemTime};

use futures::future::OptionFuture;
use playpen_api::keyboard::Input;
use playpen_https::CertificateDer;
use tokio::task::JoinHandle;

use super::arguments::{Run, uefi_build};
use super::error::QemuError;
use super::instance::{End, Instance};
use super::qmp::{Ending, QmpError};
use super::taps::{Framing, Taps};
use super::warm_up::WarmHost;
use super::{input, screen, snapshot, uefi};
use crate::machine::{
    Bios, BootOrder, BootPlan, Crash, Devices, Exit, FailedPart, Hardware, Hypervisor, MachineError, Pause,
    Ports, PreparedFirmware, Screen, SecureBoot, Startup,
};
use crate::store::{Room, files};

/// How long the firmware must have left its variables alone before they are read while it runs.
const VARIABLES_QUIET: Duration = Duration::from_millis(50);

pub(crate) struct Qemu {
    host: WarmHost,
    hardware: Hardware,
    /// The boot that is in progress.
    instance: Option<Instance>,
    /// The one that is to take its place.
    staged: Option<Instance>,
    /// How the TAPs were before a staged one shared them.
    framing: Option<Framing>,
    /// Ends the one whose place was taken. Its memory takes a while to free, and it has the TAPs until then.
    leaving: Option<JoinHandle<()>>,
    /// When the variables had last been written, as of the last time that the boot order was read from them.
    variables_read: Option<SystemTime>,
}

impl Qemu {
    /// Gives a warm host its hardware.
    pub fn new(host: WarmHost, hardware: Hardware) -> Self {
        Self {
            host,
            hardware,
            instance: None,
            staged: None,
            framing: None,
            leaving: None,
            variables_read: None,
        }
    }

    fn run_of<'a>(&'a self, startup: Startup<'a>) -> Run<'a> {
        let accelerator = self.host.accelerator_for(startup.bios, startup.secure_boot);
        Run { hardware: &self.hardware, accelerator, startup }
    }

    async fn wait_for_leaver(&mut self) {
        OptionFuture::from(self.leaving.take()).await;
    }

    async fn with_instance<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Instance) -> Result<T, MachineError>,
    ) -> Result<T, MachineError> {
        let instance = self.instance.as_mut().ok_or(MachineError::NotRunning)?;
        let outcome = self.host.environment.stop.run_until_cancelled(work(instance)).await;
        outcome.unwrap_or(Err(MachineError::Stopping))
    }
}

impl Hypervisor for Qemu {
    type Symptom = End;

    fn initial_secure_boot(&self) -> SecureBoot {
        self.host.secure_boot
    }

    async fn changed_boot_order(&mut self) -> Option<BootOrder> {
        if self.instance.is_some() {
            let file = tokio::fs::metadata(self.host.environment.folder().join(files::VARIABLES)).await;
            let written = file.ok()?.modified().ok()?;
            let is_being_written = written.elapsed().is_ok_and(|age| age < VARIABLES_QUIET);
            if is_being_written || self.variables_read.replace(written) == Some(written) {
                return None;
            }
        }
        uefi::boot_order(&self.host.environment).await
    }

    async fn prepare_firmware(
        &mut self,
        plan: &BootPlan,
        authorities: &[CertificateDer<'static>],
    ) -> Result<PreparedFirmware, MachineError> {
        self.host.finish_trial().await?;
        Ok(uefi::prepare(&self.host.environment, plan, &self.hardware, authorities).await?)
    }

    async fn start(&mut self, startup: Startup<'_>, ports: &Ports) -> Result<(), MachineError> {
        self.wait_for_leaver().await;
        self.instance = Some(Instance::start(&self.host.environment, self.run_of(startup), ports).await?);
        Ok(())
    }

    async fn exit(&mut self) -> Exit<End> {
        let Some(instance) = &mut self.instance else { return std::future::pending().await };
        match instance.ending().await {
            End::Qemu(Ending::Rebooted) => Exit::Rebooted,
            End::Qemu(Ending::PoweredOff) => Exit::PoweredOff,
            symptom => Exit::Crashed(symptom),
        }
    }

    async fn diagnose(&mut self, symptom: End) -> Crash {
        match self.instance.take() {
            Some(instance) => instance.diagnose(symptom, &self.host.environment).await,
            None => Crash { part: FailedPart::Machine, cause: "QEMU is not running".into() },
        }
    }

    async fn stop(&mut self) -> Option<SecureBoot> {
        if let Some(instance) = &mut self.instance {
            instance.pause_between_flash_writes(&self.host.environment.folder()).await;
        }
        self.kill().await;
        uefi::after_boot(&self.host.environment, &self.hardware).await
    }

    async fn kill(&mut self) {
        if let Some(instance) = self.instance.take() {
            let stderr = instance.stop().await;
            tracing::debug!("QEMU has gone{stderr}");
        }
        self.wait_for_leaver().await;
    }

    async fn press_power_button(&mut self) -> Result<(), MachineError> {
        self.with_instance(async |instance| Ok(instance.qmp.press_power_button().await?)).await
    }

    async fn interrupt(&mut self) -> Result<(), MachineError> {
        self.with_instance(async |instance| Ok(instance.qmp.interrupt().await?)).await
    }

    async fn send_break(&mut self) -> Result<(), MachineError> {
        self.with_instance(async |instance| Ok(instance.qmp.send_break("serial").await?)).await
    }

    async fn change_devices(&mut self, devices: Devices) -> Result<(), MachineError> {
        self.with_instance(async |instance| Ok(instance.change_devices(devices).await?)).await
    }

    async fn capture_screen(&mut self) -> Result<Screen, MachineError> {
        let folder = self.host.environment.folder();
        self.with_instance(async |instance| screen::capture(&mut instance.qmp, &folder).await).await
    }

    async fn send_inputs(&mut self, inputs: &[Input]) -> Result<(), MachineError> {
        let events = inputs.iter().flat_map(input::events).collect();
        self.with_instance(async |instance| Ok(instance.qmp.send_input(events).await?)).await
    }

    async fn check_saving(&mut self) -> Result<(), MachineError> {
        let hardware = self.hardware.clone();
        self.with_instance(async |instance| snapshot::check(&mut instance.qmp, &hardware).await).await
    }

    async fn pause(&mut self, purpose: Pause) -> Result<bool, MachineError> {
        let folder = self.host.environment.folder();
        self.with_instance(async |instance| {
            if purpose == Pause::ToSave {
                instance.pause_between_flash_writes(&folder).await;
            }
            match instance.qmp.pause().await {
                Err(QmpError::Closed) => Ok(false),
                outcome => Ok(outcome?),
            }
        })
        .await
    }

    async fn save(&mut self, folder: &Path, room: Room) -> Result<(), MachineError> {
        let hardware = self.hardware.clone();
        self.with_instance(async |instance| snapshot::save(&mut instance.qmp, &hardware, folder, room).await)
            .await
    }

    async fn stage(
        &mut self,
        folder: &Path,
        startup: Option<Startup<'_>>,
        ports: &Ports,
    ) -> Result<(), MachineError> {
        // It would otherwise come at the next power-on, and take what has been restored for its own leavings.
        self.host.finish_trial().await?;
        let Some(startup) = startup else { return Ok(()) };
        let taps = match &self.instance {
            Some(Instance { taps, .. }) => {
                self.framing = Some(taps.framing()?);
                taps.drain();
                taps.clone()
            }
            None => {
                self.wait_for_leaver().await;
                Taps::open(&self.host.environment.namespace, self.hardware.nics.len())
                    .map_err(QemuError::from)?
            }
        };
        self.staged =
            Some(Instance::load(&self.host.environment, self.run_of(startup), folder, taps, ports).await?);
        Ok(())
    }

    fn switch(&mut self, ports: &Ports) {
        self.framing = None;
        self.variables_read = None;
        let ended = std::mem::replace(&mut self.instance, self.staged.take()).map(Instance::discard);
        self.instance.iter_mut().for_each(|instance| instance.attach(&ports.console));
        let earlier = self.leaving.take();
        self.leaving = Some(tokio::spawn(async {
            tokio::join!(OptionFuture::from(ended), OptionFuture::from(earlier));
        }));
    }

    async fn resume(&mut self) -> Result<(), MachineError> {
        OptionFuture::from(self.staged.take().map(Instance::discard)).await;
        let framing = self.framing.take();
        if self.instance.is_none() {
            return Ok(());
        }
        self.with_instance(async |instance| {
            let reset = framing.map_or(Ok(()), |framing| instance.taps.reset_framing(framing));
            instance.qmp.resume().await?;
            Ok(reset?)
        })
        .await
    }

    async fn platform(&mut self, bios: &Bios, secure_boot: SecureBoot) -> Result<String, MachineError> {
        self.host.finish_trial().await?;
        let environment = &self.host.environment;
        let firmware = uefi_build(&environment.host.firmware, bios, secure_boot);
        Ok(snapshot::platform(environment, self.host.accelerator_for(bios, secure_boot), firmware).await?)
    }
}
