//! The task that owns the machine. It takes one thing at a time, a request from its queue or the end of a boot, feeds
//! that to the state machine, and has the hypervisor carry out what is decided.

pub(super) mod handle;
mod hold;
pub(super) mod request;
pub(super) mod state;

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use playpen_api::Architecture;
use playpen_diagnosis::Fact;
use playpen_tunnel::{Cable, Responder};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::boot::bios::Bios;
use super::boot::plan::{BootPlan, Launch};
use super::boot::setup::SecureBoot;
use super::boot::static_address;
use super::console::{Mark, Screen};
use super::error::MachineError;
use super::events::{self, Boot, Event, EventStream};
use super::hypervisor::{Crash, Exit, Hypervisor, PreparedFirmware, Startup};
use super::management::trust::TrustStore;
use super::management::version::Component;
use super::management::watchdog::{Alarm, TimeoutAction, Watchdog};
use super::ports::Ports;
use super::status::Status;
use super::storage::Storage;
use super::supervisor::request::Request;
use super::supervisor::state::{Action, Input, Reset, State};
use crate::store::Disk;

/// How long a shutdown may take and still count as the answer to a `GracefulRestart`.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// How soon the BMC shows a change that the guest has made to the boot order.
const BOOT_ORDER_POLL: Duration = Duration::from_millis(100);

/// Bounds a look at the screen that nobody has asked for, and that holds up all who have asked for something.
const GLANCE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor<H> {
    pub(super) architecture: Architecture,
    /// What the machine showed as it went off.
    pub(super) last_screen: Option<Arc<Screen>>,
    pub(super) hypervisor: H,
    pub(super) state: State,
    /// That of the latest boot.
    pub(super) launch: Launch,
    pub(super) button_pressed: Option<Instant>,
    pub(super) queue: mpsc::Receiver<Request>,
    pub(super) published: watch::Sender<Status>,
    /// One for each NIC.
    pub(super) cables: Vec<Cable>,
    pub(super) ports: Ports,
    pub(super) storage: Storage,
    pub(super) watchdog: Arc<Watchdog>,
    pub(super) events: Arc<EventStream>,
    pub(super) boot_trust: Arc<TrustStore>,
    pub(super) stop: CancellationToken,
}

impl<H: Hypervisor> Supervisor<H> {
    /// Runs until it is told to stop. When it returns, nothing of the machine is left running.
    pub async fn run(mut self) {
        let mut poll = interval(BOOT_ORDER_POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let ignored =
                OptionFuture::from(self.button_pressed.map(|at| sleep_until(at + SHUTDOWN_TIMEOUT)));
            tokio::select! {
                // A request must not be judged by a boot that has already ended.
                biased;
                () = self.stop.cancelled() => break,
                exit = self.hypervisor.exit() => self.handle_exit(exit).await,
                Some(()) = ignored => {
                    self.button_pressed = None;
                    self.state.step(Input::ButtonIgnored);
                }
                alarm = self.watchdog.alarm() => self.handle_alarm(alarm).await,
                Some(request) = self.queue.recv() => self.serve(request).await,
                _ = poll.tick(), if self.state.is_running() => {
                    if self.read_boot_order().await {
                        self.published.send_replace(self.state.status().clone());
                    }
                }
            }
        }
        self.hypervisor.kill().await;
    }

    /// Returns whether there was news.
    async fn read_boot_order(&mut self) -> bool {
        let order = self.hypervisor.changed_boot_order().await;
        order.map(|order| self.state.step(Input::BootOrder(order))).is_some()
    }

