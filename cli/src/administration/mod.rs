//! The commands of whoever runs the service. Start at [`Command`].

mod claims;
mod doctor;
mod hosts;
mod tokens;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::process::runtime::block_on;

#[derive(Subcommand)]
pub enum Command {
    Claims(claims::Claims),
    Tokens(tokens::Tokens),
    Hosts(hosts::Hosts),
    Doctor(doctor::Doctor),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Claims(claims) => block_on(claims.run()),
            Self::Tokens(tokens) => block_on(tokens.run()),
            Self::Hosts(hosts) => block_on(hosts.run()),
            Self::Doctor(doctor) => block_on(doctor.run()),
        }
    }
}
