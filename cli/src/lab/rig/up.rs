//! `up`.

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Args};

use super::{
    entry::{bring_up, remove_if_unclaimed},
    record::{Record, Server, folder_of},
};
use crate::{
    lab::{claim::Key, wanted::Wanted},
    process::{logging::Log, output, signals::Signals},
    servers::Embedded,
};

/// Claim a lab, connect to it, and leave it up for later commands
///
/// A background process holds its cables and renews its lease, until `playpen down`. Again with the same flags, this
/// changes nothing, or reconnects if that process was killed.
#[derive(Args)]
#[command(after_help = "Example:
  playpen up --key job-42 --lab lab.yaml
  playpen inventory --key job-42 -o ironic >nodes.json
  playpen down --key job-42")]
pub struct Up {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    wanted: Wanted,
}

impl Up {
    pub async fn run(self, matches: &ArgMatches, log: &Log) -> Result<ExitCode> {
        let record = self.record(matches, log).await?;
        let folder = folder_of(&self.key.key)?;
        let mut signals = Signals::catch()?;
        let mut has_started = false;
        let code = match signals.race(bring_up(&folder, Some(&record), &mut has_started)).await {
            Ok(rig) => return rig.map(|_| ExitCode::SUCCESS),
            Err(code) => code,
        };
        // A lab that was up before, or that another command is bringing up, stays.
        if has_started && folder.allocation()?.is_none() {
            let withdraw = async {
                folder.holder().stop().await?;
                remove_if_unclaimed(&folder).await
            };
            signals.finish(withdraw).await.transpose()?;
        }
        Ok(code)
    }

    async fn record(&self, matches: &ArgMatches, log: &Log) -> Result<Record> {
        let mut options = self.wanted.options(matches)?;
        options.claim.key = self.key.key.clone();
        let server = if self.wanted.local {
            let mut settings = Box::new(Embedded::plan(&mut options, &self.wanted.machines)?);
            settings.skip_trial = true;
            Server::Private { settings, private_key: options.claim.private_key.to_secret() }
        } else {
            let client = self.wanted.server.client().await?;
            Server::Shared { url: client.server().into(), origin: client.origin().cloned() }
        };
        let mut daemon_flags = log.arguments();
        daemon_flags.extend(output::is_quiet().then(|| "--quiet".into()));
        Record::new(options, server, daemon_flags)
    }
}
