//! `status`.

use anyhow::Result;
use clap::Args;
use comfy_table::{Table, presets};
use jiff::{SignedDuration, Timestamp};
use playpen_api::{Alloc, PoolCapacity};
use serde_json::json;

use crate::{
    claims::Server,
    output::{self, Format},
};

/// Enough of a claim's name to find it in a log.
const NAME_CHARS: usize = 12;

/// Show the pools, why any is short, and your claims
#[derive(Args)]
#[command(after_help = "Example:\n  playpen status -o json | jq '.pools[].ready'")]
pub struct Status {
    /// How to print them
    #[arg(long, short, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    server: Server,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let client = self.server.client().await?;
        let (pools, claims) = (client.capacity().await?.pools, client.allocs().await?.items);
        if self.output == Format::Json {
            return output::json(json!({"pools": pools, "claims": claims}));
        }
        let header = ["POOL", "TARGET", "READY", "STARTING", "CLAIMED", "WAITING", "NOTE"];
        output::result(table(header, pools.iter().map(pool_row)))?;
        if claims.is_empty() {
            return output::result("\nYou hold no claim.");
        }
        let (header, now) = (["CLAIM", "POOL", "PHASE", "POD", "EXPIRES IN", "NOTE"], Timestamp::now());
        output::result(format_args!("\n{}", table(header, claims.iter().map(|claim| claim_row(claim, now)))))
    }
}

fn pool_row(pool: &PoolCapacity) -> [String; 7] {
    let [target, ready, starting, claimed, waiting] =
        [pool.target, pool.ready, pool.starting + pool.unschedulable, pool.claimed, pool.waiting]
            .map(|n| n.to_string());
    [pool.name.clone(), target, ready, starting, claimed, waiting, pool.reason.clone().unwrap_or_default()]
}

fn claim_row(Alloc { metadata, spec, status, .. }: &Alloc, now: Timestamp) -> [String; 6] {
    let left =
        |end: Timestamp| format!("{:#}", SignedDuration::from_secs(end.duration_since(now).as_secs().max(0)));
    [
        metadata.name.iter().flat_map(|name| name.chars()).take(NAME_CHARS).collect(),
        spec.pool.clone(),
        if status.is_waiting() { "Waiting".into() } else { format!("{:?}", status.phase) },
        match &status.members[..] {
            [] => "-".into(),
            [only] => only.pod_name.clone(),
            [first, others @ ..] => format!("{} and {} more", first.pod_name, others.len()),
        },
        status.expires_at.filter(|_| !status.phase.has_ended()).map_or("-".into(), left),
        status.reason.clone().unwrap_or_default(),
    ]
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    let rows = rows.map(|row| row.map(|cell| cell.replace(char::is_control, " ")));
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}
