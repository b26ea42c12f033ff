//! The task that owns the machine, and carries out what its state machine decides.

use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::arguments::Run;
use super::commission::Accelerators;
use super::instance::{Chassis, End, Instance};
use super::qmp::Ending;
use super::setup::{BootPlan, SecureBoot};
use super::state::{Action, Event, Reset, State, Status};
use super::{Error, Request, Vm, screen, uefi};
use crate::console::Mark;
use crate::event_log::Severity;

/// How long a shutdown may take and still count as the answer to a `GracefulRestart`.
const BUTTON_PATIENCE: Duration = Duration::from_secs(5 * 60);

pub(crate) struct Supervisor {
    pub(super) chassis: Chassis,
    pub(super) accelerators: Accelerators,
    pub(super) vm: Vm,
    pub(super) state: State,
    pub(super) instance: Option<Instance>,
    pub(super) button_pressed: Option<Instant>,
    pub(super) queue: mpsc::Receiver<Request>,
    pub(super) published: watch::Sender<Status>,
}

impl Supervisor {
    /// Runs until the chassis's `stop`. When it returns, its processes have been reaped.
    pub async fn run(mut self) {
        loop {
            let ending = async {
                match &mut self.instance {
                    Some(instance) => instance.ending().await,
                    None => std::future::pending().await,
                }
            };
            let ignored = OptionFuture::from(self.button_pressed.map(|at| sleep_until(at + BUTTON_PATIENCE)));
            tokio::select! {
                // A request must not be judged by a run that has already ended.
                biased;
                () = self.chassis.stop.cancelled() => break,
                ending = ending => self.run_ended(ending).await,
                Some(()) = ignored => {
                    self.button_pressed = None;
                    self.state.step(Event::ButtonIgnored);
                }
                Some(request) = self.queue.recv() => self.serve(request).await,
            }
        }
        self.stop().await;
    }

    /// The caller may have given up, before or after.
    async fn serve(&mut self, request: Request) {
        match request {
            Request::Event { reply, .. } if reply.is_closed() => {}
            Request::Event { only_if: Some(status), reply, .. } if status != *self.state.status() => {
                let _ = reply.send(Err(Error::Changed));
            }
            Request::Event { event: Event::Reset(Reset::Nmi), reply, .. } if self.instance.is_none() => {
                let _ = reply.send(Err(Error::NotRunning));
            }
            Request::Event { event, reply, .. } => {
                if let Event::Reset(reset) = event {
                    self.vm.log.add(Severity::Ok, format!("The BMC was asked for {reset:?}."));
                }
                let _ = reply.send(self.settle(event).await);
            }
            Request::Screen(reply) => {
                let folder = self.chassis.work_dir.clone();
                let _ = reply
                    .send(self.with_instance(async |run| screen::capture(&mut run.qmp, &folder).await).await);
            }
        }
    }

    async fn run_ended(&mut self, end: End) {
        let (event, message) = match end {
            End::Qemu(Ending::Rebooted) => (Event::Rebooted, "The guest rebooted.".into()),
            End::Qemu(Ending::PoweredOff) => (Event::PoweredOff, "The guest powered off.".into()),
            failure => {
                let Some(instance) = self.instance.take() else { return };
                let (part, cause) = instance.examine(failure, &self.chassis).await;
                (Event::Crashed(part), format!("The machine failed and is off: {cause}"))
            }
        };
        let severity = if matches!(event, Event::Crashed(_)) { Severity::Critical } else { Severity::Ok };
        self.vm.log.add(severity, message);
        // Nobody waits for this, and a failure has been logged.
        let _ = self.settle(event).await;
    }

    /// Steps the state machine until it has nothing more to do, and then shows the result.
    async fn settle(&mut self, event: Event) -> Result<(), Error> {
        let mark = match event {
            Event::Reset(reset) => reset.mark(self.state.status().power),
            Event::Rebooted | Event::PoweredOff | Event::Crashed(_) => Some(Mark::Turn),
            _ => None,
        };
        // Before the guest can answer.
        self.mark_console(mark);
        let mut outcome = Ok(());
        let mut action = self.state.step(event);
        while let Some(this) = action.take() {
            match this {
                Action::Start(plan) => {
                    let started = self.start(plan).await;
                    action = self
                        .state
                        .step(started.as_ref().map_or(Event::StartFailed, |found| Event::Started(*found)));
                    outcome = started.map(drop);
                }
                Action::Stop => {
                    if let Some(instance) = &mut self.instance {
                        instance.pause_between_flash_writes(&self.chassis.work_dir).await;
                    }
                    self.stop().await;
                    // The guest has gone on printing until now.
                    self.mark_console(mark);
                    action = self.state.step(Event::Stopped(uefi::secure_boot(&self.chassis).await));
                }
                Action::PressPowerButton => {
                    self.button_pressed = Some(Instant::now());
                    outcome = self.with_instance(async |run| Ok(run.qmp.press_power_button().await?)).await;
                }
                Action::Interrupt => {
                    outcome = self.with_instance(async |run| Ok(run.qmp.interrupt().await?)).await
                }
                Action::ChangeDevices => {
                    let devices = self.state.status().devices;
                    outcome = self.with_instance(async |run| Ok(run.change_devices(devices).await?)).await;
                }
            }
        }
        self.published.send_replace(self.state.status().clone());
        if let Err(error) = &outcome
            && !matches!(error, Error::Stopping)
        {
            self.vm.log.add(Severity::Critical, format!("The machine did not do as it was asked: {error}"));
        }
        outcome
    }

    fn mark_console(&self, mark: Option<Mark>) {
        if let Some(mark) = mark {
            self.vm.console.mark(mark);
        }
    }

    async fn start(&mut self, plan: BootPlan) -> Result<SecureBoot, Error> {
        let secure_boot = uefi::prepare(&self.chassis, &plan, &self.vm.boot_trust, &self.vm.log).await?;
        let accelerator = self.accelerators.for_boot(&self.chassis, plan.bios, secure_boot);
        let run = Run { accelerator, bios: plan.bios, order: &plan.order, secure_boot };
        let devices = self.state.status().devices;
        self.instance = Some(Instance::start(&self.chassis, run, devices, &self.vm.console).await?);
        Ok(secure_boot)
    }

    async fn stop(&mut self) {
        if let Some(instance) = self.instance.take() {
            let stderr = instance.stop().await;
            tracing::debug!("QEMU has gone{stderr}");
        }
    }

    async fn with_instance<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Instance) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let instance = self.instance.as_mut().ok_or(Error::NotRunning)?;
        self.chassis.stop.run_until_cancelled(work(instance)).await.unwrap_or(Err(Error::Stopping))
    }
}
