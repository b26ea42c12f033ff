//! The tunnel against stock WireGuard. `hack/bench` runs this; `docs/performance.md` has the method.
//!
//! Each round joins two new [`hosts`] by each of the [`stacks`] in turn, and sends [`traffic`] between them.
//! [`ready`] times the way from a warm pool to the first answer of a BMC, [`rig`] that from nothing, [`rewind`] a restore,
//! [`control_plane`] the way to a first write, and [`soak`] looks for leaks.

mod control_plane;
mod hosts;
mod ready;
mod report;
mod rewind;
mod rig;
mod server;
mod soak;
mod stacks;
mod statistics;
mod traffic;
mod watching;

use anyhow::Context;
use clap::{Args, Parser};

use crate::hosts::Hosts;
use crate::report::Report;
use crate::stacks::Stack;
use crate::watching::Watching;

#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
enum Benchmark {
    Tunnel(Settings),
    Ready(ready::Settings),
    Rig(rig::Settings),
    Rewind(rewind::Settings),
    ControlPlane(control_plane::Settings),
    Soak(soak::Settings),
}

#[derive(Args)]
struct Settings {
    /// Use IPv6 for the path and for the guest's traffic
    #[arg(long)]
    ipv6: bool,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long each transfer lasts
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    seconds: u8,
    /// Leave out stock WireGuard, as when profiling
    #[arg(long)]
    alone: bool,
}

fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Tunnel(settings) => compare_stacks(settings),
        Benchmark::Ready(settings) => ready::run(&settings),
        Benchmark::Rig(settings) => rig::run(&settings),
        Benchmark::Rewind(settings) => rewind::run(&settings),
        Benchmark::ControlPlane(settings) => control_plane::run(&settings),
        Benchmark::Soak(settings) => soak::run(&settings),
    }
}

fn compare_stacks(Settings { ipv6, rounds, seconds, alone }: Settings) -> anyhow::Result<()> {
    let mut report = Report::default();
    for round in 1..=rounds {
        for stack in Stack::ALL.into_iter().filter(|stack| !alone || *stack == Stack::Playpen) {
            let measure = || {
                let hosts = Hosts::new(ipv6)?;
                let watching = Watching::default();
                let _link = stack.connect(&hosts, &watching)?;
                traffic::measure(&hosts, seconds, &watching)
            };
            let sample = measure().with_context(|| format!("cannot measure {}", stack.name()))?;
            eprintln!("round {round} of {rounds}, {}: {sample}", stack.name());
            report.add(stack, sample);
        }
    }
    playpen_bench_figures::print(report.figures());
    Ok(())
}
