//! The commands that serve. Start at [`serve`]; the servers themselves are in other crates.

mod device_plugin;
mod embedded;
mod operator;
mod serve;
mod settings;
mod shutdown;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

pub use self::{
    embedded::{Embedded, state_folder},
    settings::Machines,
};
use crate::process::{
    logging::Log,
    runtime::{block_on, serve_on},
};

#[derive(Subcommand)]
pub enum Command {
    Serve(Box<serve::Serve>),
    Operator(Box<operator::InCluster>),
    DevicePlugin(device_plugin::DevicePlugin),
    /// Run one machine. The operator starts this, in a pod or as a child process
    #[command(after_help = "Example, which starts one:\n  playpen serve --runner-amd64-count 1")]
    Runner,
}

impl Command {
    pub fn exports_traces(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Operator(_))
    }

    pub fn run(self, log: &Log) -> Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve_on(serve.run(log)),
            Self::Operator(operator) => serve_on(operator.run()),
            Self::DevicePlugin(plugin) => block_on(plugin.run()),
            // It enters a namespace before it starts a runtime, while it has one thread.
            Self::Runner => Ok(playpen_runner::run().map(|()| ExitCode::SUCCESS)?),
        }
    }
}
