//! The tunnel against stock WireGuard.
//!
//! Each round joins two new hosts by each of the [`stacks`] in turn, and sends [`traffic`] between them.

mod report;
mod stacks;
mod traffic;
mod watching;

use anyhow::Context;
use clap::Args;

use self::report::Report;
use self::stacks::Stack;
use self::watching::Watching;
use crate::hosts::Hosts;

#[derive(Args)]
pub struct Settings {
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

pub fn run(&Settings { ipv6, rounds, seconds, alone }: &Settings) -> anyhow::Result<()> {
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
