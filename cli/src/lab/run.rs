//! `run`: claims machines, runs a command beside their cable, and gives them back.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::{ArgMatches, Args, parser::ValueSource};
use playpen_api::{IdempotencyKey, claim::Phase};
use playpen_client::{ClaimOptions, Client, ControlPlaneVersion, Lab, LabOptions, StoredKey};

use super::{
    child::UserCommand,
    choice::Choice,
    claim::{key_store, lock},
    tunnel::Tunnel,
};
use crate::{
    flags::{
        ServerFlags,
        values::{self, variable},
    },
    process::{
        logging::Log,
        output::{self, progress},
        signals::Signals,
    },
    servers::{Embedded, Machines},
};

/// Claim machines, run a command beside their cable, and give them back
///
/// The command runs in a network namespace that holds the machine's link and reaches its BMC, and
/// nothing else unless asked. It gets PLAYPEN_INTERFACE, PLAYPEN_GATEWAY_IP, PLAYPEN_GUEST_IP, PLAYPEN_GUEST_MAC,
/// PLAYPEN_REDFISH_URL, PLAYPEN_REDFISH_USERNAME, PLAYPEN_REDFISH_PASSWORD, and the files
/// PLAYPEN_REDFISH_CA and PLAYPEN_ALLOC.
///
/// For several machines, PLAYPEN_MACHINE_COUNT says how many, and PLAYPEN_MACHINE_NAMES, PLAYPEN_GUEST_IPS,
/// PLAYPEN_GUEST_MACS, PLAYPEN_REDFISH_URLS, PLAYPEN_REDFISH_USERNAMES and PLAYPEN_REDFISH_PASSWORDS list theirs, with
/// spaces between. Each network of a lab file is a bridge of its name, and the variables describe the first.
///
/// The exit code is the command's, or 125 if Playpen failed.
#[derive(Args)]
#[command(after_help = "Examples:
  playpen run --local -- sh -c 'playpen power on && playpen console'
  playpen run --lab lab.yaml -- ./provision
  playpen run --memory 8Gi --disk 50Gi,nvme --disk 1Ti,scsi -- ./provision
  playpen run --count 3 --control-plane=1.34 -- ./provision-and-join")]
pub struct Run {
    /// Start a private server and its machines on this host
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
    #[arg(long, value_name = "POOL")]
    control_plane_pool: Option<String>,
    /// How long the claim outlives this program, if that is killed or cut off from the server
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = values::lifetime)]
    lease: u32,
    #[command(flatten)]
    command: UserCommand,
    #[command(flatten)]
    tunnel: Tunnel,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten, next_help_heading = "With --local")]
    machines: Machines,
}

impl Run {
    pub async fn run(self, matches: &ArgMatches, log: &Log) -> Result<ExitCode> {
        if !self.local {
            refuse_machine_flags(matches)?;
        }
        let options = self.options()?;
        if let Some(code) = self.command.missing() {
            return Ok(code);
        }
        let mut signals = Signals::catch()?;
        if self.local {
            self.run_here(options, log, &mut signals).await
        } else {
            self.run_on_server(options, &mut signals).await
        }
    }

    fn options(&self) -> Result<LabOptions> {
        let mut lab = self.choice.options()?;
        lab.control_plane = self.control_plane.clone().or(lab.control_plane);
        ensure!(
            self.control_plane_pool.is_none() || lab.control_plane.is_some(),
            "--control-plane-pool needs --control-plane"
        );
        lab.control_plane_pool = self.control_plane_pool.clone();
        lab.connect = self.tunnel.options();
        lab.claim.lease = Duration::from_secs(self.lease.into());
        lab.claim.key = self.key.clone().unwrap_or_else(IdempotencyKey::random);
        Ok(lab)
    }

