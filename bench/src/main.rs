//! The benchmark of allocation. `hack/bench` sets the stage and runs this; `docs/performance.md` has the method.
//!
//! Start at [`alloc`], which times the [`caller`]'s requests to the [`operator`], among [`stand_ins`].

mod alloc;
mod caller;
mod cluster;
mod operator;
mod peers;
mod report;
mod stand_ins;

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::Parser;

/// Bounds a whole run.
const DEADLINE: Duration = Duration::from_secs(30 * 60);

#[derive(Parser)]
#[command(about = "Run this through hack/bench")]
enum Benchmark {
    /// Allocation, through the API server of hack/cluster
    Alloc(AllocSettings),
}

#[derive(clap::Args)]
struct AllocSettings {
    /// The cluster's state folder, as `hack/cluster exec client` sets it
    #[arg(long, env = "PLAYPEN_TEST_CLUSTER")]
    cluster: PathBuf,
    /// The chart to install
    #[arg(long)]
    chart: PathBuf,
    /// Its values
    #[arg(long)]
    values: PathBuf,
    /// The first address of a /16 that the cluster routes to this network namespace
    #[arg(long)]
    runner_network: Ipv4Addr,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Benchmark::Alloc(settings) = Benchmark::parse();
    let report = tokio::time::timeout(DEADLINE, alloc::run(&settings)).await;
    let report = report.with_context(|| format!("the benchmark did not finish within {DEADLINE:?}"))??;
    playpen_bench_figures::print(report.figures());
    Ok(())
}
