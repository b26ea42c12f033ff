//! Turns timings into figures.

use std::time::Duration;

use playpen_bench_figures::Target;

use crate::operator::Memory;

/// The timings of single requests.
#[derive(Default)]
pub struct Latencies {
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
    /// At the same size.
    pub with_quota: Latencies,
    /// Of real runners, while their pool refills.
    pub real: Latencies,
    pub large: Latencies,
    pub huge: Latencies,
    pub patches: Rate,
    pub allocs: Rate,
    /// The same allocs, until the pool was full again.
    pub sustained: Rate,
    pub memory: Memory,
    pub huge_memory: Memory,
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
        let Self { small, with_quota, real, large, huge, patches, allocs, sustained, memory, huge_memory } =
            self;
        let ratio = |over: &[_], under: &[_]| percentile(over, 50) / percentile(under, 50);
        let worse = ratio(&small.allocs, &small.patches).max(ratio(&large.allocs, &large.patches));
        let mut figures = Vec::from(
            [
                ("p50_over_patch", worse, Some(Target::AtMost(5.0))),
                ("growth", ratio(&large.allocs, &small.allocs), Some(Target::AtMost(1.25))),
                ("growth_to_10000", ratio(&huge.allocs, &small.allocs), Some(Target::AtMost(1.2))),
                (
                    "quota_over_patch",
                    ratio(&with_quota.allocs, &with_quota.patches),
                    Some(Target::AtMost(5.0)),
                ),
                ("real_over_patch", ratio(&real.allocs, &real.patches), None),
                ("rate_over_patch", allocs.per_second() / patches.per_second(), Some(Target::AtLeast(0.15))),
                ("operator_rss_mib", memory.resident_mib, Some(Target::AtMost(80.0))),
                ("patch_growth", ratio(&large.patches, &small.patches), None),
                ("patch_growth_to_10000", ratio(&huge.patches, &small.patches), None),
                ("operator_rss_mib_at_10000", huge_memory.resident_mib, None),
                ("operator_peak_rss_mib_at_10000", huge_memory.peak_mib, None),
                ("allocs_per_second", allocs.per_second(), None),
                ("allocs_per_second_with_refill", sustained.per_second(), None),
                ("patches_per_second", patches.per_second(), None),
                ("operator_peak_rss_mib", memory.peak_mib, None),
                ("operator_replicas", memory.replicas as f64, None),
            ]
            .map(|(name, value, target)| (name.to_owned(), value, target)),
        );
        let series = [
            ("at_10", small),
            ("at_1000", large),
            ("at_10000", huge),
            ("with_quota", with_quota),
            ("real", real),
        ];
        for (name, latencies) in series {
            for (kind, timings) in [("alloc", &latencies.allocs), ("patch", &latencies.patches)] {
                for percent in [50, 95] {
                    figures.push((
                        format!("{kind}_p{percent}_ms_{name}"),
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
