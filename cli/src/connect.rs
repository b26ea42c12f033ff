//! `connect`: a command beside the cable of a claim that `alloc` made.

use std::{future::pending, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;
use playpen_api::{Allocation, IdempotencyKey};
use playpen_client::{Client, Connection, Error, StoredKey};

use crate::{
    child::UserCommand,
    claims::{Key, Server, key_store, lock},
    signals::{self, Signals},
    tunnel::Tunnel,
};

/// Run a command beside the cable of the machines from `playpen alloc`
///
/// The command is run as by `playpen run`. Meanwhile the claim is renewed, for the lifetime that it was made
/// with. It is not released.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen connect --key job-42 -- playpen power on")]
pub struct Connect {
    #[command(flatten)]
    key: Key,
    /// Bring the guests the control plane that `playpen alloc` claimed with the key KEY/control-plane
    #[arg(long)]
    control_plane: bool,
    #[command(flatten)]
    command: UserCommand,
    #[command(flatten)]
    tunnel: Tunnel,
    #[command(flatten)]
    server: Server,
}

impl Connect {
    pub async fn run(self) -> Result<ExitCode> {
        if let Some(code) = self.command.missing() {
            return Ok(code);
        }
        let client = self.server.client().await?;
        let key = &self.key.key;
        let stored = entry(&client, key).await?;
        let allocation = stored.allocation()?.with_context(|| {
            format!("this key has no machine of {} here; claim one with `playpen alloc`", client.server())
        })?;
        let _lock = lock(&stored)?;
        let private_key = stored.private_key()?;
        let mut options = self.tunnel.options();
        if self.control_plane {
            let plane = entry(&client, &key.for_control_plane()?).await?.allocation()?;
            options.control_plane = Some(plane.context(
                "this key has no control plane here; claim one with `playpen alloc --control-plane --key KEY/control-plane`",
            )?);
        }

        let mut signals = Signals::catch()?;
        let mut held = std::pin::pin!(async {
            let plane = async {
                match (key.for_control_plane(), &options.control_plane) {
                    (Ok(key), Some(plane)) => keep_alive(&client, &key, plane).await,
                    _ => pending().await,
                }
            };
            tokio::select! {
                error = keep_alive(&client, key, &allocation) => error,
                error = plane => error,
            }
        });
        let connection = tokio::select! {
            signal = signals.next() => return Ok(signals::exit_code(signal.number)),
            connection = Connection::open(&allocation, &private_key, &options) => connection?,
            error = &mut held => return Err(error.into()),
        };
        self.tunnel.announce(&allocation, options.control_plane.as_ref(), &connection);
        let outcome = match self.command.start(&connection) {
            Ok(running) => {
                let lost = async {
                    tokio::select! {
                        error = connection.failed() => error,
                        error = held => error,
                    }
                };
                running.wait(lost, &mut signals).await
            }
            Err(code) => Ok(code),
        };
        connection.close().await;
        outcome
    }
}

/// The key's place in the store. A tunnel needs no server, so an outage does not keep a saved claim from being found.
async fn entry(client: &Client, key: &IdempotencyKey) -> Result<StoredKey> {
    let store = key_store()?;
    match store.entry(client, key).await {
        Err(error) if matches!(error, Error::Unreachable { .. }) || error.code() >= Some(500) => {
            let saved = store.saved_entry(client, key);
            if saved.allocation()?.is_some() { Ok(saved) } else { Err(error.into()) }
        }
        found => Ok(found?),
    }
}

async fn keep_alive(client: &Client, key: &IdempotencyKey, allocation: &Allocation) -> Error {
    match &allocation.claim {
        Some(claim) => client.keep_alive(key, claim).await,
        // Other servers of this protocol have no leases.
        None => pending().await,
    }
}
