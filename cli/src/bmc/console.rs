//! `console`.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, bail};
use clap::{Args, builder::NonEmptyStringValueParser};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::io::AsyncReadExt;

use super::target::Target;
use crate::{
    flags::values,
    process::{output::progress, signals::Signals},
};

/// Ctrl-], as in telnet and virsh.
const LEAVE_KEY: u8 = 0x1d;

/// Show the machine's serial console, and type on it. Use it inside a lab, or with --key
///
/// It starts with what the machine has printed since it was last powered on or reset.
///
/// --until matches only what was printed after the last power action, and never what an earlier wait has matched. So
/// to wait for the guest to reboot itself, wait for the same text again.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen console --until 'login:' --timeout 5m")]
pub struct Console {
    /// Only watch, as plain text, and succeed once the machine has printed this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    until: Option<String>,
    /// Stop after this long. With --until, that is a failure
    #[arg(long, value_name = "TIME", value_parser = values::lifetime)]
    timeout: Option<u32>,
    /// Start with earlier boots too. --until then matches any of it, whatever has happened since
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    target: Target,
}

impl Console {
    pub async fn run(self) -> Result<ExitCode> {
        let bmc = self.target.bmc().await?;
        let mut console = if self.history { bmc.console_with_history().await } else { bmc.console().await }?;
        let limit = self.timeout.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        let Some(wanted) = &self.until else {
            // Caught, so that the terminal is put back as it was.
            return match Signals::catch()?.race(tokio::time::timeout(limit, attach(&mut console))).await {
                Ok(outcome) => outcome.unwrap_or(Ok(())).map(|()| ExitCode::SUCCESS),
                Err(code) => Ok(code),
            };
        };
        let outcome = tokio::time::timeout(limit, console.read_until(wanted, show)).await;
        show(b"\n")?;
        let Ok(outcome) = outcome else { bail!("the machine did not print {wanted:?} within {limit:?}") };
        Ok(outcome.map(|()| ExitCode::SUCCESS)?)
    }
}

fn show(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

async fn attach(console: &mut playpen_client::Console) -> Result<()> {
    let terminal = RawTerminal::enter()?;
    let mut stdin = tokio::io::stdin();
    let mut keys = [0; 1024];
    let mut has_input = true;
    loop {
        tokio::select! {
            output = console.read() => show(&output?)?,
            count = stdin.read(&mut keys), if has_input => {
                let keys = &keys[..count?];
                if terminal.is_some() && keys.contains(&LEAVE_KEY) {
                    return Ok(show(b"\r\n")?);
                }
                has_input = !keys.is_empty();
                console.write(keys).await?;
            }
        }
    }
}

/// Passes every key to the machine, Ctrl-C too, until it is dropped.
struct RawTerminal(Termios);

impl RawTerminal {
    /// `None` if stdin is no terminal.
    fn enter() -> io::Result<Option<Self>> {
        let Ok(before) = tcgetattr(io::stdin()) else { return Ok(None) };
        progress("connected to the serial console; Ctrl-] leaves it");
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // If this fails, the terminal is gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
