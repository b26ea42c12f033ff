//! `media`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::{bmc::Target, output};

/// Put an image in the machine's CD drive, or take it out. Use it inside `run` or `connect`
#[derive(Args)]
#[command(
    after_help = "Example:\n  playpen media insert installer.iso && playpen boot cd && playpen power on"
)]
pub struct Media {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Print the image's URL, or `empty`. This is the default
    Status,
    /// Have the BMC fetch an image, and wait until it has
    Insert {
        /// A local file, or an http:// or https:// URL
        #[arg(value_name = "FILE|URL")]
        image: PathBuf,
    },
    /// Empty the drive
    Eject,
}

impl Media {
    pub async fn run(self) -> Result<()> {
        let bmc = self.target.bmc()?;
        let image = match self.action.unwrap_or(Action::Status) {
            Action::Status => return output::result(bmc.media().await?.as_deref().unwrap_or("empty")),
            Action::Eject => return Ok(bmc.eject_media().await?),
            Action::Insert { image } => image,
        };
        let mut shown = None;
        let progress = |percent: u8| {
            if shown.replace(percent / 10) != Some(percent / 10) {
                output::progress(format_args!("the BMC is fetching the image: {percent}%"));
            }
        };
        Ok(match image.to_str().filter(|text| text.contains("://")) {
            Some(url) => bmc.insert_media(url, progress).await,
            None => bmc.insert_media_file(&image, progress).await,
        }?)
    }
}
