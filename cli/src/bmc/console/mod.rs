//! `console`.

mod attach;
mod piped;
mod steps;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use tokio::time::timeout;

use self::{
    attach::{attach, show},
    piped::Piped,
    steps::{Step, Steps},
};
use super::target::Target;
use crate::{flags::values, process::signals::Signals};

/// How long piped input may pause before the steps begin without the rest of it.
const INPUT_PAUSE: Duration = Duration::from_millis(100);

/// How long a failure waits for its diagnosis.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(3);

/// Show the machine's serial console, and type on it. Use it inside a lab, or with --key
///
/// It starts with what the machine has printed since it was last powered on or reset.
///
/// With --until or --send, it takes those steps in their order, and ends. Input that is piped to it is typed as it comes.
///
/// --until matches only what was printed after the last power action, and never what an earlier wait has matched. So
/// to wait for the guest to reboot itself, wait for the same text again.
#[derive(Args)]
#[command(after_help = r"Examples:
  playpen console --until 'login:' --timeout 5m
  playpen console --until 'login:' --send 'root\n' --until '# ' --send 'uname -r\n' --until '# '")]
pub struct Console {
    #[command(flatten)]
    steps: Steps,
    /// Stop after this long in all. With --until, that is a failure, which says where the boot stopped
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
        let mut steps = &self.steps.0[..];
        if steps.is_empty() {
            // Caught, so that the terminal is put back as it was.
            return match Signals::catch()?.race(timeout(limit, attach(&mut console))).await {
                Ok(outcome) => outcome.unwrap_or(Ok(())).map(|()| ExitCode::SUCCESS),
                Err(code) => Ok(code),
            };
        }
        let has_waits = steps.iter().any(|step| matches!(step, Step::Until(_)));
        let outcome = timeout(limit, take(&mut steps, &mut console)).await;
        if has_waits {
            show(b"\n")?;
        }
        match (outcome, steps.first()) {
            (Ok(outcome), _) => outcome.map(|()| ExitCode::SUCCESS),
            (Err(_), Some(Step::Until(wanted))) => {
                let diagnosis =
                    timeout(DIAGNOSIS_TIMEOUT, bmc.diagnosis()).await.ok().and_then(Result::ok).flatten();
                let why = diagnosis.map(|diagnosis| format!(". {}", diagnosis.message)).unwrap_or_default();
                bail!("the machine did not print {wanted:?} within {limit:?}{why}")
            }
            // What was to be typed may be a password.
            (Err(_), _) => bail!("the machine did not take its input within {limit:?}"),
        }
    }
}

/// Leaves in `steps` those that it has not finished.
async fn take(steps: &mut &[Step], console: &mut playpen_client::Console) -> Result<()> {
    let mut piped = Piped::open();
    while let Some(keys) = timeout(INPUT_PAUSE, piped.next()).await.unwrap_or(Ok(None))? {
        console.send(&keys).await?;
    }
    while let [step, rest @ ..] = *steps {
        match step {
            Step::Send(keys) => console.send(keys.as_bytes()).await?,
            Step::Until(wanted) => {
                tokio::select! {
                    found = console.read_until(wanted, show) => found?,
                    keys = piped.next(), if !piped.has_ended() => {
                        if let Some(keys) = keys? {
                            console.send(&keys).await?;
                        }
                        continue;
                    }
                }
            }
        }
        *steps = rest;
    }
    Ok(())
}
