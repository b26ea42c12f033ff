//! `run`: claims machines, runs a command beside their cable, and gives them back.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{ArgMatches, Args};
use playpen_api::{IdempotencyKey, claim::Phase};
use playpen_client::{ClaimOptions, Client, Lab, LabOptions, StoredKey};

use super::{
    child::UserCommand,
    claim::{key_store, lock},
    evidence::{Evidence, EvidenceFlags},
    tunnel::announce,
    wanted::Wanted,
};
use crate::{
    flags::values::variable,
    process::{
        logging::Log,
        output::{self, progress},
        signals::Signals,
    },
    servers::Embedded,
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
/// The exit code is the command's, or 125 if Playpen failed. Unless it is 0, each boot that has stopped is explained.
#[derive(Args)]
#[command(after_help = "Examples:
  playpen run --local -- sh -c 'playpen power on && playpen console'
  playpen run --lab lab.yaml -- ./provision
  playpen run --memory 8Gi --disk 50Gi,nvme --disk 1Ti,scsi -- ./provision
  playpen run --count 3 --control-plane=1.34 -- ./provision-and-join")]
pub struct Run {
    /// The claim's idempotency key [default: random]
    ///
    /// With it, a run that was killed gets its machine back from a shared server while the lease lasts.
    /// After that the key is refused for an hour, or until `playpen dealloc`.
    #[arg(long, env = variable("PLAYPEN_KEY"), hide_env_values = true)]
    key: Option<IdempotencyKey>,
    #[command(flatten)]
    command: UserCommand,
    #[command(flatten)]
    pub wanted: Wanted,
    #[command(flatten)]
    evidence: EvidenceFlags,
}

impl Run {
    pub async fn run(self, matches: &ArgMatches, log: &Log) -> Result<ExitCode> {
        let mut evidence = Evidence::prepare(&self.evidence)?;
        let outcome = self.run_job(matches, log, &mut evidence).await;
        // For a job that has ended before it had a lab.
        evidence.finish(outcome).await
    }

    async fn run_job(&self, matches: &ArgMatches, log: &Log, evidence: &mut Evidence) -> Result<ExitCode> {
        let mut options = self.wanted.options(matches)?;
        options.claim.key = self.key.clone().unwrap_or_else(IdempotencyKey::random);
        if let Some(code) = self.command.missing() {
            return Ok(code);
        }
        let mut signals = Signals::catch()?;
        if self.wanted.local {
            self.run_here(options, log, &mut signals, evidence).await
        } else {
            self.run_on_server(options, &mut signals, evidence).await
        }
    }

    async fn run_here(
        &self,
        mut options: LabOptions,
        log: &Log,
        signals: &mut Signals,
        evidence: &mut Evidence,
    ) -> Result<ExitCode> {
        let settings = Embedded::plan(&mut options, &self.wanted.machines)?;
        let server = Embedded::start(settings, options.control_plane.as_ref(), log).await?;
        let client = Client::from_kubeconfig(Some(&server.kubeconfig), None).await?;
        let is_lab = options.machine_names().len() > 1 || options.control_plane.is_some();
        let what = if is_lab { "lab" } else { "machine" };
        progress(format_args!("starting a {what} on this host"));
        let claimed = tokio::select! {
            claimed = claim(&client, &options, signals) => claimed,
            failure = server.failure() => Err(Err(anyhow!("the {what} did not start: {failure}"))),
        };
        let outcome = match claimed {
            Ok(lab) => self.run_beside(lab, signals, evidence).await.0,
            Err(outcome) => outcome,
        };
        server.stop().await?;
        outcome
    }

    async fn run_on_server(
        &self,
        mut options: LabOptions,
        signals: &mut Signals,
        evidence: &mut Evidence,
    ) -> Result<ExitCode> {
        let find = async {
            let client = self.wanted.server.client().await?;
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
            Ok(lab) => self.run_beside(lab, signals, evidence).await,
            Err(outcome) => (outcome, false),
        };
        if let Some(stored) = &stored {
            signals.finish(forget_key(&client, &options, stored, released)).await;
        }
        outcome
    }

    /// Runs the command and gives the lab back. It says too whether all of that was released.
    async fn run_beside(
        &self,
        lab: Lab,
        signals: &mut Signals,
        evidence: &mut Evidence,
    ) -> (Result<ExitCode>, bool) {
        announce(&self.wanted.tunnel.options(), lab.allocation(), lab.control_plane(), lab.connection());
        let started = match evidence.watch(&lab).await {
            Ok(()) => self.command.start(|program| lab.connection().command(program)).map_err(Ok),
            Err(error) => Err(Err(error)),
        };
        let running = match started {
            Ok(running) => running,
            Err(outcome) => {
                let outcome = evidence.finish(outcome).await;
                succeeded(signals.finish(lab.withdraw()).await);
                return (outcome, false);
            }
        };
        let outcome = evidence.finish(running.wait(lab.lost(), signals).await).await;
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
