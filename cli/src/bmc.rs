//! `power`, `boot`, `screenshot` and `log`.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, ValueEnum, builder::BoolishValueParser};
use playpen_client::{Bmc, BootMode, BootSource, LogEntry, Reset};
use serde_json::json;

use playpen_api::runner::MAX_MEMBERS;

use crate::{
    output::{self, Output},
    values::{variable, within},
};

/// Which machine a shortcut is for.
#[derive(Args)]
pub struct Target {
    /// Which of the claim's machines, counting from 0
    #[arg(long, short, env = variable("PLAYPEN_MACHINE"), value_name = "N", default_value = "0", global = true)]
    #[arg(value_parser = within(0..=usize::from(MAX_MEMBERS - 1)))]
    machine: usize,
}

impl Target {
    pub fn bmc(&self) -> playpen_client::Result<Bmc<'static>> {
        Bmc::from_environment(self.machine)
    }
}

/// Change or show the machine's power. Use it inside `run` or `connect`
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
        let bmc = self.target.bmc()?;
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

/// Choose how the machine boots next. Use it inside `run` or `connect`
#[derive(Args)]
#[command(after_help = "Examples:\n  playpen boot pxe && playpen power on\n  \
    playpen boot http --uri http://192.168.200.1/shim.efi --secure-boot on")]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Boot {
    /// What to boot from
    #[arg(ignore_case = true, group = "change")]
    source: Option<Source>,
    /// Every time, and not only the next
    #[arg(long, requires = "source")]
    continuous: bool,
    /// What `http` boots [default: what DHCP names]
    #[arg(long, value_name = "URL", requires = "source")]
    uri: Option<String>,
    /// The firmware, from now on
    #[arg(long, ignore_case = true, group = "change")]
    mode: Option<Mode>,
    /// Whether only signed loaders may start, from now on
    #[arg(long, value_name = "on|off", group = "change", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    secure_boot: Option<bool>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Source {
    /// The network
    Pxe,
    /// The disk
    #[value(alias = "disk")]
    Hdd,
    /// The virtual CD: see `playpen media`
    #[value(alias = "cdrom")]
    Cd,
    /// The network, by HTTP
    #[value(alias = "uefihttp")]
    Http,
    /// The firmware's own menu
    #[value(alias = "bios", alias = "biossetup")]
    Setup,
    /// Leave it to the firmware
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Uefi,
    /// A legacy BIOS (amd64 only)
    Legacy,
}

impl Boot {
    pub async fn run(self) -> Result<()> {
        let needs_source = "--continuous needs a source; `none` ends any override";
        ensure!(!self.continuous || self.source != Some(Source::None), needs_source);
        ensure!(
            self.uri.is_none() || self.source == Some(Source::Http),
            "--uri is only for `playpen boot http`"
        );
        let needs_uefi =
            matches!(self.source, Some(Source::Http | Source::Setup)) || self.secure_boot == Some(true);
        ensure!(
            !needs_uefi || self.mode != Some(Mode::Legacy),
            "`http`, `setup` and Secure Boot need --mode uefi"
        );

        // In an order that never asks a legacy BIOS for what only UEFI has.
        let bmc = self.target.bmc()?;
        if self.mode == Some(Mode::Uefi) {
            bmc.set_boot_mode(BootMode::Uefi).await?;
        }
        if let Some(enabled) = self.secure_boot {
            bmc.set_secure_boot(enabled).await?;
        }
        if let Some(source) = self.source {
            self.set_override(&bmc, source).await?;
        }
        if self.mode == Some(Mode::Legacy) {
            bmc.set_boot_mode(BootMode::Legacy).await?;
        }
        Ok(())
    }

    async fn set_override(&self, bmc: &Bmc<'_>, source: Source) -> playpen_client::Result<()> {
        let source = match source {
            Source::Pxe => BootSource::Pxe,
            Source::Hdd => BootSource::Hdd,
            Source::Cd => BootSource::Cd,
            Source::Setup => BootSource::BiosSetup,
            Source::Http => {
                bmc.set_http_boot_uri(self.uri.as_deref()).await.map(|()| BootSource::UefiHttp)?
            }
            Source::None => return bmc.boot_normally().await,
        };
        if self.continuous { bmc.boot_always(source).await } else { bmc.boot_once(source).await }
    }
}

/// Save the machine's screen as a PNG. Use it inside `run` or `connect`
#[derive(Args)]
#[command(after_help = "Example:\n  playpen screenshot panic.png")]
pub struct Screenshot {
    /// Where to, or `-` for stdout
    #[arg(default_value = "screenshot.png")]
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Screenshot {
    pub async fn run(self) -> Result<()> {
        let to_stdout = self.file.as_os_str() == "-";
        ensure!(
            !to_stdout || !io::stdout().is_terminal(),
            "stdout is a terminal; name a file, or redirect it"
        );
        let png = self.target.bmc()?.screenshot().await?;
        if to_stdout {
            return Ok(io::stdout().write_all(&png).and_then(|()| io::stdout().flush())?);
        }
        std::fs::write(&self.file, png).with_context(|| format!("cannot write {}", self.file.display()))?;
        output::progress(format_args!("saved {}", self.file.display()));
        Ok(())
    }
}

/// Show the BMC's event log: resets, crashes, media and faults. Use it inside `run` or `connect`
#[derive(Args)]
#[command(after_help = "Example:\n  playpen log")]
pub struct Log {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Log {
    pub async fn run(self) -> Result<()> {
        let entries = self.target.bmc()?.log().await?;
        let line = |entry: &LogEntry| {
            format!("{}  {:8}  {}", entry.created, entry.severity, entry.message)
                .replace(char::is_control, " ")
        };
        self.output.print(json!(entries), Vec::from_iter(entries.iter().map(line)).join("\n"))
    }
}
