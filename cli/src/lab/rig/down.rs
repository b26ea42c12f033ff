//! `down`.

use std::{
    env,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use playpen_client::{Artifacts, rig::RigFolder};

use super::{
    entry::enter,
    record::{PUBLIC_KEY, Record, STOPPED, Server, WANTS_ARTIFACTS, find_again, folder_of},
};
use crate::{
    lab::{
        claim::{Key, key_store},
        evidence,
    },
    process::output::{progress, warn},
};

/// How long a server that does not answer is waited for.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long a lab whose holder was killed is tried, for its artifacts.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Give back a lab that is up, and remove all that `up` made. It is no error if there is none
#[derive(Args)]
#[command(after_help = "Example:\n  playpen down --key job-42")]
pub struct Down {
    #[command(flatten)]
    key: Key,
    /// First write report.html, the timeline, and each machine's console, BMC log and last screen here
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

impl Down {
    pub async fn run(self) -> Result<()> {
        let folder = folder_of(&self.key.key)?;
        if !folder.exists()? {
            progress("no lab of this user's is up with this key");
            return Ok(());
        }
        let is_inside =
            env::var_os("PLAYPEN_REDFISH_CA").is_some_and(|file| Path::new(&file).starts_with(folder.path()));
        ensure!(
            !is_inside,
            "this runs inside the lab, and would end with it; run `playpen down` outside `playpen exec`"
        );
        let mut failure = String::from("its holder was killed");
        if let Some(target) = &self.artifacts {
            Artifacts::prepare(target).context("--artifacts")?;
            // A holder that was killed has left none, but the BMCs may still have it all.
            let has_left_them = folder.artifacts().exists()
                && folder.note(WANTS_ARTIFACTS).unwrap_or_default() == Some(false);
            if folder.allocation()?.is_some()
                && !has_left_them
                && let Ok(Err(error)) = tokio::time::timeout(RECONNECT_TIMEOUT, enter(&self.key.key)).await
            {
                failure = format!("{failure}, and {error:#}");
            }
        }
        let lock = folder.lock().await?;
        // A full disk must not keep a lab up.
        let _ = folder.save_note(WANTS_ARTIFACTS, &self.artifacts.is_some());
        folder.holder().stop().await?;
        let written = self.artifacts.as_deref().map_or(Ok(()), |target| {
            let none = || Artifacts::without_machines(&format!("Nothing is left of the lab: {failure}."));
            let artifacts = Artifacts::read(&folder.artifacts()).unwrap_or_else(none);
            artifacts.diagnoses().into_iter().for_each(warn);
            evidence::write(&artifacts, target)
        });
        folder.server().stop().await?;
        if let Some(record) = folder.record::<Record>().unwrap_or_default()
            && let Err(error) = release(&record).await
        {
            if may_be_held(&folder, record.lease())? {
                return Err(error).context(
                    "the lab is down, but its machines are not back: run this again, or wait for their lease",
                );
            }
            if let (Server::Shared { url, .. }, Some(public_key)) = (&record.server, folder.note(PUBLIC_KEY)?)
            {
                key_store()?.forget(url, &record.key, public_key)?;
            }
        }
        folder.remove(lock)?;
        progress("released");
        written
    }
}

/// Whether less than a lease has passed since the first `down` that failed, by when nothing was renewing it.
fn may_be_held(folder: &RigFolder, lease: Duration) -> Result<bool> {
    let stopped = folder.note(STOPPED)?.flatten().unwrap_or_else(SystemTime::now);
    folder.save_note(STOPPED, &stopped)?;
    Ok(stopped.elapsed().unwrap_or_default() < lease)
}

/// A private server has taken its machines with it.
async fn release(record: &Record) -> Result<()> {
    let Server::Shared { url, origin } = &record.server else { return Ok(()) };
    let client = find_again(url, origin.as_ref()).await?.with_patience(PATIENCE);
    let stored = key_store()?.entry(&client, &record.key).await?;
    // A `run` or `connect` has taken the claim over since the holder ended.
    let Some(_lock) = stored.lock()? else { return Ok(()) };
    let mut options = record.options()?;
    options.claim.private_key = stored.private_key()?;
    client.release_lab(&options).await?;
    Ok(stored.forget(&options.claim.private_key)?)
}