    async fn run_here(&self, mut options: LabOptions, log: &Log, signals: &mut Signals) -> Result<ExitCode> {
        ensure!(self.choice.wait > 0, "--wait: cannot be 0 with --local, whose machine has to start");
        let server = Embedded::start(&mut options, &self.machines, log).await?;
        let is_lab = options.machine_names().len() > 1 || options.control_plane.is_some();
        let what = if is_lab { "lab" } else { "machine" };
        progress(format_args!("starting a {what} on this host"));
        let claimed = tokio::select! {
            claimed = claim(&server.client, &options, signals) => claimed,
            failure = server.failure() => Err(Err(anyhow!("the {what} did not start: {failure}"))),
        };
        let outcome = match claimed {
            Ok(lab) => self.run_beside(lab, signals).await.0,
            Err(outcome) => outcome,
        };
        server.stop().await?;
        outcome
    }

    async fn run_on_server(&self, mut options: LabOptions, signals: &mut Signals) -> Result<ExitCode> {
        let find = async {
            let client = self.server.client().await?;
            // Nobody can ask for a random key's machine again, so its private key need not be kept.
            let stored = match &self.key {
                Some(key) => Some(key_store()?.entry(&client, key).await?),
                None => None,
            };
            anyhow::Ok((client, stored))
        };
        let (client, stored) = match signals.race(find).await {
            Ok(found) => found?,
            Err(code) => return Ok(code),
        };
        let _lock = stored.as_ref().map(lock).transpose()?;
        if let Some(stored) = &stored {
            options.claim.private_key = stored.private_key()?;
        }
        let (outcome, released) = match claim(&client, &options, signals).await {
            Ok(lab) => self.run_beside(lab, signals).await,
            Err(outcome) => (outcome, false),
        };
        if let Some(stored) = &stored {
            signals.finish(forget_key(&client, &options, stored, released)).await;
        }
        outcome
    }

    /// Runs the command and gives the lab back. It says too whether all of that was released.
    async fn run_beside(&self, lab: Lab, signals: &mut Signals) -> (Result<ExitCode>, bool) {
        self.tunnel.announce(lab.allocation(), lab.control_plane(), lab.connection());
        let running = match self.command.start(lab.connection()) {
            Ok(running) => running,
            Err(code) => {
                succeeded(signals.finish(lab.withdraw()).await);
                return (Ok(code), false);
            }
        };
        let outcome = running.wait(lab.lost(), signals).await;
        let released = succeeded(signals.finish(lab.release()).await);
        if released {
            progress("released");
        }
        (outcome, released)
    }
}

/// The lab, or else how `run` ends.
async fn claim(
    client: &Client,
    options: &LabOptions,
    signals: &mut Signals,
) -> Result<Lab, Result<ExitCode>> {
    let mut claiming = std::pin::pin!(client.claim_lab(options));
    let code = match signals.race(&mut claiming).await {
        Ok(claimed) => return claimed.map_err(|error| Err(error.into())),
        Err(code) => code,
    };
    options.cancel.cancel();
    let withdraw = async {
        match claiming.await {
            // It came at the same moment as the signal.
            Ok(lab) => lab.withdraw().await,
            Err(_) => Ok(()),
        }
    };
    succeeded(signals.finish(withdraw).await);
    Err(Ok(code))
}

/// Warns of a release that failed or was not waited for. Neither changes the exit code.
fn succeeded(release: Option<playpen_client::Result<()>>) -> bool {
    let later = "the machine goes back when its lease runs out";
    match &release {
        Some(Ok(())) => {}
        Some(Err(error)) => output::warn(format_args!("cannot release: {error}; {later}")),
        None => output::warn(later),
    }
    matches!(release, Some(Ok(())))
}

/// Forgets the private key, or says that it still opens a claim.
async fn forget_key(client: &Client, options: &LabOptions, stored: &StoredKey, released: bool) {
    let ClaimOptions { key, private_key, .. } = &options.claim;
    let kept = match released {
        true => stored.forget(private_key).map(|()| None),
        false => stored.forget_unless_claimed(client, key, private_key).await,
    };
    match kept {
        Ok(Some(claim)) if claim.status.phase == Phase::Bound => output::warn(format_args!(
            "this key keeps its machine for {}: run again with the same --key, or `playpen dealloc`",
            claim.status.expires_at.map_or("ever".into(), |end| output::time_left(Some(end)))
        )),
        Ok(_) => {}
        Err(error) => output::warn(error),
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
