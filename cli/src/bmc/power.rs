//! `power`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use playpen_client::Reset;
use serde_json::json;

use super::target::Target;
use crate::process::output::Output;

/// Change or show the machine's power. Use it inside a lab, or with --key
#[derive(Args)]
#[command(after_help = "Example:\n  playpen power cycle")]
pub struct Power {
    /// What to do
    #[arg(default_value = "status", ignore_case = true)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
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
    /// The same, and turn it on again once it has shut down
    Reboot,
    /// Press the power button, which turns it on if it is off
    Button,
    /// Send a non-maskable interrupt (amd64 only)
    Nmi,
}

impl Power {
    pub async fn run(self) -> Result<()> {
        let bmc = self.target.bmc().await?;
        let reset = match self.action {
            Action::Status => {
                let power = if bmc.is_on().await? { "on" } else { "off" };
                return self.output.print(json!({"power": power}), power);
            }
            Action::On => Reset::On,
            Action::Off => Reset::ForceOff,
            Action::Cycle => Reset::PowerCycle,
            Action::Restart => Reset::ForceRestart,
            Action::Shutdown => Reset::GracefulShutdown,
            Action::Reboot => Reset::GracefulRestart,
            Action::Button => Reset::PushPowerButton,
            Action::Nmi => Reset::Nmi,
        };
        Ok(bmc.reset(reset).await?)
    }
}
