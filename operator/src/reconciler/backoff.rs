//! Slows down the tries of templates whose pods fail to start, and remembers why they do.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{Pool, PoolFailures, StartFailure, TemplateKey, after};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How long a pod's early death lengthens the pause after the next. It outlasts a pause and a short life.
const RELAPSE_WINDOW: Duration = Duration::from_secs(3 * 60);

#[derive(Default)]
pub(crate) struct Backoff(BTreeMap<TemplateKey, Failures>);

#[derive(Default)]
struct Failures {
    /// The pause between tries, and when the next is allowed.
    pause: Option<(Duration, Timestamp)>,
    /// The pause after the last pod that died young, and when that is forgotten. Such a pod has ended the
    /// back-off by turning ready, so the pause could not grow without this.
    early_death: Option<(Duration, Timestamp)>,
    failure: Option<StartFailure>,
    /// Whether the latest try is among those that have failed.
    is_counted: bool,
}

impl Backoff {
    /// Forgets the templates that no pool has any more.
    pub fn keep_to(&mut self, pools: &[Pool]) {
        self.0
            .retain(|template_key, _| pools.iter().flat_map(template_keys).any(|used| used == *template_key));
    }

    /// When each failing template may try one more pod.
    pub fn next_tries(&self) -> BTreeMap<TemplateKey, Timestamp> {
        self.0
            .iter()
            .filter_map(|(template_key, failures)| Some((template_key.clone(), failures.pause?.1)))
            .collect()
    }

    pub fn failures(&self, pools: &[Pool]) -> PoolFailures {
        let failure =
            |pool| template_keys(pool).find_map(|template_key| self.0.get(&template_key)?.failure.clone());
        pools.iter().filter_map(|pool| Some((pool.name.clone(), failure(pool)?))).collect()
    }

    pub fn tried(&mut self, template_key: &TemplateKey, now: Timestamp) {
        let Some(failures) = self.0.get_mut(template_key) else { return };
        failures.is_counted = false;
        if let Some((pause, next)) = &mut failures.pause {
            *pause = (*pause * 2).min(LONGEST_PAUSE);
            *next = after(now, *pause);
        }
    }

    /// Records a failure that calls for no pause.
    pub fn failed_without_pause(&mut self, template_key: TemplateKey, reason: String) {
        let failures = self.0.entry(template_key).or_default();
        failures.is_counted = false;
        failures.record(reason);
    }

    pub fn failed(&mut self, template_key: TemplateKey, reason: String, now: Timestamp) {
        self.0.entry(template_key).or_default().begin(FIRST_PAUSE, reason, now);
    }

    pub fn died_young(&mut self, template_key: TemplateKey, reason: String, now: Timestamp) {
        let failures = self.0.entry(template_key).or_default();
        let pause = match failures.early_death.filter(|(_, forgotten_at)| now < *forgotten_at) {
            // Pods that die together count as one.
            Some((pause, _)) if failures.pause.is_some() => pause,
            Some((pause, _)) => (pause * 2).min(LONGEST_PAUSE),
            None => FIRST_PAUSE,
        };
        failures.early_death = Some((pause, after(now, RELAPSE_WINDOW)));
        failures.begin(pause, reason, now);
    }

    pub fn succeeded(&mut self, template_key: &TemplateKey) {
        if let Some(failures) = self.0.get_mut(template_key) {
            *failures = Failures { early_death: failures.early_death, ..Failures::default() };
        }
    }
}

impl Failures {
    /// Starts with `pause`, unless it is backing off already.
    fn begin(&mut self, pause: Duration, reason: String, now: Timestamp) {
        self.pause.get_or_insert((pause, after(now, pause)));
        self.record(reason);
    }

    fn record(&mut self, reason: String) {
        let earlier = self.failure.as_ref().map_or(0, |failure| failure.tries);
        self.failure = Some(StartFailure { reason, tries: earlier + usize::from(!self.is_counted) });
        self.is_counted = true;
    }
}

fn template_keys(pool: &Pool) -> impl Iterator<Item = TemplateKey> {
    pool.templates().map(Pool::template_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_fail_together_count_as_one_try_and_a_start_clears_the_count() {
        let pools = [Pool::default()];
        let template_key = pools[0].template_key();
        let mut backoff = Backoff::default();
        for round in 1..=3 {
            (0..2).for_each(|_| backoff.tried(&template_key, Timestamp::UNIX_EPOCH));
            (0..2).for_each(|_| backoff.failed(template_key.clone(), "no KVM".into(), Timestamp::UNIX_EPOCH));
            assert_eq!(backoff.failures(&pools)[""].tries, round);
        }
        backoff.succeeded(&template_key);
        backoff.failed_without_pause(template_key, "no answer".into());
        assert_eq!(backoff.failures(&pools)[""].tries, 1);
    }
}
