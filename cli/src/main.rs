//! The `playpen` program: arguments, output and progress around the other crates.
//!
//! Start at [`Command`]. Results go to stdout, and everything else to stderr.

mod administration;
mod bmc;
mod child;
mod claims;
mod completions;
mod connect;
mod console;
mod device_plugin;
mod doctor;
mod embedded;
mod fault;
mod logging;
#[cfg(test)]
mod manual;
mod media;
mod output;
mod run;
mod servers;
mod settings;
mod signals;
mod status;
mod traces;
mod tunnel;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use output::Format;
use tokio::runtime::Builder;

/// The exit code of `run` and `connect` when they fail, and not the command that they were given.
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
    log: logging::Settings,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Run>),
    Alloc(claims::Alloc),
    Connect(Box<connect::Connect>),
    Renew(claims::Renew),
    Identity(claims::Identity),
    Dealloc(claims::Dealloc),
    Status(status::Status),
    Power(bmc::Power),
    Boot(bmc::Boot),
    Media(media::Media),
    Console(console::Console),
    Screenshot(bmc::Screenshot),
    Log(bmc::Log),
    Fault(fault::Fault),
    Claims(administration::Claims),
    Tokens(administration::Tokens),
    Hosts(administration::Hosts),
    Doctor(doctor::Doctor),
    Completions(completions::Completions),
    Serve(Box<servers::Serve>),
    Operator(Box<servers::InCluster>),
    DevicePlugin(device_plugin::DevicePlugin),
    /// Run one machine. The operator starts this, in a pod or as a child process
    #[command(after_help = "Example, which starts one:\n  playpen serve --runner-amd64-count 1")]
    Runner,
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
    execute(cli, &matches).unwrap_or_else(|error| {
        // As for any program whose reader has gone, such as `playpen status | head`.
        if output::is_broken_pipe(&error) {
            return signals::exit_code(libc::SIGPIPE);
        }
        output::warn(format_args!("{error:#}"));
        if wraps_a_command(&matches) { OWN_FAILURE.into() } else { ExitCode::FAILURE }
    })
}

fn wraps_a_command(matches: &ArgMatches) -> bool {
    matches!(matches.subcommand_name(), Some("run" | "connect"))
}

fn execute(cli: Cli, matches: &ArgMatches) -> Result<ExitCode> {
    let Cli { command, log, quiet } = cli;
    let log = match command {
        Command::Operator(_) | Command::DevicePlugin(_) | Command::Runner => log.or(Format::Json, "info"),
        Command::Serve(_) => log.or(Format::Text, "info"),
        Command::Doctor(_) => log.or(Format::Text, "warn"),
        // An embedded machine says whether it is emulated, which explains its speed.
        _ if !quiet => log.or(Format::Text, "warn,playpen_runner::vm::commission=info"),
        _ => log.or(Format::Text, "warn"),
    };
    let _traces = log.start(matches!(command, Command::Operator(_) | Command::Serve(_)))?;
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Run(run) if run.local => serve_on(run.run(matches, &log)),
        Command::Run(run) => block_on(run.run(matches, &log)),
        Command::Connect(connect) => block_on(connect.run()),
        Command::Alloc(alloc) => block_on(alloc.run()).map(done),
        Command::Renew(renew) => block_on(renew.run()).map(done),
        Command::Identity(identity) => block_on(identity.run()).map(done),
        Command::Dealloc(dealloc) => block_on(dealloc.run()).map(done),
        Command::Status(status) => block_on(status.run()).map(done),
        Command::Power(power) => block_on(power.run()).map(done),
        Command::Boot(boot) => block_on(boot.run()).map(done),
        Command::Console(console) => block_on(console.run()),
        Command::Media(media) => block_on(media.run()).map(done),
        Command::Screenshot(screenshot) => block_on(screenshot.run()).map(done),
        Command::Log(entries) => block_on(entries.run()).map(done),
        Command::Fault(fault) => block_on(fault.run()).map(done),
        Command::Claims(claims) => block_on(claims.run()).map(done),
        Command::Tokens(tokens) => block_on(tokens.run()).map(done),
        Command::Hosts(hosts) => block_on(hosts.run()).map(done),
        Command::Doctor(doctor) => block_on(doctor.run()),
        Command::Completions(completions) => completions.run(Cli::command()).map(done),
        Command::Serve(serve) => serve_on(serve.run(&log)).map(done),
        Command::Operator(operator) => serve_on(operator.run()).map(done),
        Command::DevicePlugin(plugin) => block_on(plugin.run()).map(done),
        // It enters a namespace before it starts a runtime, while it has one thread.
        Command::Runner => Ok(playpen_runner::run().map(done)?),
    }
}

/// A client takes one step at a time, and handing each to another thread would only slow it.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    finish(Builder::new_current_thread(), work)
}

fn serve_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    finish(Builder::new_multi_thread(), work)
}

fn finish<T>(mut runtime: Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of stdin or a name lookup cannot be interrupted, and must not delay the exit.
    runtime.shutdown_background();
    outcome
}
