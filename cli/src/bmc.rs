//! `power` and `boot`.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use playpen_client::{Bmc, BootSource, Reset};

use crate::output;

/// Change or show the machine's power. Use it inside `run` or `connect`
#[derive(Args)]
#[command(after_help = "Example:\n  playpen power cycle")]
pub struct Power {
    #[arg(default_value = "status", ignore_case = true)]
    action: Action,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Print `on` or `off`
    Status,
    /// Turn it on
    On,
    /// Cut the power
    Off,
    /// Cut the power, and turn it on again
    Cycle,
    /// Press the reset button
    #[value(alias = "reset")]
    Restart,
    /// Press the power button, and leave the rest to the operating system
    #[value(alias = "soft")]
    Shutdown,
}

impl Power {
    pub async fn run(self) -> Result<()> {
        let bmc = Bmc::from_env()?;
        let reset = match self.action {
            Action::Status => return output::result(if bmc.is_on().await? { "on" } else { "off" }),
            Action::On => Reset::On,
            Action::Off => Reset::ForceOff,
            Action::Cycle => Reset::PowerCycle,
            Action::Restart => Reset::ForceRestart,
            Action::Shutdown => Reset::GracefulShutdown,
        };
        Ok(bmc.reset(reset).await?)
    }
}

/// Choose where the machine boots from next. Use it inside `run` or `connect`
#[derive(Args)]
#[command(after_help = "Example:\n  playpen boot pxe && playpen power on")]
pub struct Boot {
    #[arg(ignore_case = true)]
    source: Source,
    /// Every time, and not only the next
    #[arg(long)]
    continuous: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Source {
    /// The network
    Pxe,
    /// The disk
    #[value(alias = "disk")]
    Hdd,
    /// Leave it to the firmware
    None,
}

impl Boot {
    pub async fn run(self) -> Result<()> {
        let bmc = Bmc::from_env()?;
        let source = match self.source {
            Source::Pxe => BootSource::Pxe,
            Source::Hdd => BootSource::Hdd,
            Source::None => {
                ensure!(!self.continuous, "--continuous needs a source; `none` ends any override");
                return Ok(bmc.boot_normally().await?);
            }
        };
        Ok(if self.continuous { bmc.boot_always(source).await } else { bmc.boot_once(source).await }?)
    }
}
