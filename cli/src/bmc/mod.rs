//! The commands that call a machine's BMC, from inside a lab or by its key. Start at [`power`], the simplest.

mod boot;
mod console;
mod disk;
mod fault;
mod keyboard;
mod log;
mod media;
mod power;
mod screenshot;
mod snapshot;
mod target;
mod ui;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::process::{runtime::block_on, signals::Signals};

#[derive(Subcommand)]
pub enum Command {
    Power(power::Power),
    Boot(boot::Boot),
    Media(media::Media),
    Console(console::Console),
    Type(keyboard::Type),
    Key(keyboard::Key),
    Screenshot(screenshot::Screenshot),
    Why(why::Why),
    Ui(ui::Ui),
    Log(log::Log),
    Fault(fault::FaultCommand),
    Snapshot(snapshot::SnapshotCommand),
    Disk(disk::Disk),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Power(power) => block_on(power.run()),
            Self::Boot(boot) => block_on(boot.run()),
            Self::Media(media) => block_on(media.run()),
            Self::Console(console) => block_on(console.run()),
            Self::Screenshot(screenshot) => block_on(screenshot.run()),
            Self::Type(text) => block_on(text.run()),
            Self::Key(key) => block_on(key.run()),
            Self::Why(why) => block_on(why.run()),
            Self::Ui(ui) => block_on(ui.run()),
            Self::Log(log) => block_on(log.run()),
            Self::Fault(fault) => block_on(fault.run()),
            Self::Snapshot(snapshot) => block_on(until_signal(snapshot.run())),
            Self::Disk(disk) => block_on(until_signal(disk.run())),
        }
    }
}

/// A signal drops the work, and with it a file that is half written.
async fn until_signal(work: impl Future<Output = Result<()>>) -> Result<ExitCode> {
    Signals::catch()?.race(work).await.map_or_else(Ok, |outcome| outcome.map(|()| ExitCode::SUCCESS))
}
