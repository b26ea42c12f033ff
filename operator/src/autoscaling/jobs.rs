//! The CI jobs that machines are being warmed for.
//!
//! ```text
//!  queued ──▶ held for approval ──▶ approved or started ──▶ done
//!  counts                           counts
//! ```
//!
//! GitHub may deliver an event twice, late or out of order, so a job only ever moves to the right. A job's time begins
//! at its creation, which no repeat can move. But no event says when a job was approved, so that is when we hear of it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::model::{Pool, after};

/// Bounds the jobs that are remembered, done ones included.
const MAX_JOBS: usize = 1024;

/// GitHub fails a job that has waited this long for its approval.
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// By GitHub's id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Jobs(BTreeMap<u64, Job>);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Job {
    /// When its reservation in each pool ends.
    until: BTreeMap<String, Timestamp>,
    done: bool,
    /// While it is held for approval: when it is forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    held_until: Option<Timestamp>,
    /// Whether it has been approved or has started, and so cannot be held any more.
    is_past_approval: bool,
}

impl Job {
    fn is_remembered(&self, now: Timestamp) -> bool {
        self.until.values().chain(&self.held_until).any(|end| now < *end)
    }

    fn counts(&self) -> bool {
        !self.done && self.held_until.is_none()
    }
}

/// What is used of a `workflow_job` event.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Delivery {
    action: String,
    workflow_job: WorkflowJob,
    /// A job has one if it names an environment, which is what may hold it.
    deployment: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Deserialize)]
struct WorkflowJob {
    id: u64,
    labels: Vec<String>,
    created_at: Option<Timestamp>,
}

impl Jobs {
    /// When each of the pool's reservations ends.
    pub fn reservations(&self, pool: &str, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let open = self.0.values().filter(|job| job.counts());
        open.filter_map(move |job| job.until.get(pool).copied()).filter(move |end| now < *end)
    }

    /// Takes in an event, and says what came of it. `None` if there is no room for its job.
    pub fn record(&mut self, delivery: &Delivery, pools: &[Pool], now: Timestamp) -> Option<String> {
        self.0.retain(|_, job| job.is_remembered(now));
        let WorkflowJob { id, labels, created_at } = &delivery.workflow_job;
        let reserve = |since: Timestamp| {
            let end = |pool: &Pool| {
                let github = pool.spec.autoscaling.as_ref()?.github.as_ref()?;
                github.matches(labels).then(|| (pool.name.clone(), after(since, github.reservation.0)))
            };
            BTreeMap::from_iter(pools.iter().filter_map(end).filter(|(_, end)| now < *end))
        };
        let action = delivery.action.as_str();
        if !["queued", "waiting", "in_progress", "completed"].contains(&action) {
            return Some("the job is not queued".into());
        }
        if !self.0.contains_key(id) {
            // One that may have been held is as old as its approval, even if we never heard that it was held.
            let may_be_held = action == "waiting" || delivery.deployment.is_some();
            let until = reserve(created_at.filter(|_| !may_be_held).map_or(now, |created| created.min(now)));
            if until.is_empty() {
                return Some("no pool asks for these labels, or the job is too old".into());
            }
            self.make_room()?;
            self.0.insert(*id, Job { until, ..Job::default() });
        }
        let job = self.0.get_mut(id)?;
        if action == "waiting" {
            job.held_until = (!job.done && !job.is_past_approval).then(|| after(now, LONGEST_HOLD));
        } else if job.held_until.take().is_some() {
            job.until = reserve(now);
            job.is_past_approval = true;
        }
        // A job that has started has not claimed its machines yet, so it goes on counting.
        job.is_past_approval |= action == "in_progress";
        job.done |= action == "completed";
        Some(match job {
            Job { done: true, .. } => "the job is done".into(),
            Job { held_until: Some(_), .. } => "the job waits for approval".into(),
            Job { until, .. } => {
                format!("warming pool {}", Vec::from_iter(until.keys().cloned()).join(" and "))
            }
        })
    }

