//! The benchmark of allocation. `hack/bench` sets the stage and runs this; `docs/performance.md` has the method.
//!
//! Start at [`alloc`], which times the [`caller`]'s requests to the [`operator`], among [`stand_ins`].

mod alloc;
mod caller;
mod cluster;
mod operator;
mod peers;
mod report;
mod settings;
mod stand_ins;

use std::time::Duration;

use anyhow::Context;
use clap::Parser;

use crate::settings::AllocSettings;

/// Bounds a whole run.
const DEADLINE: Duration = Duration::from_secs(60 * 60);

#[derive(Parser)]
#[command(about = "Run this through hack/bench")]
enum Benchmark {
    /// Allocation, through the API server of hack/cluster
    Alloc(AllocSettings),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Benchmark::Alloc(settings) = Benchmark::parse();
    let report = tokio::time::timeout(DEADLINE, alloc::run(&settings)).await;
    let report = report.with_context(|| format!("the benchmark did not finish within {DEADLINE:?}"))??;
    playpen_bench_figures::print(report.figures());
    Ok(())
}
