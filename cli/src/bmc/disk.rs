//! `disk`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use playpen_client::ImageFormat;

use super::target::Target;
use crate::process::output;

/// Write an image to one of the machine's disks, or a disk to an image. Use it inside a lab, or with --key
#[derive(Args)]
#[command(after_help = "Example:\n  playpen disk import debian.qcow2 && playpen power on")]
pub struct Disk {
    #[command(subcommand)]
    action: Action,
    /// Which disk, counting from 0. A RAID volume is the disk of its first member
    #[arg(long, value_name = "N", default_value = "0", global = true)]
    disk: usize,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Replace all that the disk holds. The machine must be off. Past the image's end, the disk is blank
    #[command(after_help = "Example:\n  playpen disk import data.raw --disk 1")]
    Import {
        /// A raw or qcow2 image that names no other file
        file: PathBuf,
    },
    /// Copy the disk as it is at one instant, also while the machine runs
    #[command(after_help = "Example:\n  playpen disk export installed.qcow2")]
    Export {
        /// Where to. Only you can read it
        file: PathBuf,
        /// The image's format [default: raw for a file named .raw or .img, and else qcow2]
        #[arg(long, ignore_case = true)]
        format: Option<Format>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Qcow2,
    Raw,
}

impl Disk {
    pub async fn run(self) -> Result<()> {
        let bmc = self.target.bmc().await?;
        match self.action {
            Action::Import { file } => bmc.import_disk(self.disk, &file, &output::transfers()).await?,
            Action::Export { file, format } => {
                let format = match format {
                    Some(Format::Qcow2) => ImageFormat::Qcow2,
                    Some(Format::Raw) => ImageFormat::Raw,
                    None => ImageFormat::of_name(&file),
                };
                bmc.export_disk(self.disk, &file, format, &output::transfers()).await?;
                output::progress(format_args!("saved {}", file.display()));
            }
        }
        Ok(())
    }
}
