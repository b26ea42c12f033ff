//! The commands that claim machines, connect to them and give them back. Start at [`run`], which does it all.

mod alloc;
mod child;
mod choice;
mod claim;
mod connect;
mod evidence;
mod file;
mod held;
mod inventory;
mod join;
mod rig;
mod run;
mod status;
mod tunnel;
mod wanted;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, Subcommand};

pub use self::{
    rig::{Outside, is_inside},
    status::claim_row,
};
use crate::process::{
    logging::Log,
    runtime::{block_on, serve_on},
};

#[derive(Subcommand)]
pub enum Command {
    Run(Box<run::Run>),
    Up(Box<rig::up::Up>),
    Exec(rig::exec::Exec),
    Inventory(inventory::PrintInventory),
    #[command(name = "join-command")]
    Join(join::JoinCommand),
    Down(rig::down::Down),
    Alloc(Box<alloc::Alloc>),
    Connect(Box<connect::Connect>),
    Renew(held::Renew),
    Identity(held::Identity),
    Dealloc(held::Dealloc),
    Status(status::Status),
    Lab(file::LabFile),
    Hold(rig::hold::Hold),
}

impl Command {
    pub fn run(self, matches: &ArgMatches, log: &Log) -> Result<ExitCode> {
        match self {
            Self::Run(run) if run.wanted.local => serve_on(run.run(matches, log)),
            Self::Run(run) => block_on(run.run(matches, log)),
            Self::Up(up) => block_on(up.run(matches, log)),
            Self::Exec(exec) => block_on(exec.run()),
            Self::Inventory(inventory) => block_on(inventory.run()),
            Self::Join(join) => block_on(join.run()),
            Self::Down(down) => block_on(down.run()),
            Self::Hold(hold) if hold.server => serve_on(hold.run(log)),
            Self::Hold(hold) => block_on(hold.run(log)),
            Self::Alloc(alloc) => block_on(alloc.run()),
            Self::Connect(connect) => block_on(connect.run()),
            Self::Renew(renew) => block_on(renew.run()),
            Self::Identity(identity) => block_on(identity.run()),
            Self::Dealloc(dealloc) => block_on(dealloc.run()),
            Self::Status(status) => block_on(status.run()),
            Self::Lab(file) => block_on(file.run()),
        }
    }
}

/// Whether the exit code is that of the user's own command.
pub fn wraps_a_command(matches: &ArgMatches) -> bool {
    matches!(matches.subcommand_name(), Some("run" | "connect" | "exec"))
}