    /// Whoever asked may have given up, before or after.
    async fn serve(&mut self, request: Request) {
        match request {
            Request::Input { reply, .. } if reply.is_closed() => {}
            Request::Input { only_if: Some(status), reply, .. } if *status != *self.state.status() => {
                let _ = reply.send(Err(MachineError::Changed));
            }
            Request::Input { input: Input::Reset(Reset::Nmi), reply, .. } if !self.state.is_running() => {
                let _ = reply.send(Err(MachineError::NotRunning));
            }
            Request::Input { input, reply, .. } => {
                self.record_request(&input);
                let _ = reply.send(self.settle(input).await);
            }
            Request::Screen(reply) => {
                let _ = reply.send(self.hypervisor.capture_screen().await);
            }
            Request::LatestScreen(reply) => {
                let screen =
                    if self.state.is_running() { self.glance().await } else { self.last_screen.clone() };
                let _ = reply.send(screen.ok_or(MachineError::NotRunning));
            }
            Request::Keys(inputs, reply) => {
                self.mark_console(Some(Mark::Turn));
                let _ = reply.send(self.hypervisor.send_inputs(&inputs).await);
            }
            Request::Break(reply) => _ = reply.send(self.hypervisor.send_break().await),
            Request::Nothing(reply) => _ = reply.send(Ok(())),
            Request::Storage(_, reply) if reply.is_closed() => {}
            Request::Storage(change, reply) => {
                let mut raid = self.state.status().raid.clone();
                let outcome = self.storage.change(change, self.state.status(), &mut raid);
                let _ = reply.send(self.settle(Input::Raid(raid)).await.and(outcome));
            }
            Request::CopyDisk(slot, reply) => {
                _ = reply.send(self.storage.bay(slot).map(|bay| bay.disk.lock().clone()))
            }
            Request::PutDisk(.., reply) if reply.is_closed() => {}
            Request::PutDisk(slot, disk, reply) => _ = reply.send(self.put_disk(slot, disk)),
            Request::Platform(bios, secure_boot, reply) => {
                let _ = reply.send(self.hypervisor.platform(&bios, secure_boot).await);
            }
            Request::Hold(orders) => self.hold(orders).await,
        }
    }

    async fn glance(&mut self) -> Option<Arc<Screen>> {
        timeout(GLANCE_TIMEOUT, self.hypervisor.capture_screen()).await.ok()?.ok().map(Arc::new)
    }

    fn put_disk(&self, slot: usize, disk: Disk) -> Result<(), MachineError> {
        self.state.status().check_off()?;
        let bay = self.storage.bay(slot)?;
        if bay.info.size_bytes != disk.size() {
            return Err(MachineError::Snapshot(format!("disk {slot} has changed its size meanwhile")));
        }
        *bay.disk.lock() = disk;
        self.events.record(Event::DiskImported(slot));
        Ok(())
    }

    /// The drive and the fault injector record their own requests, of which they know more.
    fn record_request(&self, input: &Input) {
        match input {
            Input::Reset(reset) => self.events.record(Event::ResetRequested(*reset)),
            Input::Configure(setup) => {
                for event in events::of_setup_change(&self.state.status().setup, setup) {
                    self.events.record(event);
                }
            }
            _ => {}
        }
    }

    async fn handle_exit(&mut self, exit: Exit<H::Symptom>) {
        let (input, event) = match exit {
            Exit::Rebooted => (Input::Rebooted, Event::GuestRebooted),
            Exit::PoweredOff => (Input::PoweredOff, Event::GuestPoweredOff),
            Exit::Crashed(symptom) => {
                let Crash { part, cause } = self.hypervisor.diagnose(symptom).await;
                (Input::Crashed(part), Event::Crashed { cause })
            }
        };
        self.events.record(event);
        // Nobody waits for this, and a failure has been recorded.
        let _ = self.settle(input).await;
    }

    async fn handle_alarm(&mut self, alarm: Alarm) {
        let reset = match alarm {
            Alarm::Warning => Reset::Nmi,
            Alarm::Timeout(settings) => {
                self.events.record(Event::WatchdogExpired(settings));
                match settings.action {
                    TimeoutAction::None => return,
                    TimeoutAction::Reset => Reset::ForceRestart,
                    TimeoutAction::PowerOff => Reset::ForceOff,
                    TimeoutAction::PowerCycle => Reset::PowerCycle,
                }
            }
        };
        if self.state.is_running() {
            // To a wait on the console it is the guest's own doing, whose last words must stay open.
            let _ = self.settle_as(Input::Reset(reset), Some(Mark::Turn)).await;
        }
    }

    /// Steps the state machine until it has nothing more to do, and then shows the result.
    async fn settle(&mut self, input: Input) -> Result<(), MachineError> {
        let mark = match input {
            Input::Reset(reset) => reset.mark(self.state.status().power),
            Input::Rebooted | Input::PoweredOff | Input::Crashed(_) => Some(Mark::Turn),
            _ => None,
        };
        self.settle_as(input, mark).await
    }

