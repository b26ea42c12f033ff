//! `fault`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use playpen_api::oem::Faults;

use super::target::Target;
use crate::{flags::values, process::output::Output};

/// Break the machine on purpose, or show what is broken. Use it inside `run` or `connect`
///
/// A fault lasts through power cycles. Those of the BMC spare this command, `console` and `screenshot`.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  playpen fault loss 5%\n  playpen fault bmc-busy 3\n  playpen fault clear"
)]
#[command(args_conflicts_with_subcommands = true)]
pub struct FaultCommand {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Change {
    /// Pull the network cable, or plug it in again
    #[command(after_help = "Example:\n  playpen fault cable && sleep 30 && playpen fault cable plug")]
    Cable {
        /// What to do with it
        #[arg(default_value = "pull", ignore_case = true)]
        action: Cable,
    },
    /// Make the cable lose a share of frames, in each direction
    #[command(after_help = "Example:\n  playpen fault loss 5%")]
    Loss {
        /// Such as 5% or 0.1%. 0% ends it
        #[arg(value_parser = values::percent)]
        percent: f64,
    },
    /// Make every read and write of the disk fail, or work again
    #[command(after_help = "Example:\n  playpen fault disk fail")]
    Disk {
        /// What to do with it
        #[arg(default_value = "fail", ignore_case = true)]
        action: Disk,
    },
    /// Make the BMC wait before each call
    #[command(after_help = "Example:\n  playpen fault bmc-slow 30s --calls 2")]
    BmcSlow {
        /// Such as 500ms or 30s. 0 ends it
        #[arg(value_name = "TIME", value_parser = values::duration)]
        delay: Duration,
        /// For this many calls [default: all]
        #[arg(long, value_name = "N", value_parser = values::within(1..=u32::MAX))]
        calls: Option<u32>,
    },
    /// Make the BMC answer 503
    #[command(after_help = "Example:\n  playpen fault bmc-busy 3")]
    BmcBusy {
        /// For this many calls. 0 ends it
        #[arg(value_parser = values::within(0..=u32::MAX))]
        calls: u32,
    },
    /// End every fault
    #[command(after_help = "Example:\n  playpen fault clear")]
    Clear,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cable {
    Pull,
    Plug,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Disk {
    Fail,
    Mend,
}

impl FaultCommand {
    pub async fn run(self) -> Result<()> {
        use playpen_client::Fault::{BmcSlow, BmcUnavailable, CablePulled, DiskFailed, FrameLossPercent};
        let bmc = self.target.bmc()?;
        let fault = match self.change {
            None => {
                let faults = bmc.faults().await?;
                return self.output.print(serde_json::json!(faults), describe(faults));
            }
            Some(Change::Clear) => return Ok(bmc.clear_faults().await?),
            Some(Change::Cable { action }) => CablePulled(action == Cable::Pull),
            Some(Change::Loss { percent }) => FrameLossPercent(percent),
            Some(Change::Disk { action }) => DiskFailed(action == Disk::Fail),
            Some(Change::BmcSlow { delay, calls }) => BmcSlow { delay, calls },
            Some(Change::BmcBusy { calls }) => BmcUnavailable { calls },
        };
        Ok(bmc.set_fault(fault).await?)
    }
}

fn describe(faults: Faults) -> String {
    let loss = faults.frame_loss_percent;
    let busy = faults.bmc_unavailable_calls;
    let delay = Duration::from_millis(faults.bmc_delay_milliseconds.into());
    let delayed = faults.bmc_delayed_calls.map_or("every call".into(), |calls| format!("{calls} more calls"));
    let lines = [
        faults.cable_pulled.then(|| "the cable is pulled".into()),
        (loss > 0.0).then(|| format!("the cable loses {loss}% of frames")),
        faults.disk_failed.then(|| "the disk has failed".into()),
        (!delay.is_zero()).then(|| format!("the BMC delays {delayed} by {delay:?}")),
        (busy > 0).then(|| format!("the BMC answers {busy} more calls with 503")),
    ];
    lines.into_iter().flatten().reduce(|all, line| all + "\n" + &line).unwrap_or("none".into())
}
