//! The virtual machine.
//!
//! One task, the [`Supervisor`], owns it. That task takes one thing at a time, a request from its bounded
//! queue or the end of a run that QEMU announces, feeds it to the pure state machine that is drawn in
//! [`state`], and carries out what that decides. Everybody else holds a [`Vm`].
//!
//! Each power-on is a new [`instance`] of QEMU. What lasts from one to the next is in [`storage`].

mod arguments;
mod commission;
mod hardware;
mod instance;
mod process;
mod qmp;
mod state;
mod storage;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use self::arguments::Accelerator;
pub(crate) use self::hardware::Hardware;
pub(crate) use self::instance::Chassis;
use self::instance::Instance;
use self::qmp::Ending;
use self::state::{Action, Event, State};
pub(crate) use self::state::{BootChange, BootEnabled, BootOverride, BootTarget, Reset, Status};
use crate::console::Console;

/// The persistent TAP interface that QEMU opens as the machine's NIC.
pub(crate) const TAP: &str = "tap0";

/// Bounds the requests that wait for the supervisor.
const QUEUE: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot create {}: {cause}; the work folder must be writable and have room", path.display())]
    Storage { path: PathBuf, cause: io::Error },
    #[error("cannot run {}: {cause}", program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    #[error("{cause}{detail}")]
    Qemu { cause: qmp::Error, detail: String },
    #[error(
        "KVM is required, but {0}. Use hosts with working KVM, or allow emulation with \
         --runner-require-kvm=false"
    )]
    KvmRequired(String),
    #[error("{QUEUE} requests are already waiting for the machine")]
    Busy,
    #[error("the machine has changed since it was read")]
    Changed,
    #[error("the runner is stopping")]
    Stopping,
}

struct Request {
    event: Event,
    only_if: Option<Status>,
    reply: oneshot::Sender<Result<(), Error>>,
}

/// A handle to the machine.
///
/// A request that is dropped while it is in the queue is never carried out. One that has begun is finished.
#[derive(Clone)]
pub(crate) struct Vm {
    pub hardware: Hardware,
    pub console: Arc<Console>,
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<Status>,
}

impl Vm {
    /// Makes a machine that is off and blank, and is known to start. It answers once its supervisor runs.
    pub async fn commission(chassis: Chassis, require_kvm: bool) -> Result<(Self, Supervisor), Error> {
        let accelerator = commission::commission(&chassis, require_kvm).await?;
        let (state, console) = (State::default(), Console::new());
        let (requests, queue) = mpsc::channel(QUEUE);
        let (published, status) = watch::channel(state.status());
        let vm = Self { hardware: chassis.hardware.clone(), console: Arc::clone(&console), requests, status };
        Ok((vm, Supervisor { chassis, accelerator, console, state, instance: None, queue, published }))
    }

    /// The state after the last finished request or event. So a restart never shows as `Off`.
    pub fn status(&self) -> Status {
        *self.status.borrow()
    }

    /// Returns once the machine is in the state asked for or, for a graceful reset, has been asked.
    pub async fn reset(&self, reset: Reset) -> Result<(), Error> {
        self.request(Event::Reset(reset), None).await
    }

    /// With `only_if`, this is a compare-and-swap.
    pub async fn change_boot(&self, change: BootChange, only_if: Option<Status>) -> Result<(), Error> {
        self.request(Event::ChangeBoot(change), only_if).await
    }

    async fn request(&self, event: Event, only_if: Option<Status>) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.try_send(Request { event, only_if, reply }).map_err(|refusal| match refusal {
            mpsc::error::TrySendError::Full(_) => Error::Busy,
            mpsc::error::TrySendError::Closed(_) => Error::Stopping,
        })?;
        answer.await.unwrap_or(Err(Error::Stopping))
    }
}

pub(crate) struct Supervisor {
    chassis: Chassis,
    accelerator: Accelerator,
    console: Arc<Console>,
    state: State,
    instance: Option<Instance>,
    queue: mpsc::Receiver<Request>,
    published: watch::Sender<Status>,
}

impl Supervisor {
    /// Runs until the chassis's `stop`. When it returns, its processes have been reaped.
    pub async fn run(mut self) {
        loop {
            let ending = async {
                match &mut self.instance {
                    Some(instance) => instance.qmp.ending().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                // A request must not be judged by a run that has already ended.
                biased;
                () = self.chassis.stop.cancelled() => break,
                ending = ending => self.run_ended(ending).await,
                Some(request) = self.queue.recv() => self.serve(request).await,
            }
        }
        self.stop().await;
    }

    async fn serve(&mut self, Request { event, only_if, reply }: Request) {
        if reply.is_closed() {
            return;
        }
        let outcome = if only_if.is_some_and(|status| status != self.state.status()) {
            Err(Error::Changed)
        } else {
            tracing::info!(request = ?event, "the BMC asks");
            self.settle(event).await
        };
        // The caller may have given up by now.
        let _ = reply.send(outcome);
    }

    async fn run_ended(&mut self, ending: Ending) {
        let Some(mut instance) = self.instance.take() else { return };
        let event = if matches!(ending, Ending::Rebooted) { Event::Rebooted } else { Event::Halted };
        match ending {
            Ending::Rebooted | Ending::PoweredOff => {
                tracing::info!(?ending, "the guest ended its run");
                self.instance = Some(instance);
            }
            Ending::Paused => {
                let asked = self.chassis.stop.run_until_cancelled(instance.qmp.run_state()).await;
                let state = asked.and_then(Result::ok).unwrap_or_else(|| "unknown".into());
                let stderr = instance.stop().await;
                tracing::error!("the machine failed and is off: QEMU paused it in state {state}{stderr}");
            }
            Ending::Lost(cause) => {
                let error = instance.fail(cause).await;
                tracing::error!("the machine failed and is off: {error}");
            }
        }
        // Nobody waits for this, and a failure has been logged.
        let _ = self.settle(event).await;
    }

    /// Steps the state machine until it has nothing more to do, and then shows the result.
    async fn settle(&mut self, event: Event) -> Result<(), Error> {
        let mut outcome = Ok(());
        let mut next = Some(event);
        while let Some(action) = next.and_then(|event| self.state.step(event)) {
            next = match action {
                Action::Start(order) => {
                    // Not when the guest reboots itself: its last words may be what a caller waits for.
                    if matches!(event, Event::Reset(_)) {
                        self.console.mark_reset();
                    }
                    let started =
                        Instance::start(&self.chassis, self.accelerator, order, &self.console).await;
                    outcome = started.map(|instance| self.instance = Some(instance));
                    Some(if outcome.is_ok() { Event::Started } else { Event::StartFailed })
                }
                Action::Stop => {
                    self.stop().await;
                    Some(Event::Stopped)
                }
                Action::PressPowerButton => {
                    outcome = self.press_power_button().await;
                    None
                }
            };
        }
        self.published.send_replace(self.state.status());
        outcome.inspect_err(|error| tracing::error!(?event, "cannot change the machine's power: {error}"))
    }

    async fn stop(&mut self) {
        if let Some(instance) = self.instance.take() {
            let stderr = instance.stop().await;
            tracing::debug!("QEMU has gone{stderr}");
        }
    }

    async fn press_power_button(&mut self) -> Result<(), Error> {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        match self.chassis.stop.run_until_cancelled(instance.qmp.press_power_button()).await {
            Some(pressed) => pressed.map_err(|cause| Error::Qemu { cause, detail: String::new() }),
            None => Err(Error::Stopping),
        }
    }
}
