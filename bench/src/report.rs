//! Turns timings into figures.

use std::time::Duration;

use playpen_bench_figures::Target;

use crate::operator::Memory;

/// The timings of single requests at one size of the pool.
#[derive(Default)]
pub struct Latencies {
    pub pool_size: usize,
    pub patches: Vec<Duration>,
    pub allocs: Vec<Duration>,
}

/// The sum of some bursts.
#[derive(Default)]
pub struct Rate {
    pub requests: usize,
    pub took: Duration,
}

impl Rate {
    fn per_second(&self) -> f64 {
        self.requests as f64 / self.took.as_secs_f64()
    }
}

pub struct Report {
    pub small: Latencies,
    pub large: Latencies,
    pub patches: Rate,
    pub allocs: Rate,
    /// The same allocs, until the pool was full again.
    pub sustained: Rate,
    pub memory: Memory,
}

/// By nearest rank, in milliseconds.
fn percentile(timings: &[Duration], percent: usize) -> f64 {
    let mut sorted = timings.to_vec();
    sorted.sort_unstable();
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).map_or(f64::NAN, |timing| timing.as_secs_f64() * 1000.0)
}

impl Report {
    pub fn figures(&self) -> Vec<(String, f64, Option<Target>)> {
        let Self { small, large, patches, allocs, sustained, memory } = self;
        let ratio = |over: &[_], under: &[_]| percentile(over, 50) / percentile(under, 50);
        let worse = ratio(&small.allocs, &small.patches).max(ratio(&large.allocs, &large.patches));
        let mut figures = Vec::from(
            [
                ("p50_over_patch", worse, Some(Target::AtMost(5.0))),
                ("growth", ratio(&large.allocs, &small.allocs), Some(Target::AtMost(1.25))),
                ("rate_over_patch", allocs.per_second() / patches.per_second(), Some(Target::AtLeast(0.15))),
                ("operator_rss_mib", memory.resident_mib, Some(Target::AtMost(80.0))),
                ("patch_growth", ratio(&large.patches, &small.patches), None),
                ("allocs_per_second", allocs.per_second(), None),
                ("allocs_per_second_with_refill", sustained.per_second(), None),
                ("patches_per_second", patches.per_second(), None),
                ("operator_peak_rss_mib", memory.peak_mib, None),
                ("operator_replicas", memory.replicas as f64, None),
            ]
            .map(|(name, value, target)| (name.to_owned(), value, target)),
        );
        for latencies in [small, large] {
            let size = latencies.pool_size;
            for (kind, timings) in [("alloc", &latencies.allocs), ("patch", &latencies.patches)] {
                for percent in [50, 95] {
                    figures.push((
                        format!("{kind}_p{percent}_ms_at_{size}"),
                        percentile(timings, percent),
                        None,
                    ));
                }
            }
        }
        figures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_timing_at_its_rank() {
        let timings: Vec<_> = (1..=20).rev().map(Duration::from_secs).collect();
        assert_eq!([50, 95].map(|percent| percentile(&timings, percent)), [10_000.0, 19_000.0]);
    }
}
