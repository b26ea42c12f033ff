//! `run` and `connect`: a command beside a machine's cable.

use std::{fs::File, future::pending, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgMatches, Args, parser::ValueSource};
use playpen_api::{Allocation, Architecture, IdempotencyKey};
use playpen_client::{ClaimOptions, Client, Connection, StoredKey};

use crate::{
    child::UserCommand,
    claims::{Choice, Key, Server, stored_key},
    embedded::Embedded,
    logging::Log,
    output::{self, progress},
    settings::Machines,
    signals::{self, Signals},
    tunnel::Tunnel,
    values::{self, variable},
};

/// Claim a machine, run a command beside its cable, and give it back
///
/// The command runs in a network namespace that holds the machine's link and reaches its BMC, and
/// nothing else unless asked. It gets PLAYPEN_INTERFACE, PLAYPEN_GATEWAY_IP, PLAYPEN_GUEST_IP, PLAYPEN_GUEST_MAC,
/// PLAYPEN_REDFISH_URL, PLAYPEN_REDFISH_USERNAME, PLAYPEN_REDFISH_PASSWORD, and the files
/// PLAYPEN_REDFISH_CA and PLAYPEN_ALLOC.
///
/// The exit code is the command's, or 125 if Playpen failed.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen run --local -- sh -c 'playpen power on && playpen console'")]
pub struct Run {
    /// Start a private server and its machine on this host
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "pool"])]
    pub local: bool,
    /// The claim's idempotency key [default: random]
    ///
    /// With it, a run that was killed gets its machine back from a shared server while the lease lasts.
    /// After that the key is refused for an hour, or until `playpen dealloc`.
    #[arg(long, env = variable("PLAYPEN_KEY"), hide_env_values = true)]
    key: Option<IdempotencyKey>,
    #[command(flatten)]
    choice: Choice,
    /// How long the claim outlives this program, if that is killed or cut off from the server
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = values::lifetime)]
    lease: u32,
    #[command(flatten)]
    command: UserCommand,
    #[command(flatten)]
    tunnel: Tunnel,
    #[command(flatten)]
    server: Server,
    #[command(flatten, next_help_heading = "With --local")]
    machines: Machines,
}

impl Run {
    pub async fn run(self, matches: &ArgMatches, log: &Log) -> Result<ExitCode> {
        if !self.local {
            refuse_machine_flags(matches)?;
        }
        if let Some(code) = self.command.missing() {
            return Ok(code);
        }
        let mut signals = Signals::catch()?;
        let mut options = ClaimOptions::default();
        (options.architecture, options.pool) = (self.choice.arch, self.choice.pool.clone());
        (options.wait, options.lease) =
            (Duration::from_secs(self.choice.wait.into()), Duration::from_secs(self.lease.into()));
        options.key = self.key.clone().unwrap_or(options.key);
        if self.local {
            ensure!(self.choice.wait > 0, "--wait: cannot be 0 with --local, whose machine has to start");
            let architecture = *options.architecture.get_or_insert(Architecture::host().unwrap_or_default());
            let server = Embedded::start(architecture, &self.machines, log).await?;
            progress("starting a machine on this host");
            let outcome = tokio::select! {
                outcome = self.lend(&server.client, &options, None, &mut signals) => outcome,
                failure = server.failure() => Err(anyhow!("the machine did not start: {failure}")),
            };
            server.stop().await?;
            return outcome;
        }
        let client = match signals.race(self.server.client()).await {
            Ok(client) => client?,
            Err(code) => return Ok(code),
        };
        // Nobody can ask for a random key's machine again, so its private key need not be kept.
        let stored = self.key.as_ref().map(|key| stored_key(&client, key)).transpose()?;
        let _lock = stored.as_ref().map(lock).transpose()?;
        if let Some(stored) = &stored {
            options.private_key = stored.private_key()?;
        }
        self.lend(&client, &options, stored.as_ref(), &mut signals).await
    }

    async fn lend(
        &self,
        client: &Client,
        options: &ClaimOptions,
        stored: Option<&StoredKey>,
        signals: &mut Signals,
    ) -> Result<ExitCode> {
        let (outcome, released) = match signals.race(client.claim_with(options, &self.tunnel.options())).await
        {
            Ok(machine) => {
                let machine = machine?;
                self.tunnel.announce(machine.allocation(), machine.connection());
                let outcome = self.command.run(machine.connection(), machine.lost(), signals).await;
                (outcome, signals.finish(machine.release()).await)
            }
            Err(code) => {
                let once = client.clone().with_patience(Duration::ZERO);
                (Ok(code), signals.finish(once.dealloc(&options.key)).await)
            }
        };
        // The command's work is done either way, so none of this changes the exit code.
        let later = "the machine goes back when its lease runs out";
        match released {
            Some(Ok(())) => {
                progress("released");
                let ours = stored.filter(|stored| stored.holds(&options.private_key));
                ours.and_then(|stored| stored.remove().err()).inspect(|error| output::warn(error));
            }
            Some(Err(error)) => output::warn(format_args!("cannot release: {error}; {later}")),
            None => output::warn(later),
        }
        outcome
    }
}

/// The variables of the same meaning are let be: they may be meant for a server on this host.
fn refuse_machine_flags(matches: &ArgMatches) -> Result<()> {
    let Some((_, matches)) = matches.subcommand() else { return Ok(()) };
    for id in matches.ids().map(clap::Id::as_str).filter(|id| id.starts_with("runner_")) {
        ensure!(
            matches.value_source(id) != Some(ValueSource::CommandLine),
            "--{} needs --local: a server has its own settings",
            id.replace('_', "-")
        );
    }
    Ok(())
}

fn lock(stored: &StoredKey) -> Result<File> {
    stored.lock()?.context("another `playpen run` or `connect` is using this key; a machine has one cable")
}

/// Run a command beside the cable of a machine from `playpen alloc`
///
/// The command is run as by `playpen run`. The claim is neither renewed nor released.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen connect --key job-42 -- playpen power on")]
pub struct Connect {
    #[command(flatten)]
    key: Key,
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
        let stored = stored_key(&client, &self.key.key)?;
        let allocation = stored.allocation()?.with_context(|| {
            format!("this key has no machine of {} here; claim one with `playpen alloc`", client.server())
        })?;
        let (_lock, private_key) = (lock(&stored)?, stored.private_key()?);
        let (options, mut signals) = (self.tunnel.options(), Signals::catch()?);
        let connection = tokio::select! {
            signal = signals.next() => return Ok(signals::exit_code(signal.number)),
            connection = Connection::open_with(&allocation, &private_key, &options) => connection?,
            error = end_of(&client, &allocation) => return Err(error.into()),
        };
        self.tunnel.announce(&allocation, &connection);
        let lost = async {
            tokio::select! {
                error = connection.failed() => error,
                error = end_of(&client, &allocation) => error,
            }
        };
        let outcome = self.command.run(&connection, lost, &mut signals).await;
        connection.close().await;
        outcome
    }
}

async fn end_of(client: &Client, allocation: &Allocation) -> playpen_client::Error {
    match &allocation.claim {
        Some(claim) => client.ended(claim).await,
        None => pending().await,
    }
}
