//! `boot`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, ValueEnum, builder::BoolishValueParser};
use playpen_api::runner::MAX_DISKS;
use playpen_client::{Bmc, BootMode, BootSource};

use super::target::Target;
use crate::flags::values::within;

/// Choose how the machine boots next. Use it inside a lab, or with --key
#[derive(Args)]
#[command(after_help = "Examples:\n  playpen boot pxe && playpen power on\n  playpen boot pxe --nic 1\n  \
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
    /// The NIC that `pxe` boots from: its number, counting from 0, or its network [default: each in turn]
    #[arg(long, requires = "source")]
    nic: Option<String>,
    /// The disk that `hdd` boots from, counting from 0 [default: each in turn]
    #[arg(long, value_name = "N", requires = "source", value_parser = within(0..=MAX_DISKS - 1))]
    disk: Option<usize>,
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
    /// The virtual USB stick: see `playpen media --usb`
    Usb,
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
        ensure!(
            self.nic.is_none() || self.source == Some(Source::Pxe),
            "--nic is only for `playpen boot pxe`"
        );
        ensure!(
            self.disk.is_none() || self.source == Some(Source::Hdd),
            "--disk is only for `playpen boot hdd`"
        );
        let needs_uefi =
            matches!(self.source, Some(Source::Http | Source::Setup)) || self.secure_boot == Some(true);
        ensure!(
            !needs_uefi || self.mode != Some(Mode::Legacy),
            "`http`, `setup` and Secure Boot need --mode uefi"
        );

        // In an order that never asks a legacy BIOS for what only UEFI has.
        let bmc = self.target.bmc().await?;
        let part = self.nic.as_deref().map(|nic| bmc.hardware().find_nic(nic)).transpose()?.or(self.disk);
        if self.mode == Some(Mode::Uefi) {
            bmc.set_boot_mode(BootMode::Uefi).await?;
        }
        if let Some(enabled) = self.secure_boot {
            bmc.set_secure_boot(enabled).await?;
        }
        if let Some(source) = self.source {
            self.set_override(&bmc, source, part).await?;
        }
        if self.mode == Some(Mode::Legacy) {
            bmc.set_boot_mode(BootMode::Legacy).await?;
        }
        Ok(())
    }

    async fn set_override(
        &self,
        bmc: &Bmc<'_>,
        source: Source,
        part: Option<usize>,
    ) -> playpen_client::Result<()> {
        let source = match source {
            Source::Pxe => BootSource::Pxe,
            Source::Hdd => BootSource::Hdd,
            Source::Cd => BootSource::Cd,
            Source::Usb => BootSource::Usb,
            Source::Setup => BootSource::BiosSetup,
            Source::Http => {
                bmc.set_http_boot_uri(self.uri.as_deref()).await.map(|()| BootSource::UefiHttp)?
            }
            Source::None => return bmc.boot_normally().await,
        };
        match part {
            Some(index) => bmc.boot_from(source, index, self.continuous).await,
            None if self.continuous => bmc.boot_always(source).await,
            None => bmc.boot_once(source).await,
        }
    }
}
