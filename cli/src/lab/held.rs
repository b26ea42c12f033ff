//! `renew`, `identity` and `dealloc`, which act on the claim that a key holds.

use anyhow::Result;
use clap::Args;
use playpen_api::IdentityRequest;
use serde_json::json;

use super::claim::{Key, key_store};
use crate::{
    flags::{ServerFlags, values},
    process::output::Output,
};

/// Move the end of a claim, and print the new one
#[derive(Args)]
#[command(after_help = "Example:\n  playpen renew --key job-42 --ttl 10m")]
pub struct Renew {
    #[command(flatten)]
    key: Key,
    /// How long from now it should last [default: as long as it was claimed for]
    #[arg(long, value_name = "TIME", value_parser = values::lifetime)]
    ttl: Option<u32>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Renew {
    pub async fn run(self) -> Result<()> {
        let renewal = self.server.known_client().await?.renew(&self.key.key, self.ttl).await?;
        self.output.print(json!(renewal), renewal.expires_at.map_or("never".into(), |end| end.to_string()))
    }
}

/// Print a short-lived signed token (JWT) that names a claim, its owner and its pool
#[derive(Args)]
#[command(after_help = "Example:\n  playpen identity --key job-42 --audience https://vault.example.com")]
pub struct Identity {
    #[command(flatten)]
    key: Key,
    /// The service that is to accept the token
    #[arg(long)]
    audience: String,
    /// How long it lasts: at most 1h, and no longer than the claim [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::lifetime)]
    ttl: Option<u32>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Identity {
    pub async fn run(self) -> Result<()> {
        let mut request = IdentityRequest::new(self.key.key, self.audience);
        request.ttl_seconds = self.ttl;
        let answer = self.server.known_client().await?.identity(&request).await?;
        self.output.print_secret(json!(answer), answer.token.expose().into())
    }
}

/// Give back what a key holds. It is no error if that is nothing
///
/// A control plane that was claimed with it has its own key, KEY/control-plane.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen dealloc --key job-42")]
pub struct Dealloc {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    server: ServerFlags,
}

impl Dealloc {
    pub async fn run(self) -> Result<()> {
        let client = self.server.known_client().await?;
        let stored = key_store()?.entry(&client, &self.key.key).await?;
        client.dealloc(&self.key.key).await?;
        Ok(stored.remove()?)
    }
}
