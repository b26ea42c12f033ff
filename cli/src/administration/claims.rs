//! `claims`.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use playpen_api::{Alloc, Invalid, administration::RevokeRequest};
use serde_json::json;

use crate::{
    flags::ServerFlags,
    lab::claim_row,
    process::output::{self, Output, table},
};

/// The shortest beginning of a name that is taken to be meant.
const LEAST_CHARS: usize = 6;

/// See and end everybody's claims, as an administrator
#[derive(Args)]
#[command(after_help = "Example:\n  playpen claims list")]
pub struct Claims {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Show each claim and who holds it
    #[command(after_help = "Example:\n  playpen claims list -o json | jq -r '.[].spec.caller'")]
    List(Output),
    /// End a claim. Its holder gets a 410 with your name and the reason
    #[command(after_help = "Example:\n  playpen claims release 3f9a1c07b2de --reason 'held all weekend'")]
    Release {
        /// Its name, or the beginning of it that `list` shows
        claim: String,
        /// What its holder is told
        #[arg(long)]
        reason: Option<String>,
    },
}

impl Claims {
    pub async fn run(self) -> Result<()> {
        let client = self.server.client().await?;
        let claims = client.all_allocs().await?.items;
        match self.action {
            Action::List(output) => {
                let header = ["CLAIM", "CALLER", "POOL", "PHASE", "POD", "EXPIRES IN", "NOTE"];
                let row = |claim: &Alloc| {
                    let [name, pool, phase, pod, left, note] = claim_row(claim);
                    [name, claim.spec.caller.clone(), pool, phase, pod, left, note]
                };
                output.print(json!(claims), table(header, claims.iter().map(row)))
            }
            Action::Release { claim, reason } => {
                let Alloc { metadata, spec, .. } = find(claims, &claim)?;
                client
                    .revoke(&RevokeRequest::new(metadata.name.unwrap_or_default(), metadata.uid, reason))
                    .await?;
                output::progress(format_args!("ended the claim of {:?}", spec.caller));
                Ok(())
            }
        }
    }
}

fn find(mut claims: Vec<Alloc>, typed: &str) -> Result<Alloc> {
    let start = typed.trim().to_ascii_lowercase();
    let shown = Invalid::quote(typed);
    claims.retain(|claim| claim.metadata.name.as_ref().is_some_and(|name| name.starts_with(&start)));
    match claims.pop() {
        None => bail!("there is no claim {shown}; `playpen claims list` shows them"),
        Some(claim) if claims.is_empty() && start.len() >= LEAST_CHARS => Ok(claim),
        Some(_) => bail!("{shown} is too little of a claim's name; give more of it"),
    }
}