    /// `None` if every job counts. Forgetting one that does not costs at most a machine for a while.
    fn make_room(&mut self) -> Option<()> {
        if self.0.len() >= MAX_JOBS {
            let idle = self.0.iter().filter(|(_, job)| !job.counts());
            let (&oldest, _) = idle.min_by_key(|(_, job)| !job.done)?;
            self.0.remove(&oldest);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use playpen_api::pool::PoolSpec;
    use serde_json::json;

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn deliver(jobs: &mut Jobs, action: &str, id: u64, labels: &[&str], now: Timestamp) -> Option<String> {
        let spec =
            PoolSpec::read(json!({"autoscaling": {"github": {"labels": ["linux", "Metal"]}}})).unwrap();
        let event =
            json!({"action": action, "workflow_job": {"id": id, "labels": labels, "created_at": NOW}});
        let pool = Pool { name: "pool".into(), spec: spec.into(), ..Pool::default() };
        jobs.record(&serde_json::from_value(event).unwrap(), &[pool], now)
    }

    const LABELS: [&str; 3] = ["self-hosted", "metal", "Linux"];

    #[test]
    fn a_job_counts_unless_it_is_done_or_held_in_any_order_and_with_any_repeat() {
        let actions = ["waiting", "queued", "in_progress", "completed"];
        for digits in 0..actions.len().pow(4) {
            let events = [1, 4, 16, 64].map(|place| actions[digits / place % 4]);
            let mut jobs = Jobs::default();
            events.iter().for_each(|action| drop(deliver(&mut jobs, action, 7, &LABELS, NOW)));
            let held_at = events.iter().position(|action| *action == "waiting");
            let is_held = held_at.is_some_and(|at| !events[at..].contains(&"queued"));
            let is_open = !events.contains(&"completed") && (events.contains(&"in_progress") || !is_held);
            assert_eq!(jobs.reservations("pool", NOW).count(), usize::from(is_open), "{events:?}");
        }
    }

    #[test]
    fn a_job_that_is_held_for_approval_counts_from_the_approval() {
        let minutes = |count: u64| after(NOW, Duration::from_secs(count * 60));
        let mut jobs = Jobs::default();
        deliver(&mut jobs, "queued", 1, &LABELS, NOW);
        deliver(&mut jobs, "waiting", 1, &LABELS, NOW);
        assert_eq!(jobs.reservations("pool", NOW).count(), 0);
        for (action, at) in [("queued", 600), ("waiting", 601), ("queued", 602), ("in_progress", 603)] {
            deliver(&mut jobs, action, 1, &LABELS, minutes(at));
            assert_eq!(Vec::from_iter(jobs.reservations("pool", minutes(at))), [minutes(610)], "{action}");
        }
    }

    #[test]
    fn jobs_that_the_last_release_stored_still_count() {
        let stored = json!({"7": {"until": {"pool": "2100-01-01T00:00:00Z"}, "done": false}});
        assert_eq!(serde_json::from_value::<Jobs>(stored).unwrap().reservations("pool", NOW).count(), 1);
    }

    #[test]
    fn a_job_needs_every_label_and_cannot_be_revived_once_its_time_is_up() {
        let mut jobs = Jobs::default();
        let later = after(NOW, Duration::from_secs(600));
        deliver(&mut jobs, "queued", 1, &["linux"], NOW);
        deliver(&mut jobs, "queued", 2, &LABELS, NOW);
        assert_eq!(Vec::from_iter(jobs.reservations("pool", NOW)), [later]);
        assert_eq!(jobs.reservations("pool", later).count(), 0);
        deliver(&mut jobs, "queued", 2, &LABELS, later);
        assert_eq!(jobs, Jobs::default());
    }

    #[test]
    fn a_full_book_refuses_new_jobs_and_still_ends_old_ones() {
        let mut jobs = Jobs::default();
        let accepted =
            (0..2000).filter(|id| deliver(&mut jobs, "queued", *id, &LABELS, NOW).is_some()).count();
        assert_eq!(accepted, MAX_JOBS);
        assert!(deliver(&mut jobs, "completed", 5, &LABELS, NOW).is_some());
        assert!(deliver(&mut jobs, "queued", 5000, &LABELS, NOW).is_some());
        assert_eq!((jobs.0.len(), jobs.reservations("pool", NOW).count()), (MAX_JOBS, MAX_JOBS));
    }
}
