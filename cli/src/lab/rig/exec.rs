//! `exec`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::entry::enter;
use crate::{
    lab::{child::UserCommand, claim::Key},
    process::signals::Signals,
};

/// Run a command beside a lab that is up
///
/// The command has the namespace and the variables of `playpen run`. A daemon that it starts lasts until `playpen down`.
/// The exit code is the command's, or 125 if Playpen failed.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen exec --key job-42 -- ./provision")]
pub struct Exec {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    command: UserCommand,
}

impl Exec {
    pub async fn run(self) -> Result<ExitCode> {
        if let Some(code) = self.command.missing() {
            return Ok(code);
        }
        let mut rig = enter(&self.key.key).await?;
        let mut signals = Signals::catch()?;
        match self.command.start(|program| rig.command(program)) {
            Ok(running) => running.wait(rig.lost(), &mut signals).await,
            Err(code) => Ok(code),
        }
    }
}
