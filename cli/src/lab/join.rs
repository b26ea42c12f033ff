//! `join-command`.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::rig::Outside;
use crate::process::output::Output;

/// Print the `kubeadm join` that makes a guest a node of the lab's control plane. Use it inside a lab, or with --key
///
/// It has a new token, which lasts a day and serves any number of nodes.
#[derive(Args)]
#[command(after_help = "Example:\n  ssh guest sudo $(playpen join-command)")]
pub struct JoinCommand {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    lab: Outside,
}

impl JoinCommand {
    pub async fn run(self) -> Result<()> {
        let join = self.lab.handle().await?.control_plane()?.join().await?;
        self.output.print_secret(json!(join), join.command())
    }
}
