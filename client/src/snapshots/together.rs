//! Takes several machines, and a control plane, through a save or a restore, a step at a time.
//!
//! Each has a WebSocket for it. A machine whose socket closes before the commit goes on as it was, so to give up, or to
//! be killed, is to undo.

use std::time::Duration;

use futures::{SinkExt, StreamExt, future::try_join_all, stream::FuturesUnordered};
use playpen_api::snapshot::{SNAPSHOTS, Step, check_name};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    Bmc, ControlPlaneApi, Error, Refused, Result,
    bmc::{CALL_TIMEOUT, Socket, failed, silent},
    error::printable,
};

/// How long a machine may take to write or to load its memory.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Below a System.
pub(super) fn path_of(name: &str) -> Result<String> {
    check_name(name).map_err(|invalid| Error::Option(invalid.to_string()))?;
    Ok(format!("{SNAPSHOTS}/{name}"))
}

/// Names the machine that an error is of.
pub(super) fn blame(bmc: &Bmc<'_>, error: Error) -> Error {
    let name = &bmc.hardware().name;
    match error {
        Error::BmcRefused(Refused { code: 404, .. }) => Error::Bmc(format!(
            "{name} has a runner from before snapshots; an administrator can upgrade its pool"
        )),
        Error::BmcRefused(refused) => {
            Error::BmcRefused(Refused { message: format!("{name}: {}", refused.message), ..refused })
        }
        Error::Bmc(message) => Error::Bmc(format!("{name}: {message}")),
        other => other,
    }
}

/// One that takes the steps.
#[derive(Clone, Copy)]
enum Party<'a> {
    Machine(&'a Bmc<'a>),
    ControlPlane(&'a ControlPlaneApi<'a>),
}

impl Party<'_> {
    async fn open(self, part: &str) -> Result<Socket> {
        match self {
            Self::Machine(bmc) => bmc.open_socket(&bmc.below_system(part)).await.map(|(socket, _)| socket),
            Self::ControlPlane(plane) => plane.open_socket(part).await,
        }
        .map_err(|error| self.blame(error))
    }

    fn blame(self, error: Error) -> Error {
        match (self, error) {
            (Self::Machine(bmc), error) => blame(bmc, error),
            (Self::ControlPlane(_), Error::Bmc(cause)) => Error::ControlPlane(cause),
            (Self::ControlPlane(_), error) => error,
        }
    }
}

pub(super) async fn run(
    machines: &[Bmc<'_>],
    control_plane: Option<&ControlPlaneApi<'_>>,
    part: &str,
) -> Result<()> {
    let parties =
        Vec::from_iter(machines.iter().map(Party::Machine).chain(control_plane.map(Party::ControlPlane)));
    // It holds none while it waits for one that is busy, so two callers cannot deadlock.
    let open_all = || try_join_all(parties.iter().map(|party| party.open(part)));
    let mut sockets = while_busy(open_all, || rand::random_range(50..500)).await?;
    for step in Step::ALL {
        if let Err(error) = take_all(&parties, &mut sockets, step).await {
            return Err(match error {
                Error::Bmc(cause) if parties.len() > 1 && step == Step::Commit => {
                    Error::Bmc(format!("{cause}; the other machines may have done it, so do it again"))
                }
                error => error,
            });
        }
    }
    Ok(())
}

/// Tries again while a BMC says that it is busy, each time after that many milliseconds.
pub(super) async fn while_busy<T, F: Future<Output = Result<T>>>(
    attempt: impl Fn() -> F,
    pause: impl Fn() -> u64,
) -> Result<T> {
    let deadline = Instant::now() + CALL_TIMEOUT;
    loop {
        match attempt().await {
            Err(Error::BmcRefused(Refused { code: 503, .. })) if Instant::now() < deadline => {
                sleep(Duration::from_millis(pause())).await;
            }
            outcome => return outcome,
        }
    }
}

/// Those that have answered are kept from giving up until all have.
async fn take_all(parties: &[Party<'_>], sockets: &mut [Socket], step: Step) -> Result<()> {
    let mut answers =
        FuturesUnordered::from_iter(parties.iter().zip(sockets).map(|(party, socket)| async move {
            take(socket, step).await.map(|()| socket).map_err(|error| party.blame(error))
        }));
    let mut idle: Vec<&mut Socket> = Vec::new();
    let mut pings = tokio::time::interval_at(Instant::now() + Step::PATIENCE / 4, Step::PATIENCE / 4);
    loop {
        tokio::select! {
            answer = answers.next() => match answer {
                Some(socket) => idle.push(socket?),
                None => return Ok(()),
            },
            _ = pings.tick() => for socket in &mut idle {
                socket.send(Message::Ping(Default::default())).await.map_err(failed)?;
            },
        }
    }
}

async fn take(socket: &mut Socket, step: Step) -> Result<()> {
    let exchange = async {
        socket.send(Message::text(json!(step).to_string())).await.map_err(failed)?;
        loop {
            let message = socket.next().await.ok_or_else(|| failed("it has hung up"))?.map_err(failed)?;
            if let Message::Text(text) = message {
                let failure: Option<String> = serde_json::from_str(&text).map_err(failed)?;
                return failure.map_or(Ok(()), |failure| Err(Error::Bmc(printable(&failure))));
            }
        }
    };
    let patience = if step == Step::Prepare { PREPARE_TIMEOUT } else { CALL_TIMEOUT };
    timeout(patience, exchange).await.unwrap_or_else(|_| Err(silent()))
}
