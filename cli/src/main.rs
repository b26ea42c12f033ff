//! The `playpen` program: arguments, output and progress around the other crates.
//!
//! Start at [`Command`], which has a folder for each kind of command. A command is a file there, and an entry in that
//! folder's `mod.rs`. Results go to stdout, and everything else to stderr.

mod administration;
mod bmc;
mod completions;
mod flags;
mod lab;
#[cfg(test)]
mod manual;
mod process;
mod servers;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    flags::LogFlags,
    lab::wraps_a_command,
    process::{
        output::{self, Format},
        signals,
    },
};

/// The exit code of `run`, `connect` and `exec` when they fail, and not the command that they were given.
const OWN_FAILURE: u8 = 125;

/// Lends CI jobs servers that have a Redfish BMC, a serial console and a network cable.
#[derive(Parser)]
#[command(name = "playpen", version, max_term_width = 110)]
#[command(after_help = "Example:\n  playpen run --local -- sh -c 'playpen power on && playpen console'")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Show no progress
    #[arg(long, short, global = true, help_heading = "Output")]
    quiet: bool,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Lab(lab::Command),
    #[command(flatten)]
    Bmc(bmc::Command),
    #[command(flatten)]
    Administration(administration::Command),
    Completions(completions::Completions),
    #[command(flatten)]
    Servers(servers::Command),
}

fn main() -> ExitCode {
    let mut definition = Cli::command();
    let parsed = definition.try_get_matches_from_mut(std::env::args_os());
    let (cli, matches) = match parsed.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches))) {
        Ok(parsed) => parsed,
        Err(error) => {
            let _ = error.print();
            let partial = Cli::command().ignore_errors(true).try_get_matches();
            let wraps = error.use_stderr() && partial.as_ref().is_ok_and(wraps_a_command);
            return if wraps { OWN_FAILURE } else { u8::try_from(error.exit_code()).unwrap_or(2) }.into();
        }
    };
    output::set_quiet(cli.quiet);
    playpen_https::install_crypto();
    execute(cli, &matches).unwrap_or_else(|error| {
        // As for any program whose reader has gone, such as `playpen status | head`.
        if output::is_broken_pipe(&error) {
            return signals::exit_code(libc::SIGPIPE);
        }
        output::warn(format_args!("{error:#}"));
        if wraps_a_command(&matches) { OWN_FAILURE.into() } else { ExitCode::FAILURE }
    })
}

fn execute(cli: Cli, matches: &ArgMatches) -> Result<ExitCode> {
    let Cli { command, log, quiet } = cli;
    let log = match command {
        Command::Servers(servers::Command::Serve(_)) => log.or(Format::Text, "info"),
        Command::Servers(_) => log.or(Format::Json, "info"),
        Command::Administration(administration::Command::Doctor(_)) => log.or(Format::Text, "warn"),
        // An embedded machine says whether it is emulated, which explains its speed.
        _ if !quiet => log.or(Format::Text, "warn,playpen_runner::qemu::warm_up=info"),
        _ => log.or(Format::Text, "warn"),
    };
    let _traces = log.start(matches!(&command, Command::Servers(server) if server.exports_traces()))?;
    match command {
        Command::Lab(command) => command.run(matches, &log),
        Command::Bmc(command) => command.run(),
        Command::Administration(command) => command.run(),
        Command::Completions(completions) => completions.run(Cli::command()).map(|()| ExitCode::SUCCESS),
        Command::Servers(command) => command.run(&log),
    }
}
