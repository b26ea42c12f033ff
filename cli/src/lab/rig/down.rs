//! `down`.

use std::{
    env,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use playpen_client::rig::RigFolder;

use super::record::{PUBLIC_KEY, Record, STOPPED, Server, find_again, folder_of};
use crate::{
    lab::claim::{Key, key_store},
    process::output::progress,
};

/// How long a server that does not answer is waited for.
const PATIENCE: Duration = Duration::from_secs(5);

/// Give back a lab that is up, and remove all that `up` made. It is no error if there is none
#[derive(Args)]
#[command(after_help = "Example:\n  playpen down --key job-42")]
pub struct Down {
    #[command(flatten)]
    key: Key,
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
        let lock = folder.lock().await?;
        folder.holder().stop().await?;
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
        Ok(())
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
