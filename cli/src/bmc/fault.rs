//! `fault`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use playpen_api::{
    Quirk,
    oem::{FANS, SUPPLIES},
    runner::MAX_DISKS,
};

use super::target::Target;
use crate::{
    flags::values,
    process::output::{self, Output},
};

/// Break the machine on purpose, or show what is broken. Use it inside a lab, or with --key
///
/// A fault lasts through power cycles. Those of the BMC spare this command, `console` and `screenshot`.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  playpen fault loss 5%\n  playpen fault bmc-busy 3\n  playpen fault clear"
)]
#[command(mut_arg("output", output::also_after_subcommands))]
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
    /// Pull a network cable, or plug it in again
    #[command(after_help = "Example:\n  playpen fault cable && sleep 30 && playpen fault cable plug")]
    Cable {
        /// What to do with it
        #[arg(default_value = "pull", ignore_case = true)]
        action: Cable,
        #[command(flatten)]
        nic: Nic,
    },
    /// Make a cable lose a share of frames, in each direction
    #[command(after_help = "Example:\n  playpen fault loss 5%")]
    Loss {
        /// Such as 5% or 0.1%. 0% ends it
        #[arg(value_parser = values::percent)]
        percent: f64,
        #[command(flatten)]
        nic: Nic,
    },
    /// Make every read and write of a disk fail, or work again
    #[command(after_help = "Example:\n  playpen fault disk fail --disk 1")]
    Disk {
        /// What to do with it
        #[arg(default_value = "fail", ignore_case = true)]
        action: Part,
        /// Which disk, counting from 0
        #[arg(long, value_name = "N", default_value = "0", value_parser = values::within(0..=MAX_DISKS - 1))]
        disk: usize,
    },
    /// Stop a fan, or start it again
    #[command(after_help = "Example:\n  playpen fault fan fail --fan 2")]
    Fan {
        /// What to do with it
        #[arg(default_value = "fail", ignore_case = true)]
        action: Part,
        /// Which fan, counting from 0
        #[arg(long, value_name = "N", default_value = "0", value_parser = values::within(0..=FANS - 1))]
        fan: usize,
    },
    /// Make a power supply fail, or work again. Once both have failed, the machine loses its power
    #[command(after_help = "Example:\n  playpen fault supply fail --supply 1")]
    Supply {
        /// What to do with it
        #[arg(default_value = "fail", ignore_case = true)]
        action: Part,
        /// Which supply, counting from 0
        #[arg(long, value_name = "N", default_value = "0", value_parser = values::within(0..=SUPPLIES - 1))]
        supply: usize,
    },
    /// Put every temperature over its critical threshold
    #[command(after_help = "Example:\n  playpen fault overheat && sleep 30 && playpen fault overheat off")]
    Overheat {
        /// Whether it is to be so
        #[arg(default_value = "on", ignore_case = true)]
        state: Switch,
    },
    /// Make firmware updates fail, or work again
    #[command(after_help = "Example:\n  playpen fault update fail")]
    Update {
        /// What to do with them
        #[arg(default_value = "fail", ignore_case = true)]
        action: Part,
    },
    /// Give the BMC a bad habit of real ones, or take it away
    #[command(after_help = "Example:\n  playpen fault quirk slow-power")]
    Quirk {
        #[arg(help = format!("One of {}", Quirk::NAMES.map(|(name, _)| name).join(", ")))]
        name: Quirk,
        /// Whether it is to have it
        #[arg(default_value = "on", ignore_case = true)]
        state: Switch,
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
    /// Make the BMC answer 503, or "node busy" over IPMI
    #[command(after_help = "Example:\n  playpen fault bmc-busy 3")]
    BmcBusy {
        /// For this many calls. 0 ends it
        #[arg(value_parser = values::within(0..=u32::MAX))]
        calls: u32,
    },
    /// End every fault, and leave the BMC with the quirks of its lab
    #[command(after_help = "Example:\n  playpen fault clear")]
    Clear,
}

#[derive(Args)]
struct Nic {
    /// Whose cable: the NIC's number, counting from 0, or its network
    #[arg(long, default_value = "0")]
    nic: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Cable {
    Pull,
    Plug,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Fail,
    Mend,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

impl FaultCommand {
    pub async fn run(self) -> Result<()> {
        use playpen_client::Fault::{
            self, BmcSlow, BmcUnavailable, CablePulled, DiskFailed, FrameLossPercent,
        };
        let bmc = self.target.bmc().await?;
        let find = |Nic { nic }| bmc.hardware().find_nic(&nic);
        let fault = match self.change {
            None => {
                let faults = bmc.faults().await?;
                let lines = faults.describe();
                let text = if lines.is_empty() { "none".into() } else { lines.join("\n") };
                return self.output.print(serde_json::json!(faults), text);
            }
            Some(Change::Clear) => return Ok(bmc.clear_faults().await?),
            Some(Change::Cable { action, nic }) => CablePulled(action == Cable::Pull).of(find(nic)?),
            Some(Change::Loss { percent, nic }) => FrameLossPercent(percent).of(find(nic)?),
            Some(Change::Disk { action, disk }) => DiskFailed(action == Part::Fail).of(disk),
            Some(Change::Fan { action, fan }) => Fault::FanFailed(action == Part::Fail).of(fan),
            Some(Change::Supply { action, supply }) => Fault::SupplyFailed(action == Part::Fail).of(supply),
            Some(Change::Overheat { state }) => Fault::Overheated(state == Switch::On).into(),
            Some(Change::Update { action }) => Fault::UpdateFails(action == Part::Fail).into(),
            Some(Change::Quirk { name, state }) => Fault::Quirk(name, state == Switch::On).into(),
            Some(Change::BmcSlow { delay, calls }) => BmcSlow { delay, calls }.into(),
            Some(Change::BmcBusy { calls }) => BmcUnavailable { calls }.into(),
        };
        Ok(bmc.set_fault(fault).await?)
    }
}
