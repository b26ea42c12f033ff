//! One run of a machine, from power-on to power-off or reboot: a QEMU process and its swtpm.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::arguments::Run;
use super::environment::Environment;
use super::error::QemuError;
use super::qmp::{Ending, Qmp, QmpError};
use super::spawn::{Place, spawn_qemu};
use super::taps::Taps;
use super::tpm::Tpm;
use super::{hotplug, in_band, snapshot, storage};
use crate::machine::media::Streams;
use crate::machine::{Console, Crash, Devices, FailedPart, Ports, Switch};
use crate::process::{DRAIN_TIMEOUT, Process};
use crate::store::files;

/// Longer than the firmware is likely to go without a core in the middle of a write.
const FLASH_QUIET: Duration = Duration::from_millis(300);
/// Bounds how long a guest that keeps writing can put off a cut. Some clients wait only 10 s for an answer.
const FLASH_TIMEOUT: Duration = Duration::from_secs(6);

pub(super) struct Instance {
    pub qmp: Qmp,
    qemu: Process,
    tpm: Option<Tpm>,
    /// As QEMU has them.
    devices: Devices,
    streams: Streams,
    pub taps: Taps,
    /// Until they are joined to the console.
    serial_pipes: Option<(pipe::Receiver, pipe::Sender)>,
    serial: Option<AbortOnDropHandle<()>>,
    _in_band: AbortOnDropHandle<Option<()>>,
}

/// Why a run cannot go on.
pub(crate) enum End {
    Qemu(Ending),
    /// swtpm has exited or given up. QEMU would run on without it.
    Tpm,
}

impl Instance {
    /// Builds the machine and runs its firmware.
    pub async fn start(environment: &Environment, run: Run<'_>, ports: &Ports) -> Result<Self, QemuError> {
        let mut instance = Self::start_paused(environment, run, ports).await?;
        let resumed = environment.stop.run_until_cancelled(instance.qmp.resume()).await;
        instance.keep_if(resumed).await
    }

    /// Builds the machine, but runs none of its code.
    pub async fn start_paused(
        environment: &Environment,
        run: Run<'_>,
        ports: &Ports,
    ) -> Result<Self, QemuError> {
        let taps = Taps::open(&environment.namespace, run.hardware.nics.len())?;
        let place = Place { folder: &environment.folder(), taps, resumes: false };
        Self::build(environment, run, place, ports).await
    }

    /// Builds the machine that was saved in `folder`. It is paused, and not yet [attached](Self::attach).
    pub async fn load(
        environment: &Environment,
        run: Run<'_>,
        folder: &Path,
        taps: Taps,
        ports: &Ports,
    ) -> Result<Self, QemuError> {
        let mut instance =
            Self::build(environment, run, Place { folder, taps, resumes: true }, ports).await?;
        match environment
            .stop
            .run_until_cancelled(snapshot::load(&mut instance.qmp, folder))
            .await
            .transpose()
        {
            Ok(loaded) => instance.keep_if(loaded).await,
            Err(cause) => {
                instance.discard().await;
                Err(storage::failed(folder)(cause))
            }
        }
    }

    async fn build(
        environment: &Environment,
        run: Run<'_>,
        place: Place<'_>,
        ports: &Ports,
    ) -> Result<Self, QemuError> {
        let cannot_run = |program: &Path, cause| QemuError::Spawn { program: program.to_owned(), cause };
        let has_tpm = run.startup.bios.tpm_state == Switch::Enabled;
        let tpm = has_tpm.then(|| Tpm::spawn(environment, place.folder)).transpose();
        let (tpm, tpm_socket) = tpm.map_err(|cause| cannot_run(&environment.host.swtpm, cause))?.unzip();
        let (qemu, channels) = match spawn_qemu(environment, run, &place, tpm_socket, &ports.streams) {
            Ok(spawned) => spawned,
            Err(cause) => {
                OptionFuture::from(tpm.map(Tpm::stop)).await;
                return Err(cannot_run(&environment.host.qemu, cause));
            }
        };
        // Its drives have their images from the start.
        let mut devices = run.startup.devices;
        devices.faults = Default::default();
        let mut instance = Self {
            qmp: Qmp::new(channels.qmp),
            qemu,
            tpm,
            devices,
            streams: ports.streams.clone(),
            taps: place.taps,
            serial_pipes: Some((channels.serial_output, channels.serial_input)),
            serial: None,
            _in_band: AbortOnDropHandle::new(tokio::spawn(in_band::carry(
                channels.in_band,
                ports.in_band.clone(),
            ))),
        };
        // At once, or output that nobody reads could hold up its start.
        if !place.resumes {
            instance.attach(&ports.console);
        }
        let set_up = async {
            instance.qmp.negotiate().await?;
            instance.change_devices(run.startup.devices).await
        };
        let set_up = environment.stop.run_until_cancelled(set_up).await;
        instance.keep_if(set_up).await
    }

