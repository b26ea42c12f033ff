//! `run` and `connect`: a command beside a machine's cable.

use std::{fs::File, future::pending, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgMatches, Args, parser::ValueSource};
use playpen_api::{Allocation, Architecture, IdempotencyKey};
use playpen_client::{Client, Connection, ControlPlaneVersion, LabOptions, StoredKey};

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

/// Claim machines, run a command beside their cable, and give them back
///
/// The command runs in a network namespace that holds the machine's link and reaches its BMC, and
/// nothing else unless asked. It gets PLAYPEN_INTERFACE, PLAYPEN_GATEWAY_IP, PLAYPEN_GUEST_IP, PLAYPEN_GUEST_MAC,
/// PLAYPEN_REDFISH_URL, PLAYPEN_REDFISH_USERNAME, PLAYPEN_REDFISH_PASSWORD, and the files
/// PLAYPEN_REDFISH_CA and PLAYPEN_ALLOC.
///
/// Several machines share one Ethernet segment. PLAYPEN_MACHINE_COUNT says how many, and PLAYPEN_GUEST_IPS,
/// PLAYPEN_GUEST_MACS, PLAYPEN_REDFISH_URLS and PLAYPEN_REDFISH_PASSWORDS list theirs, with spaces between.
///
/// The exit code is the command's, or 125 if Playpen failed.
#[derive(Args)]
#[command(after_help = "Examples:
  playpen run --local -- sh -c 'playpen power on && playpen console'
  playpen run --count 3 --control-plane=1.34 -- ./provision-and-join")]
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
    /// Claim a Kubernetes control plane too [default: the server's newest version]
    ///
    /// Guests reach it at port 6443 of PLAYPEN_GATEWAY_IP, and PLAYPEN_KUBECONFIG names its administrator's kubeconfig.
    /// Its key is KEY/control-plane.
    #[arg(long, value_name = "VERSION", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    #[arg(value_parser = values::version)]
    control_plane: Option<ControlPlaneVersion>,
    /// The pool to take that control plane from
    #[arg(long, value_name = "POOL", requires = "control_plane")]
    control_plane_pool: Option<String>,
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
        let mut lab = LabOptions::default();
        lab.control_plane_pool = self.control_plane_pool.clone();
        (lab.count, lab.control_plane, lab.connect) =
            (self.choice.count, self.control_plane.clone(), self.tunnel.options());
        let options = &mut lab.claim;
        (options.architecture, options.pool) = (self.choice.arch, self.choice.pool.clone());
        (options.wait, options.lease) =
            (Duration::from_secs(self.choice.wait.into()), Duration::from_secs(self.lease.into()));
        options.key = self.key.clone().unwrap_or_else(IdempotencyKey::random);
        if self.local {
            ensure!(self.choice.wait > 0, "--wait: cannot be 0 with --local, whose machine has to start");
            let architecture = *options.architecture.get_or_insert(Architecture::host().unwrap_or_default());
            let server =
                Embedded::start(architecture, self.control_plane.as_ref(), &self.machines, log).await?;
            let is_lab = lab.count > 1 || lab.control_plane.is_some();
            let what = if is_lab { "lab" } else { "machine" };
            progress(format_args!("starting a {what} on this host"));
            let outcome = tokio::select! {
                outcome = self.lend(&server.client, &lab, None, &mut signals) => outcome,
                failure = server.failure() => Err(anyhow!("the {what} did not start: {failure}")),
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
        self.lend(&client, &lab, stored.as_ref(), &mut signals).await
    }

    async fn lend(
        &self,
        client: &Client,
        options: &LabOptions,
        stored: Option<&StoredKey>,
        signals: &mut Signals,
    ) -> Result<ExitCode> {
        let (outcome, released) = match signals.race(client.claim_lab(options)).await {
            Ok(lab) => {
                let lab = lab?;
                self.tunnel.announce(lab.allocation(), lab.control_plane(), lab.connection());
                let outcome = self.command.run(lab.connection(), lab.lost(), signals).await;
                (outcome, signals.finish(lab.release()).await)
            }
            Err(code) => (Ok(code), signals.finish(withdraw(client, options)).await),
        };
        // The command's work is done either way, so none of this changes the exit code.
        let later = "the machine goes back when its lease runs out";
        match released {
            Some(Ok(())) => {
                progress("released");
                let ours = stored.filter(|stored| stored.holds(&options.claim.private_key));
                ours.and_then(|stored| stored.remove().err()).inspect(|error| output::warn(error));
            }
            Some(Err(error)) => output::warn(format_args!("cannot release: {error}; {later}")),
            None => output::warn(later),
        }
        outcome
    }
}

/// One try to give back whatever a claim that was interrupted has got.
async fn withdraw(client: &Client, options: &LabOptions) -> playpen_client::Result<()> {
    let (once, key) = (client.clone().with_patience(Duration::ZERO), &options.claim.key);
    match options.control_plane.as_ref().and(key.for_control_plane().ok()) {
        Some(other) => {
            let (machines, control_plane) = tokio::join!(once.dealloc(key), once.dealloc(&other));
            machines.and(control_plane)
        }
        None => once.dealloc(key).await,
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

/// Run a command beside the cable of the machines from `playpen alloc`
///
/// The command is run as by `playpen run`. The claim is neither renewed nor released.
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
        let stored = stored_key(&client, &self.key.key)?;
        let allocation = stored.allocation()?.with_context(|| {
            format!("this key has no machine of {} here; claim one with `playpen alloc`", client.server())
        })?;
        let (_lock, private_key) = (lock(&stored)?, stored.private_key()?);
        let (mut options, mut signals) = (self.tunnel.options(), Signals::catch()?);
        if self.control_plane {
            let plane = stored_key(&client, &self.key.key.for_control_plane()?)?.allocation()?;
            options.control_plane = Some(plane.context(
                "this key has no control plane here; claim one with `playpen alloc --control-plane --key KEY/control-plane`",
            )?);
        }
        let ended = async || {
            tokio::select! {
                error = end_of(&client, Some(&allocation)) => error,
                error = end_of(&client, options.control_plane.as_ref()) => error,
            }
        };
        let connection = tokio::select! {
            signal = signals.next() => return Ok(signals::exit_code(signal.number)),
            connection = Connection::open_with(&allocation, &private_key, &options) => connection?,
            error = ended() => return Err(error.into()),
        };
        self.tunnel.announce(&allocation, options.control_plane.as_ref(), &connection);
        let lost = async {
            tokio::select! {
                error = connection.failed() => error,
                error = ended() => error,
            }
        };
        let outcome = self.command.run(&connection, lost, &mut signals).await;
        connection.close().await;
        outcome
    }
}

async fn end_of(client: &Client, allocation: Option<&Allocation>) -> playpen_client::Error {
    match allocation.and_then(|allocation| allocation.claim.as_ref()) {
        Some(claim) => client.ended(claim).await,
        None => pending().await,
    }
}
