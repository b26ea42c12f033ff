//! How large a declared pool should be. It is told the time, and calls no backend.
//!
//! A pool keeps `warm` ready, or what a schedule says instead, and more for each queued CI job. Its claims come on
//! top of that, and it keeps the size that they have grown it to until `scaleDownDelay` has passed.

mod jobs;

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
pub(crate) use jobs::{Delivery, Jobs};
use playpen_api::pool::Autoscaling;

use crate::model::{Pool, after};

#[derive(Default)]
pub(crate) struct Autoscaler {
    /// The demand at the last look.
    demand: usize,
    /// Each level that demand has fallen from, and when. The levels fall from front to back.
    peaks: VecDeque<(usize, Timestamp)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Size {
    /// See [`Pool::target`].
    pub target: usize,
    /// See [`Pool::hold`].
    pub hold: usize,
    /// The name of the schedule in force, or its number.
    pub schedule: Option<String>,
    /// When the passing of time alone will change this.
    pub until: Option<Timestamp>,
}

impl Autoscaler {
    /// `demand` is how many pods the pool's live claims hold.
    pub fn size(&mut self, pool: &Pool, demand: usize, jobs: &Jobs, now: Timestamp) -> Size {
        let defaults = Autoscaling::default();
        let settings = pool.spec.autoscaling.as_ref().unwrap_or(&defaults);
        let (hold, mut changes) = self.follow(demand, settings.scale_down_delay.0, now);

        let mut in_force = None;
        for (index, schedule) in settings.schedules.iter().enumerate() {
            let Some((begin, end)) = schedule.current_or_next(now) else { continue };
            changes.push(if begin <= now { end } else { begin });
            if begin <= now && in_force.is_none() {
                in_force = Some((schedule.warm, schedule.name.clone().unwrap_or_else(|| index.to_string())));
            }
        }
        let (warm, schedule) = in_force.unzip();

        let per_job = settings.github.as_ref().map_or(0, |github| github.machines_per_job as usize);
        let reservations: Vec<_> = jobs.reservations(&pool.name, now).collect();
        let target = warm.unwrap_or(pool.spec.warm) as usize + per_job * reservations.len();
        let most = pool.maximum.unwrap_or(usize::MAX);
        let until = changes.into_iter().chain(reservations).min();
        Size { target: target.min(most), hold: hold.min(most), schedule, until }
    }

    /// The highest demand within `delay`, and when that may next fall.
    fn follow(&mut self, demand: usize, delay: Duration, now: Timestamp) -> (usize, Vec<Timestamp>) {
        let earlier = std::mem::replace(&mut self.demand, demand);
        self.peaks.retain(|(level, _)| *level > demand.max(earlier));
        self.peaks.extend((earlier > demand).then_some((earlier, now)));
        self.peaks.retain(|(_, fell_at)| now < after(*fell_at, delay));
        match self.peaks.front() {
            Some((level, fell_at)) => (*level, vec![after(*fell_at, delay)]),
            // With no delay, a hold would outlast a release by a moment, and start a pod for nothing.
            None if delay.is_zero() => (0, Vec::new()),
            None => (demand, Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use playpen_api::pool::PoolSpec;
    use serde_json::{Value, json};

    use super::*;

    fn pool(spec: Value) -> Pool {
        let spec = PoolSpec::read(spec).unwrap();
        Pool { maximum: spec.maximum.map(|most| most as usize), spec: spec.into(), ..Pool::default() }
    }

    #[test]
    fn each_level_of_demand_is_held_for_the_delay_after_it_falls() {
        let pool = pool(json!({"autoscaling": {"scaleDownDelay": "100s"}}));
        let mut scaler = Autoscaler::default();
        for (second, demand, hold, until) in [
            (0, 5, 5, None),
            (500, 3, 5, Some(600)),
            (550, 0, 5, Some(600)),
            (600, 0, 3, Some(650)),
            (610, 4, 4, None),
            (620, 0, 4, Some(720)),
            (720, 0, 0, None),
        ] {
            let size = scaler.size(&pool, demand, &Jobs::default(), Timestamp::constant(second, 0));
            assert_eq!((size.hold, size.until.map(Timestamp::as_second)), (hold, until), "at {second}");
        }
    }

    #[test]
    fn the_first_schedule_that_applies_wins() {
        let schedule = |name, start, end, repeat, warm| json!({"name": name, "start": start, "end": end, "repeat": repeat, "warm": warm, "timeZone": "America/New_York"});
        let weekend = schedule("weekend", "2027-01-02T00:00", "2027-01-04T00:00", "weekly", 0);
        let office = schedule("office", "2027-01-01T09:00", "2027-01-01T17:00", "daily", 4);
        let pool = pool(json!({"autoscaling": {"schedules": [weekend, office]}}));
        // Clocks there go forward on the Sunday.
        let mut now = "2027-03-12T12:00Z".parse().unwrap();
        let mut changes = Vec::new();
        while changes.len() < 7 {
            let size = Autoscaler::default().size(&pool, 0, &Jobs::default(), now);
            if changes.last().is_none_or(|(_, target)| *target != size.target) {
                changes.push((now.strftime("%a %R").to_string(), size.target));
            }
            now = size.until.unwrap();
        }
        let expected = [
            ("Fri 12:00", 1),
            ("Fri 14:00", 4),
            ("Fri 22:00", 1),
            ("Sat 05:00", 0),
            ("Mon 04:00", 1),
            ("Mon 13:00", 4),
            ("Mon 21:00", 1),
        ];
        assert_eq!(changes, expected.map(|(time, target)| (time.to_owned(), target)));
    }
}