    /// Makes its serial port the one that the console shows and types on.
    pub fn attach(&mut self, console: &Arc<Console>) {
        if let Some((output, input)) = self.serial_pipes.take() {
            self.serial =
                Some(AbortOnDropHandle::new(tokio::spawn(Arc::clone(console).attach(output, input))));
        }
    }

    async fn keep_if(self, outcome: Option<Result<(), QmpError>>) -> Result<Self, QemuError> {
        match outcome {
            Some(Ok(())) => Ok(self),
            Some(Err(cause)) => Err(self.fail(cause).await),
            None => {
                self.stop().await;
                Err(QemuError::Stopping)
            }
        }
    }

    /// Waits for the end of the run. It is cancel-safe.
    pub async fn ending(&mut self) -> End {
        tokio::select! {
            biased;
            ending = self.qmp.ending() => End::Qemu(ending),
            Some(()) = OptionFuture::from(self.tpm.as_mut().map(Tpm::failure)) => End::Tpm,
        }
    }

    /// Stops a run that has failed, and says what failed and why.
    pub async fn diagnose(mut self, end: End, environment: &Environment) -> Crash {
        // A QEMU that is told to end takes swtpm down first. But then it no longer answers.
        let asked = environment.stop.run_until_cancelled(self.qmp.run_state()).await;
        let (part, cause) = match (end, asked) {
            (End::Qemu(Ending::Lost(cause)), _) | (_, Some(Err(cause @ QmpError::Closed))) => {
                return Crash { part: FailedPart::Machine, cause: self.fail(cause).await.to_string() };
            }
            (End::Tpm, _) => {
                let exit = OptionFuture::from(self.tpm.as_mut().map(Tpm::exit)).await.flatten();
                let how = exit.map_or("gave up".into(), |exit| format!("exited ({exit})"));
                (FailedPart::Tpm, format!("its TPM failed: swtpm {how}"))
            }
            (End::Qemu(_), asked) => {
                let state = asked.and_then(Result::ok).unwrap_or_else(|| "unknown".into());
                let hint = if state == "io-error" { ", as it does when the host's disk is full" } else { "" };
                (FailedPart::Machine, format!("QEMU paused it in state {state}{hint}"))
            }
        };
        Crash { part, cause: format!("{cause}{}", self.stop().await) }
    }

    pub async fn change_devices(&mut self, wanted: Devices) -> Result<(), QmpError> {
        hotplug::change_devices(&mut self.qmp, &mut self.devices, wanted, &self.streams).await
    }

    /// Pauses the guest at a moment when it is not writing UEFI variables, or gives up after a while.
    ///
    /// arm64's firmware erases the whole store and writes it again for most changes, so a cut just then would
    /// lose the Secure Boot keys and the boot entries.
    pub async fn pause_between_flash_writes(&mut self, folder: &Path) {
        let pause = async {
            while let Ok(true) = self.qmp.pause().await {
                let written = tokio::fs::metadata(folder.join(files::VARIABLES)).await;
                let age = written.ok().and_then(|file| file.modified().ok()?.elapsed().ok());
                if age.is_none_or(|age| age >= FLASH_QUIET) || self.qmp.resume().await.is_err() {
                    return;
                }
                sleep(FLASH_QUIET / 2).await;
            }
        };
        let _ = timeout(FLASH_TIMEOUT, pause).await;
    }

    /// Cuts the power. Nothing that the guest was told is written can be lost by this: QEMU has no cache of
    /// its own for disks, and swtpm saves its state before it answers.
    pub async fn stop(self) -> Stderr {
        let qemu = self.qemu.kill().await;
        let swtpm = OptionFuture::from(self.tpm.map(Tpm::stop)).await.unwrap_or_default();
        // This run's output must be in the history before any of the next one's.
        let _ = timeout(DRAIN_TIMEOUT, OptionFuture::from(self.serial)).await;
        Stderr { qemu, swtpm }
    }

    /// Ends a run whose state and output are of no more use. The console hears nothing of it from this call on.
    pub fn discard(self) -> impl Future<Output = ()> + Send {
        let Self { qemu, tpm, .. } = self;
        async move {
            tokio::join!(qemu.kill(), OptionFuture::from(tpm.map(Tpm::discard)));
        }
    }

    /// Stops a run whose QMP has failed, and adds to that failure what the processes have to say about it.
    pub async fn fail(mut self, cause: QmpError) -> QemuError {
        // Killing a QEMU that is on its way out would hide how it meant to exit.
        let status = self.qemu.exit().await.map(|status| format!(" ({status})")).unwrap_or_default();
        QemuError::Qmp { cause, detail: format!("{status}{}", self.stop().await) }
    }
}

/// The processes' stderr. It displays as clauses to append to a message, or as nothing.
pub(super) struct Stderr {
    qemu: String,
    swtpm: String,
}

impl fmt::Display for Stderr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [("QEMU", &self.qemu), ("swtpm", &self.swtpm)]
            .into_iter()
            .filter(|(_, stderr)| !stderr.is_empty())
            .try_for_each(|(name, stderr)| write!(f, "; {name} said: {stderr}"))
    }
}
