//! `snapshot`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use playpen_client::Snapshot;
use serde_json::json;

use crate::{
    lab::Outside,
    process::output::{self, Output, progress},
};

/// Save the whole lab, and rewind it. Use it inside a lab, or with --key
///
/// A snapshot has each machine's memory, devices, disks, UEFI variables, TPM and media, and its BMC's settings and
/// accounts. It lasts until the claim ends, unless it is exported.
#[derive(Args)]
#[command(after_help = "Example:
  playpen snapshot save installed
  ./first-test && playpen snapshot restore installed && ./second-test")]
pub struct SnapshotCommand {
    #[command(subcommand)]
    action: Action,
    /// Only this machine: its name, or its number, counting from 0 [default: all]
    #[arg(long, short, value_name = "NAME", global = true)]
    machine: Option<String>,
    #[command(flatten)]
    lab: Outside,
}

#[derive(Subcommand)]
enum Action {
    /// Save every machine at one instant, on or off. It replaces a snapshot of the same name
    #[command(after_help = "Example:\n  playpen snapshot save installed")]
    Save {
        /// Up to 64 letters, digits, '-', '_' or '.'
        name: String,
    },
    /// Rewind every machine to a snapshot, which stays for the next time
    #[command(after_help = "Example:\n  playpen snapshot restore installed")]
    Restore {
        /// The snapshot
        name: String,
    },
    /// List the snapshots, oldest first
    #[command(after_help = "Example:\n  playpen snapshot list -o json")]
    List(Output),
    /// Delete a snapshot. The machines and the other snapshots stay as they are
    #[command(after_help = "Example:\n  playpen snapshot delete installed")]
    Delete {
        /// The snapshot
        name: String,
    },
    /// Write a snapshot and the lab's hardware to one file, for `run --from` and `up --from`
    #[command(after_help = "Example:\n  playpen snapshot export installed lab.snapshot")]
    Export {
        /// The snapshot
        name: String,
        /// Where to. It will have the guests' secrets, so only you can read it
        file: PathBuf,
    },
}

impl SnapshotCommand {
    pub async fn run(self) -> Result<()> {
        let lab = self.lab.handle().await?;
        let mut snapshots = lab.snapshots()?;
        if let Some(machine) = self.machine {
            snapshots = snapshots.of(machine)?;
        }
        match self.action {
            Action::Save { name } => snapshots.save(&name).await?,
            Action::Restore { name } => snapshots.restore(&name).await?,
            Action::Delete { name } => snapshots.delete(&name).await?,
            Action::List(format) => {
                let all = snapshots.list().await?;
                format.print(
                    json!(all),
                    output::table(["NAME", "CREATED", "SIZE", "MACHINES"], all.iter().map(row)),
                )?;
            }
            Action::Export { name, file } => {
                snapshots.export(&name, &file, &output::transfers()).await?;
                progress(format_args!("saved {}", file.display()));
            }
        }
        Ok(())
    }
}

fn row(snapshot: &Snapshot) -> [String; 4] {
    let with_power = |name: &String| {
        format!("{name} ({})", if snapshot.machines_on.contains(name) { "on" } else { "off" })
    };
    [
        snapshot.name.clone(),
        format!("{:.0}", snapshot.created),
        output::rounded_size(snapshot.bytes),
        Vec::from_iter(snapshot.machines.iter().map(with_power)).join(", "),
    ]
}
