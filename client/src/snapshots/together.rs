//! Takes several machines through a save or a restore, a step at a time.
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
    Bmc, Error, Refused, Result,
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

pub(super) async fn run(machines: &[Bmc<'_>], part: &str) -> Result<()> {
    let mut sockets = open_all(machines, part).await?;
    for step in Step::ALL {
        if let Err(error) = take_all(machines, &mut sockets, step).await {
            return Err(match error {
                Error::Bmc(cause) if machines.len() > 1 && step == Step::Commit => {
                    Error::Bmc(format!("{cause}; the other machines may have done it, so do it again"))
                }
                error => error,
            });
        }
    }
    Ok(())
}

/// It holds none while it waits for one that is busy, so two callers cannot deadlock.
async fn open_all(machines: &[Bmc<'_>], part: &str) -> Result<Vec<Socket>> {
    let open = async |bmc: &Bmc<'_>| {
        bmc.open_socket(&bmc.below_system(part))
            .await
            .map(|(socket, _)| socket)
            .map_err(|error| blame(bmc, error))
    };
    while_busy(|| try_join_all(machines.iter().map(open)), || rand::random_range(50..500)).await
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
async fn take_all(machines: &[Bmc<'_>], sockets: &mut [Socket], step: Step) -> Result<()> {
    let mut answers =
        FuturesUnordered::from_iter(machines.iter().zip(sockets).map(|(bmc, socket)| async move {
            take(socket, step).await.map(|()| socket).map_err(|error| blame(bmc, error))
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
