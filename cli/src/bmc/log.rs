//! `log`.

use anyhow::Result;
use clap::Args;
use playpen_client::LogEntry;
use serde_json::json;

use super::target::Target;
use crate::process::output::Output;

/// Show the BMC's event log: power, boots, settings, media, users and faults. Use it inside a lab, or with --key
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
        let entries = self.target.bmc().await?.log().await?;
        let line = |entry: &LogEntry| {
            format!("{}  {:8}  {}", entry.created, entry.severity, entry.message)
                .replace(char::is_control, " ")
        };
        self.output.print(json!(entries), Vec::from_iter(entries.iter().map(line)).join("\n"))
    }
}
