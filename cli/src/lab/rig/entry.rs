//! Gets into a lab that is up, and starts its daemons first if they are not running.

use std::{env, fs::File, io, io::Seek, process::Command, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use playpen_api::IdempotencyKey;
use playpen_client::{
    LabHandle,
    rig::{Rig, RigFolder},
};

use super::record::{Record, Server, folder_of};

/// How often others' holders may end under a command before it gives up.
const TRIES: usize = 5;

/// How soon what a daemon says is passed on.
const RELAY_PERIOD: Duration = Duration::from_millis(100);

/// The flag by which a command that works inside a lab's namespace works outside it too.
#[derive(Args)]
pub struct Outside {
    /// A lab of `playpen up` [default: the lab that this runs inside, or else PLAYPEN_KEY]
    #[arg(long, global = true)]
    key: Option<IdempotencyKey>,
}

impl Outside {
    /// `None` if no lab is named, so that the environment must have one.
    pub async fn rig(&self) -> Result<Option<Rig>> {
        let key = match &self.key {
            Some(key) => key.clone(),
            None if is_inside() || !is_set("PLAYPEN_KEY") => return Ok(None),
            None => env::var("PLAYPEN_KEY")?.parse().context("PLAYPEN_KEY")?,
        };
        enter(&key).await.map(Some)
    }

    /// The lab that is named, or else the one that this runs inside.
    pub async fn handle(&self) -> Result<LabHandle> {
        Ok(self.rig().await?.map_or_else(LabHandle::from_environment, |rig| Ok(rig.handle()))?)
    }
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// Whether this runs in a lab's namespace.
pub fn is_inside() -> bool {
    is_set("PLAYPEN_ALLOC")
}

pub async fn enter(key: &IdempotencyKey) -> Result<Rig> {
    let folder = folder_of(key)?;
    match Rig::enter(&folder).await? {
        Some(rig) => Ok(rig),
        None => bring_up(&folder, None, &mut false).await,
    }
}

/// `wanted` is what the folder is to hold, or must hold already. `has_started` is set once this has started a holder.
pub async fn bring_up(folder: &RigFolder, wanted: Option<&Record>, has_started: &mut bool) -> Result<Rig> {
    for _ in 0..TRIES {
        let lock = folder.lock().await?;
        let Some(record) = settle_record(folder, wanted)? else {
            folder.remove(lock)?;
            bail!("no lab is up with this key on this host; `playpen status` lists those that are");
        };
        let mut log = File::options().read(true).append(true).create(true).open(folder.log())?;
        log.seek(io::SeekFrom::End(0))?;
        if !folder.holder().is_alive().await? {
            start_daemons(folder, &record).await?;
            *has_started = true;
        }
        drop(lock);
        match relaying(log, Rig::enter(folder)).await? {
            Some(rig) => return Ok(rig),
            None if *has_started => break,
            None => {}
        }
    }
    remove_if_unclaimed(folder).await?;
    bail!("the lab is not up")
}

fn settle_record(folder: &RigFolder, wanted: Option<&Record>) -> Result<Option<Record>> {
    let held = folder.record::<Record>()?;
    let Some(mut wanted) = wanted.cloned() else { return Ok(held) };
    if let Some(held) = held {
        held.check_same(&wanted)?;
        // A shared server may now be found by another file, such as one with a newer token.
        if matches!(held.server, Server::Private { .. }) {
            wanted.server = held.server;
        }
    }
    folder.save_record(&wanted)?;
    Ok(Some(wanted))
}

async fn start_daemons(folder: &RigFolder, record: &Record) -> Result<()> {
    let program = env::current_exe().context("cannot find this program")?;
    let daemon = |role: &[&str]| {
        let mut command = Command::new(&program);
        command.arg("hold").args(role).args(&record.daemon_flags).arg(folder.path());
        command
    };
    if matches!(record.server, Server::Private { .. }) && !folder.server().is_alive().await? {
        ensure!(
            folder.allocation()?.is_none(),
            "this lab's machines have gone, as its private server has ended; run `playpen down`, and then `up`"
        );
        folder.server().start(daemon(&["--server"]))?;
    }
    Ok(folder.holder().start(daemon(&[]))?)
}

/// Passes on what the daemons say until `work` is done. They cannot have our own stderr, or a CI step would never end.
async fn relaying<T>(mut log: File, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        let outcome = tokio::time::timeout(RELAY_PERIOD, &mut work).await;
        let _ = io::copy(&mut log, &mut io::stderr());
        if let Ok(outcome) = outcome {
            return outcome;
        }
    }
}

/// Leaves nothing of a lab that never came up.
pub async fn remove_if_unclaimed(folder: &RigFolder) -> Result<()> {
    let lock = folder.lock().await?;
    if folder.allocation()?.is_none() && !folder.holder().is_alive().await? {
        folder.server().stop().await?;
        folder.remove(lock)?;
    }
    Ok(())
}
