//! `screenshot`.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::target::Target;
use crate::process::output;

/// Save the machine's screen as a PNG. Use it inside a lab, or with --key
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
        let png = self.target.bmc().await?.screenshot().await?;
        if to_stdout {
            return Ok(io::stdout().write_all(&png).and_then(|()| io::stdout().flush())?);
        }
        std::fs::write(&self.file, png).with_context(|| format!("cannot write {}", self.file.display()))?;
        output::progress(format_args!("saved {}", self.file.display()));
        Ok(())
    }
}
