//! `status`.

use anyhow::Result;
use clap::Args;
use playpen_api::{Alloc, PoolCapacity};
use serde_json::json;

use super::rig::Listing;
use crate::{
    flags::ServerFlags,
    process::output::{Output, table, time_left},
};

/// Enough of a claim's name to find it in a log.
const NAME_CHARS: usize = 12;

/// Show the pools, why any is short, your claims, and the labs that are up on this host
#[derive(Args)]
#[command(after_help = "Example:\n  playpen status -o json | jq '.pools[].ready'")]
pub struct Status {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let labs = Listing::all().await?;
        let up = table(Listing::HEADER, labs.iter().map(Listing::row));
        let asked = match labs.is_empty() || self.server.is_configured() {
            true => self.ask_server().await.map(Some),
            false => Ok(None),
        };
        match asked {
            Ok(Some((mut data, text))) => {
                data["labs"] = json!(labs);
                self.output.print(data, if labs.is_empty() { text } else { format!("{text}\n\n{up}") })
            }
            Err(error) if labs.is_empty() => Err(error),
            // What is up here is worth knowing whatever is wrong with the server.
            other => self.output.print(json!({"labs": labs}), up).and(other.map(drop)),
        }
    }

    async fn ask_server(&self) -> Result<(serde_json::Value, String)> {
        let client = self.server.client().await?;
        let pools = client.capacity().await?.pools;
        let claims = client.allocs().await?.items;
        let header = ["POOL", "TARGET", "READY", "STARTING", "CLAIMED", "WAITING", "NOTE"];
        let held = match claims.is_empty() {
            true => "You hold no claim.".into(),
            false => {
                table(["CLAIM", "POOL", "PHASE", "POD", "EXPIRES IN", "NOTE"], claims.iter().map(claim_row))
            }
        };
        let text = format!("{}\n\n{held}", table(header, pools.iter().map(pool_row)));
        Ok((json!({"pools": pools, "claims": claims}), text))
    }
}

fn pool_row(pool: &PoolCapacity) -> [String; 7] {
    let [target, ready, starting, claimed, waiting] =
        [pool.target, pool.ready, pool.starting + pool.unschedulable, pool.claimed, pool.waiting]
            .map(|n| n.to_string());
    let failure =
        pool.last_failure.as_ref().map(|failure| format!("the last pod failed to start: {failure}"));
    [
        pool.name.clone(),
        target,
        ready,
        starting,
        claimed,
        waiting,
        pool.reason.clone().or(failure).unwrap_or_default(),
    ]
}

pub fn claim_row(Alloc { metadata, spec, status, .. }: &Alloc) -> [String; 6] {
    [
        metadata.name.iter().flat_map(|name| name.chars()).take(NAME_CHARS).collect(),
        spec.pool.clone(),
        if status.is_waiting() { "Waiting".into() } else { format!("{:?}", status.phase) },
        match &status.members[..] {
            [] => "-".into(),
            [only] => only.pod_name.clone(),
            [first, others @ ..] => format!("{} and {} more", first.pod_name, others.len()),
        },
        time_left(status.expires_at.filter(|_| !status.phase.has_ended())),
        status.reason.clone().unwrap_or_default(),
    ]
}
