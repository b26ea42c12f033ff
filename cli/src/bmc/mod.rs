//! The commands that call a machine's BMC, from inside a lab or by its key. Start at [`power`], the simplest.

mod boot;
mod console;
mod fault;
mod log;
mod media;
mod power;
mod screenshot;
mod target;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::process::runtime::block_on;

#[derive(Subcommand)]
pub enum Command {
    Power(power::Power),
    Boot(boot::Boot),
    Media(media::Media),
    Console(console::Console),
    Screenshot(screenshot::Screenshot),
    Log(log::Log),
    Fault(fault::FaultCommand),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Power(power) => block_on(power.run()),
            Self::Boot(boot) => block_on(boot.run()),
            Self::Media(media) => block_on(media.run()),
            Self::Console(console) => block_on(console.run()),
            Self::Screenshot(screenshot) => block_on(screenshot.run()),
            Self::Log(log) => block_on(log.run()),
            Self::Fault(fault) => block_on(fault.run()),
        }
    }
}
