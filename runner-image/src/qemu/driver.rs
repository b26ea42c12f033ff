//! QEMU as the model's [`Hypervisor`].

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use playpen_api::lab::DiskInfo;
use playpen_https::CertificateDer;

use super::arguments::Run;
use super::error::QemuError;
use super::instance::{End, Instance};
use super::qmp::Ending;
use super::warm_up::WarmHost;
use super::{screen, storage, uefi};
use crate::machine::{
    BootOrder, BootPlan, Crash, Devices, Disc, Exit, FailedPart, Hardware, Hypervisor, IpVersion,
    MachineError, Ports, PreparedFirmware, Screen, SecureBoot, Slot, Source, Version,
};

/// How long the firmware must have left its variables alone before they are read while it runs.
const VARIABLES_QUIET: Duration = Duration::from_millis(50);

pub(crate) struct Qemu {
    host: WarmHost,
    /// With each volume in the place of its first member.
    hardware: Hardware,
    /// The slots of their other members.
    hidden_disks: Vec<usize>,
    /// The boot that is in progress.
    instance: Option<Instance>,
    /// When the variables had last been written, as of the last time that the boot order was read from them.
    variables_read: Option<SystemTime>,
}

impl Qemu {
    /// Gives a warm host its hardware. A bind waits for this, which only makes the disks' sparse files.
    pub async fn new(host: WarmHost, hardware: Hardware) -> Result<Self, QemuError> {
        storage::create_disks(&host.environment.work_dir, &hardware.disks).await?;
        Ok(Self { host, hardware, hidden_disks: Vec::new(), instance: None, variables_read: None })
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

    fn disc_path(&self, slot: Slot) -> PathBuf {
        self.host.environment.work_dir.join(storage::image(slot))
    }

    async fn changed_boot_order(&mut self) -> Option<BootOrder> {
        if self.instance.is_some() {
            let file = tokio::fs::metadata(self.host.environment.work_dir.join(storage::VARIABLES)).await;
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

    async fn start(
        &mut self,
        plan: &BootPlan,
        secure_boot: SecureBoot,
        devices: Devices,
        bios_version: Version,
        ports: &Ports,
    ) -> Result<(), MachineError> {
        let run = Run {
            hardware: &self.hardware,
            accelerator: self.host.accelerator_for(&plan.bios, secure_boot),
            bios: &plan.bios,
            bios_version,
            hidden_disks: &self.hidden_disks,
            needs_link_local: matches!(plan.first_source(), Some(Source::Http(_, IpVersion::IPv6))),
            order: &plan.devices,
            has_stick: devices.disc(Slot::Usb) == Disc::Present,
            secure_boot,
        };
        self.instance = Some(Instance::start(&self.host.environment, run, devices, ports).await?);
        Ok(())
    }

    async fn replace_disk(&mut self, slot: usize, disk: Option<&DiskInfo>) -> Result<(), MachineError> {
        // A QEMU that has the file open finds it blank too, since it keeps no cache.
        let path = self.host.environment.work_dir.join(storage::disk(slot));
        storage::make_sparse(&path, disk.map_or(0, |disk| disk.size_bytes))
            .await
            .map_err(storage::failed(&path))?;
        self.hidden_disks.retain(|hidden| *hidden != slot);
        match disk {
            Some(disk) => self.hardware.disks[slot].clone_from(disk),
            None => self.hidden_disks.push(slot),
        }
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
            instance.pause_between_flash_writes(&self.host.environment.work_dir).await;
        }
        self.kill().await;
        uefi::after_boot(&self.host.environment, &self.hardware).await
    }

    async fn kill(&mut self) {
        if let Some(instance) = self.instance.take() {
            let stderr = instance.stop().await;
            tracing::debug!("QEMU has gone{stderr}");
        }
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
        let work_dir = self.host.environment.work_dir.clone();
        self.with_instance(async |instance| screen::capture(&mut instance.qmp, &work_dir).await).await
    }
}
