//! `connect`: a command beside the cable of a claim that `alloc` made.

use std::{future::pending, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;
use playpen_client::Connection;

use super::{
    child::UserCommand,
    claim::{Key, key_store, lock},
    tunnel::{Tunnel, announce},
};
use crate::{
    flags::ServerFlags,
    process::{
        output,
        signals::{self, Signals},
    },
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
    server: ServerFlags,
}

impl Connect {
    pub async fn run(self) -> Result<ExitCode> {
        if let Some(code) = self.command.missing() {
            return Ok(code);
        }
        let client = self.server.client().await?;
        let key = &self.key.key;
        let store = key_store()?;
        let stored = store.entry_or_saved(&client, key).await?;
        let allocation = stored.allocation()?.with_context(|| {
            format!("this key has no machine of {} here; claim one with `playpen alloc`", client.server())
        })?;
        let _lock = lock(&stored)?;
        let private_key = stored.private_key()?;
        let mut options = self.tunnel.options();
        options.bridges = stored.bridges()?;
        if self.control_plane {
            let plane = store.entry_or_saved(&client, &key.for_control_plane()?).await?.allocation()?;
            options.control_plane = Some(plane.context(
                "this key has no control plane here; claim one with `playpen alloc --control-plane --key KEY/control-plane`",
            )?);
        }

        let mut signals = Signals::catch()?;
        let mut held = std::pin::pin!(async {
            let plane = async {
                match (key.for_control_plane(), &options.control_plane) {
                    (Ok(key), Some(plane)) => client.keep_alive(&key, plane).await,
                    _ => pending().await,
                }
            };
            tokio::select! {
                error = client.keep_alive(key, &allocation) => error,
                error = plane => error,
            }
        });
        let open = async {
            let connection = Connection::open(&allocation, &private_key, &options).await?;
            connection.snapshots()?.seed(&stored.seed()?, &output::transfers()).await?;
            anyhow::Ok(connection)
        };
        let connection = tokio::select! {
            signal = signals.next() => return Ok(signals::exit_code(signal.number)),
            connection = open => connection?,
            error = &mut held => return Err(error.into()),
        };
        announce(&options, &allocation, options.control_plane.as_ref(), &connection);
        let outcome = match self.command.start(|program| connection.command(program)) {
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
