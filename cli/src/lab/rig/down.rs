//! `down`.

use anyhow::{Context, Result};
use clap::Args;
use playpen_client::rig::RigFolder;

use super::record::{Record, Server, find_again, folder_of};
use crate::{
    lab::claim::{Key, key_store},
    process::output::progress,
};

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
        if !folder.path().exists() {
            return Ok(());
        }
        let lock = folder.lock().await?;
        folder.holder().stop().await?;
        folder.server().stop().await?;
        let released = release(&folder).await;
        folder.remove(lock)?;
        released.context("the lab is down, but its machines go back only when their lease runs out")?;
        progress("released");
        Ok(())
    }
}

/// A private server has taken its machines with it.
async fn release(folder: &RigFolder) -> Result<()> {
    let Some(record) = folder.record::<Record>()? else { return Ok(()) };
    let Server::Shared { url, flags } = &record.server else { return Ok(()) };
    let client = find_again(url, flags).await?;
    let stored = key_store()?.entry(&client, &record.key).await?;
    // A `run` or `connect` has taken the claim over since the holder ended.
    let Some(_lock) = stored.lock()? else { return Ok(()) };
    let mut options = record.options()?;
    options.claim.private_key = stored.private_key()?;
    client.release_lab(&options).await?;
    Ok(stored.forget(&options.claim.private_key)?)
}