    async fn settle_as(&mut self, input: Input, mark: Option<Mark>) -> Result<(), MachineError> {
        // Before the guest can answer.
        self.mark_console(mark);
        let keeps_power =
            self.state.is_running() && matches!(input, Input::Rebooted | Input::Reset(Reset::ForceRestart));
        let cuts_power = matches!(input, Input::Reset(Reset::ForceOff | Reset::PowerCycle));
        let stays_off = matches!(input, Input::Reset(Reset::ForceOff) | Input::PoweredOff);
        let was_waiting = self.state.is_waiting_for_disc();

        let mut outcome = Ok(());
        let mut next = self.state.step(input);
        while let Some(action) = next.take() {
            match action {
                Action::Start(plan) => {
                    self.last_screen = None;
                    let started = self.start(&plan, keeps_power).await;
                    if let Err(error) = &started {
                        self.events.timeline.note(Fact::Crashed(error.to_string()));
                    }
                    next = self.state.step(match &started {
                        Ok(secure_boot) => Input::Started(*secure_boot),
                        Err(_) => Input::StartFailed,
                    });
                    outcome = started.map(drop);
                }
                Action::Stop => {
                    if stays_off {
                        self.last_screen = self.glance().await;
                    }
                    let secure_boot = self.hypervisor.stop().await;
                    self.watchdog.stop();
                    if cuts_power {
                        self.events.record(Event::PowerCut);
                    }
                    // The guest has gone on printing until now.
                    self.mark_console(mark);
                    self.read_boot_order().await;
                    next = self.state.step(Input::Stopped(secure_boot));
                }
                Action::PressPowerButton => {
                    self.button_pressed = Some(Instant::now());
                    outcome = self.hypervisor.press_power_button().await;
                }
                Action::Interrupt => outcome = self.hypervisor.interrupt().await,
                Action::ChangeDevices => {
                    outcome = self.hypervisor.change_devices(self.state.status().devices_of_guest()).await
                }
            }
        }

        self.published.send_replace(self.state.status().clone());
        if self.state.is_waiting_for_disc() && !was_waiting {
            self.events.record(Event::BootWaitsForImage);
        }
        if let Err(error) = &outcome
            && !matches!(error, MachineError::Stopping)
        {
            self.events.record(Event::RequestFailed { cause: error.to_string() });
        }
        outcome
    }

    fn mark_console(&self, mark: Option<Mark>) {
        if let Some(mark) = mark {
            self.ports.console.mark(mark);
        }
    }

    fn answer_for_static_addresses(&self, bios: &Bios) {
        for (cable, &addressing) in self.cables.iter().zip(&bios.addressing) {
            let responder: Responder = Box::new(move |frame| static_address::answer(&addressing, frame));
            cable.set_responder((addressing.is_static() && self.launch.has_uri).then_some(responder));
        }
    }

    async fn start(&mut self, plan: &BootPlan, keeps_power: bool) -> Result<SecureBoot, MachineError> {
        let mut raid = self.state.status().raid.clone();
        self.storage.apply_pending(&mut raid);
        self.state.step(Input::Raid(raid));
        // A task that has ended must not be ahead of its volume.
        self.published.send_modify(|status| status.raid.clone_from(&self.state.status().raid));

        let authorities = self.boot_trust.authorities();
        let PreparedFirmware { secure_boot, reset_cause } =
            self.hypervisor.prepare_firmware(plan, &authorities).await?;
        if let Some(cause) = reset_cause {
            self.events.record(Event::UefiVariablesReset { cause });
        }
        self.launch = plan.launch();
        self.answer_for_static_addresses(&plan.bios);
        let status = self.state.status();
        let version = status.flashed_bios;
        let startup = Startup {
            bios: &plan.bios,
            bios_version: version,
            secure_boot,
            launch: &self.launch,
            devices: status.devices_of_guest(),
            bays: &self.storage.bays,
        };
        self.hypervisor.start(startup, &self.ports).await?;

        if version != status.bios_version {
            self.events.record(Event::FirmwareUpdated { component: Component::Bios, version });
        }
        let boot = Boot {
            mode: plan.bios.boot_mode,
            secure_boot,
            target: plan.target,
            architecture: self.architecture,
            has_uri: self.launch.has_uri,
        };
        self.events.record(if keeps_power { Event::Restarted(boot) } else { Event::PoweredOn(boot) });
        Ok(secure_boot)
    }
}
