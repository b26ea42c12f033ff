//! `media`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use playpen_api::urls::hide_password;
use serde_json::json;

use super::target::Target;
use crate::process::output::{self, Output};

/// Put an image in the machine's CD drive or on its USB stick, or take it out. Use it inside a lab, or with --key
#[derive(Args)]
#[command(
    after_help = "Example:\n  playpen media insert installer.iso && playpen boot cd && playpen power on"
)]
#[command(mut_arg("output", output::also_after_subcommands))]
pub struct Media {
    #[command(subcommand)]
    action: Option<Action>,
    /// The USB stick, and not the CD
    #[arg(long, global = true)]
    usb: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Print the image's URL without its password, or `empty`. This is the default
    #[command(after_help = "Example:\n  playpen media status -o json")]
    Status,
    /// Have the BMC fetch an image, and wait until it has
    #[command(after_help = "Example:\n  playpen media insert installer.iso")]
    Insert {
        /// A local file, or an http:// or https:// URL
        #[arg(value_name = "FILE|URL")]
        image: PathBuf,
        /// Have it fetch only what the machine reads, when it does. The URL's server must stay
        #[arg(long)]
        stream: bool,
    },
    /// Empty the drive
    #[command(after_help = "Example:\n  playpen media eject")]
    Eject,
}

impl Media {
    pub async fn run(self) -> Result<()> {
        let bmc = self.target.bmc().await?;
        let drive = if self.usb { bmc.usb() } else { bmc.cd() };
        let (image, stream) = match self.action.unwrap_or(Action::Status) {
            Action::Status => {
                let image = drive.image().await?.as_deref().map(hide_password);
                return self.output.print(json!({"image": image}), image.as_deref().unwrap_or("empty"));
            }
            Action::Eject => return Ok(drive.eject().await?),
            Action::Insert { image, stream } => (image, stream),
        };
        let mut shown = None;
        let progress = |percent: u8| {
            if shown.replace(percent / 10) != Some(percent / 10) {
                output::progress(format_args!("the BMC is fetching the image: {percent}%"));
            }
        };
        Ok(match image.to_str().filter(|text| text.contains("://")) {
            Some(url) if stream => drive.stream(url, progress).await,
            None if stream => {
                bail!("--stream takes a URL, since nothing would serve a file once this command has ended")
            }
            Some(url) => drive.insert(url, progress).await,
            None => drive.insert_file(&image, progress).await,
        }?)
    }
}
