//! The virtual machine.
//!
//! One task, the [`Supervisor`], owns it. That task takes one thing at a time, a request from its bounded
//! queue or the end of a run that QEMU announces, feeds it to the pure state machine that is drawn in
//! [`state`], and carries out what that decides. Everybody else holds a [`Vm`].
//!
//! Each boot is a new [`instance`] of QEMU, made as the [`setup`] says. What lasts from one to the next is in
//! [`storage`].

mod arguments;
mod commission;
mod hardware;
mod instance;
mod qmp;
mod screen;
mod setup;
mod state;
mod storage;
mod supervisor;
mod tpm;
mod uefi;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use playpen_api::runner::Accelerator;
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::hardware::Hardware;
pub(crate) use self::instance::Chassis;
pub(crate) use self::setup::{
    Bios, BootDevice, BootEnabled, BootMode, BootTarget, Indicator, IpVersion, KeyReset, NeedsUefi,
    SecureBoot, Setup, Switch,
};
pub(crate) use self::state::{Breakdown, Disc, Power, Reset, Status};
use self::state::{Event, State};
pub(crate) use self::supervisor::Supervisor;
use crate::console::Console;
use crate::event_log::EventLog;
use crate::trust::TrustStore;

/// The persistent TAP interface that QEMU opens as the machine's NIC.
pub(crate) const TAP: &str = "tap0";

/// Bounds the requests that wait for the supervisor.
const QUEUE: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot write {}: {cause}; the work folder must be writable and have room", path.display())]
    Storage { path: PathBuf, cause: io::Error },
    #[error("cannot use {} as UEFI's variable store: {problem}", path.display())]
    Variables { path: PathBuf, problem: String },
    #[error("cannot run {}: {cause}", program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    #[error("{cause}{detail}")]
    Qemu { cause: qmp::Error, detail: String },
    #[error("cannot read the screen: {0}")]
    Screen(io::Error),
    #[error(
        "KVM is required, but {0}. Use hosts with working KVM, or allow emulation with \
         --runner-accelerator=auto, or `machine.accelerator: auto` in a Pool"
    )]
    KvmRequired(String),
    #[error("{QUEUE} requests are already waiting for the machine")]
    Busy,
    #[error("the machine has changed since it was read")]
    Changed,
    #[error("the machine is not running")]
    NotRunning,
    #[error(transparent)]
    NeedsUefi(#[from] NeedsUefi),
    #[error("the runner is stopping")]
    Stopping,
}

impl From<qmp::Error> for Error {
    fn from(cause: qmp::Error) -> Self {
        Self::Qemu { cause, detail: String::new() }
    }
}

type Reply<T> = oneshot::Sender<Result<T, Error>>;

enum Request {
    /// With `only_if`, it is a compare-and-swap.
    Event {
        event: Event,
        only_if: Option<Status>,
        reply: Reply<()>,
    },
    Screen(Reply<screen::Picture>),
}

/// A handle to the machine.
///
/// A request that is dropped while it is in the queue is never carried out. One that has begun is finished.
#[derive(Clone)]
pub(crate) struct Vm {
    pub hardware: Hardware,
    pub console: Arc<Console>,
    pub log: Arc<EventLog>,
    /// The authorities that the firmware trusts when it boots over HTTPS.
    pub boot_trust: Arc<TrustStore>,
    /// The file that the drive reads while its disc is [`Disc::Present`].
    pub disc_path: PathBuf,
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<Status>,
}

impl Vm {
    /// Makes a machine that is off and blank, and is known to start. It answers once its supervisor runs.
    pub async fn commission(
        mut chassis: Chassis,
        accelerator: Accelerator,
    ) -> Result<(Self, Supervisor), Error> {
        let (accelerators, secure_boot) = commission::commission(&mut chassis, accelerator).await?;
        let state = State::new(Bios::factory(chassis.hardware.cores), secure_boot);
        let (requests, queue) = mpsc::channel(QUEUE);
        let (published, status) = watch::channel(state.status().clone());
        let vm = Self {
            hardware: chassis.hardware.clone(),
            console: Console::new(),
            log: Arc::default(),
            boot_trust: Arc::default(),
            disc_path: chassis.work_dir.join(storage::DISC),
            requests,
            status,
        };
        Ok((
            vm.clone(),
            Supervisor {
                chassis,
                accelerators,
                vm,
                state,
                instance: None,
                button_pressed: None,
                queue,
                published,
            },
        ))
    }

    /// The state after the last finished request or event. So a restart never shows as `Off`.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Returns once the machine is in the state asked for or, for a graceful reset, has been asked.
    pub async fn reset(&self, reset: Reset) -> Result<(), Error> {
        self.tell(Event::Reset(reset), None).await
    }

    /// Replaces the setup with what `choose` makes of the status, as one step. It may be called again.
    pub async fn configure<E: From<Error>>(
        &self,
        choose: impl Fn(&Status) -> Result<Setup, E>,
    ) -> Result<(), E> {
        loop {
            let status = self.status();
            let setup = choose(&status)?;
            setup.check().map_err(Error::from)?;
            match self.tell(Event::Configure(setup), Some(status)).await {
                Err(Error::Changed) => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Breaks or mends the parts that are named.
    pub async fn damage(&self, cable_pulled: Option<bool>, disk_failed: Option<bool>) -> Result<(), Error> {
        self.tell(Event::Damage { cable_pulled, disk_failed }, None).await
    }

    /// Never [`Error::Busy`]: a boot may be waiting for this, and the drive asks one thing at a time.
    pub async fn change_disc(&self, disc: Disc) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        let request = Request::Event { event: Event::Disc(disc), only_if: None, reply };
        self.requests.send(request).await.map_err(|_| Error::Stopping)?;
        answer.await.unwrap_or(Err(Error::Stopping))
    }

    /// The screen, as a PNG.
    pub async fn screenshot(&self) -> Result<Vec<u8>, Error> {
        self.request(Request::Screen).await?.into_png().await.map_err(Error::Screen)
    }

    async fn tell(&self, event: Event, only_if: Option<Status>) -> Result<(), Error> {
        self.request(|reply| Request::Event { event, only_if, reply }).await
    }

    async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.try_send(request(reply)).map_err(|refusal| match refusal {
            mpsc::error::TrySendError::Full(_) => Error::Busy,
            mpsc::error::TrySendError::Closed(_) => Error::Stopping,
        })?;
        answer.await.unwrap_or(Err(Error::Stopping))
    }
}
