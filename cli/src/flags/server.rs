//! The flags by which a command finds its server.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use playpen_client::Client;

use crate::process::output;

#[derive(Args, Clone)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The kubeconfig of a cluster or of `playpen serve` [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of that kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl ServerFlags {
    pub async fn client(&self) -> Result<Client> {
        let client = Client::from_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        Ok(client.on_retry(output::retries()))
    }

    /// Whether there is anything to find a server by, sound or not.
    pub fn is_configured(&self) -> bool {
        self.is_named() || Client::can_infer()
    }

    /// Whether the command line names one.
    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// For a server that has given out a claim: if it is silent now, its address is not to blame.
    pub async fn known_client(&self) -> Result<Client> {
        Ok(self.client().await?.with_patience(Client::PATIENCE))
    }
}
