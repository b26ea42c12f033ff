//! `hold`: the two daemons of a lab that is up.

use std::{
    future::pending,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use playpen_api::{Allocation, IdempotencyKey, lab::LabSpec};
use playpen_client::{
    Client, LabOptions, Seed,
    rig::{Door, Rig, RigFolder},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::record::{PUBLIC_KEY, Record, STOPPED, Server, WANTS_ARTIFACTS, find_again};
use crate::{
    lab::{
        claim::{key_store, lock},
        tunnel::announce,
    },
    process::{logging::Log, output, signals::Signals},
    servers::Embedded,
};

/// A private server ends when it has had neither a holder nor a claim for this many seconds.
const IDLE_SECONDS: usize = 5;

/// Keep a lab up. `playpen up` starts this, in the background
#[derive(Args)]
#[command(after_help = "Example, which starts it:\n  playpen up --key job-42")]
pub struct Hold {
    /// Be its private server, and not the holder of its cables
    #[arg(long)]
    pub server: bool,
    /// The lab's folder
    folder: PathBuf,
}

struct Daemon {
    folder: RigFolder,
    record: Record,
    door: Door,
    signals: Signals,
}

impl Hold {
    pub async fn run(self, log: &Log) -> Result<ExitCode> {
        let outcome = self.keep(Door::open()?, log).await;
        // Now, while the door is open. Whoever waits at it reads the log as soon as it closes.
        Ok(outcome
            .inspect_err(|error| output::warn(format_args!("{error:#}")))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
    }

    async fn keep(self, door: Door, log: &Log) -> Result<()> {
        let folder = RigFolder::at(self.folder);
        let record = folder.record()?.context("the lab's folder has no record")?;
        let mut daemon = Daemon { folder, record, door, signals: Signals::catch()? };
        if self.server { daemon.serve(log).await } else { daemon.find_server_and_hold().await }
    }
}

impl Daemon {
    /// Resolves when it is told to end, with what to tell its visitors.
    async fn dismissed(&mut self) -> &'static str {
        tokio::select! {
            () = self.door.stopped() => "the lab was taken down",
            _ = self.signals.next() => "a process that keeps the lab up was told to stop",
        }
    }

    async fn serve(&mut self, log: &Log) -> Result<()> {
        let Server::Private { settings, .. } = self.record.server.clone() else {
            bail!("the lab has no private server")
        };
        let server = Embedded::start(*settings, self.record.options()?.control_plane.as_ref(), log).await?;
        self.door.greet(&server.kubeconfig, Vec::new())?;
        let mut idle_seconds = 0;
        let reason = loop {
            tokio::select! {
                reason = self.dismissed() => break reason.to_owned(),
                failure = server.failure() => break format!("the lab did not start: {failure}"),
                () = sleep(Duration::from_secs(1)) => {}
            }
            idle_seconds = if self.door.has_visitors() || server.is_in_use() { 0 } else { idle_seconds + 1 };
            if idle_seconds >= IDLE_SECONDS {
                break "the lab's lease ran out".into();
            }
        };
        self.door.close(&reason).await;
        server.stop().await
    }

    async fn find_server_and_hold(&mut self) -> Result<()> {
        let mut options = self.record.options()?;
        settle_bridges(&self.folder, &mut options).await?;
        let Server::Shared { url, origin } = self.record.server.clone() else {
            let entered = self.folder.server().enter::<PathBuf>().await?;
            let (mut visit, kubeconfig, _) = entered.context("the lab's private server has ended")?;
            let client = Client::from_kubeconfig(Some(&kubeconfig), None).await?;
            let ended = async { visit.ended().await.unwrap_or("the lab's private server was killed".into()) };
            return self.hold(&client, options, ended).await;
        };
        // As for `run`, a server that has never answered is soon taken for a wrong address.
        let mut client = find_again(&url, origin.as_ref()).await?;
        if self.folder.allocation()?.is_some() {
            client = client.with_patience(Client::PATIENCE);
        }
        let key = self.record.key.clone();
        let store = key_store()?;
        let stored = tokio::select! {
            stored = store.entry(&client, &key) => stored?,
            _ = self.dismissed() => return Ok(()),
        };
        let _lock = lock(&stored)?;
        options.claim.private_key = stored.private_key()?;
        let private_key = options.claim.private_key.clone();
        self.folder.save_note(PUBLIC_KEY, &private_key.public_key())?;
        let outcome = self.hold(&client, options, pending()).await;
        if self.folder.allocation()?.is_none() {
            stored.forget_unless_claimed(&client, &key, &private_key).await?;
        }
        outcome
    }

    /// `server_ended` resolves, with the reason, if the machines' server is gone for good.
    async fn hold(
        &mut self,
        client: &Client,
        mut options: LabOptions,
        server_ended: impl Future<Output = String>,
    ) -> Result<()> {
        let earlier = self.folder.allocation()?;
        if earlier.is_some() {
            output::progress("reconnecting");
            // The machines have it, and its files may be gone by now.
            options.seed = Seed::Blank;
            options.connect.pcap = options.connect.pcap.as_deref().map(beside_earlier);
        }
        let mut server_ended = std::pin::pin!(server_ended);
        let mut claiming = std::pin::pin!(async {
            if let Some(earlier) = &earlier {
                check_still_held(client, &options.claim.key, earlier).await?;
            }
            anyhow::Ok(client.claim_lab(&options).await?)
        });
        let lab = tokio::select! {
            lab = &mut claiming => lab?,
            reason = &mut server_ended => bail!(reason),
            _ = self.dismissed() => {
                options.cancel.cancel();
                // It may have come at the same moment.
                return match claiming.await {
                    Ok(lab) => Ok(lab.withdraw().await?),
                    Err(_) => Ok(()),
                };
            }
        };
        announce(&options.connect, lab.allocation(), lab.control_plane(), lab.connection());
        self.folder.save_note(STOPPED, &())?;
        self.folder.save_note(WANTS_ARTIFACTS, &true)?;
        Rig::offer(&lab, &self.folder, &self.door)?;
        // Only `down` says whether they are wanted, and by then a machine may be lost.
        let recorder = lab.record();

        let (reason, is_lost) = tokio::select! {
            reason = self.dismissed() => (reason.to_owned(), false),
            error = lab.lost() => (error.to_string(), true),
            reason = server_ended => (reason, true),
        };
        if self.folder.note(WANTS_ARTIFACTS).unwrap_or_default() != Some(false) {
            let artifacts = recorder.finish(&format!("The recording ends here: {reason}.")).await;
            if let Err(error) = artifacts.and_then(|artifacts| artifacts.write(&self.folder.artifacts())) {
                output::warn(error);
            }
            let _ = self.folder.save_note(WANTS_ARTIFACTS, &false);
        }
        self.door.close(&reason).await;
        lab.disconnect().await;
        ensure!(!is_lost, reason);
        Ok(())
    }
}

/// Gives the networks what their bridges had when the lab was claimed. The server would take any other for another lab.
async fn settle_bridges(folder: &RigFolder, options: &mut LabOptions) -> Result<()> {
    const NOTE: &str = "bridges";
    match folder.note::<(Value, _)>(NOTE)? {
        Some((lab, bridges)) if folder.allocation()?.is_some() => {
            options.networks = LabSpec::read(lab.to_string().as_bytes())?.networks;
            options.connect.bridges = bridges;
        }
        _ => {
            options.find_bridges().await?;
            folder.save_note(NOTE, &(json!({"networks": options.networks}), &options.connect.bridges))?;
        }
    }
    Ok(())
}

/// Otherwise the same request might get new, blank machines.
async fn check_still_held(client: &Client, key: &IdempotencyKey, earlier: &Allocation) -> Result<()> {
    let (Some(status), Some(ours)) = (client.look_up(key).await?, &earlier.claim) else { return Ok(()) };
    let reason = match status.claim.filter(|claim| claim.metadata.uid.as_ref() == Some(&ours.uid)) {
        Some(claim) if !claim.status.phase.has_ended() => return Ok(()),
        claim => claim.and_then(|claim| claim.status.reason),
    };
    let reason = playpen_api::text::one_line(reason.as_deref().unwrap_or("it was released"), 400);
    bail!("this lab's claim has ended: {reason}; run `playpen down`, and then `up`")
}

/// `lab-2.pcap` for `lab.pcap`, or the first such name that is free, so that the earlier recording stays.
fn beside_earlier(path: &Path) -> PathBuf {
    let numbered = |number: u32| {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    };
    (2..)
        .map(numbered)
        .find(|other| !other.exists())
        .filter(|_| path.is_file())
        .unwrap_or_else(|| path.into())
}
