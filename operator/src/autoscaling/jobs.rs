//! The CI jobs that machines are being warmed for.
//!
//! GitHub may deliver an event twice, late or out of order. A job only ever moves from unknown to open to done, and
//! its end follows from its own time of creation. So any order of the same events comes to the same.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Pool, after};

/// The name of the note in which replicas share the jobs.
pub(crate) const JOBS_NOTE: &str = "playpen-github-jobs";

/// Bounds the jobs that are remembered, done ones included.
const MAX_JOBS: usize = 1024;

/// By GitHub's id.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Jobs(BTreeMap<u64, Job>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Job {
    /// When its reservation in each pool ends.
    until: BTreeMap<String, Timestamp>,
    done: bool,
}

/// What is used of a `workflow_job` event.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Delivery {
    action: String,
    workflow_job: WorkflowJob,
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
        let open = self.0.values().filter(|job| !job.done);
        open.filter_map(move |job| job.until.get(pool).copied()).filter(move |end| now < *end)
    }

    /// Takes in an event, and says what came of it. `None` if there is no room for its job.
    pub fn record(&mut self, delivery: &Delivery, pools: &[Pool], now: Timestamp) -> Option<String> {
        self.0.retain(|_, job| job.until.values().any(|end| now < *end));
        let WorkflowJob { id, labels, created_at } = &delivery.workflow_job;
        let done = match delivery.action.as_str() {
            // A job that has started has not claimed its machines yet.
            "queued" | "in_progress" => false,
            "completed" => true,
            _ => return Some("the job is not queued".into()),
        };
        if !self.0.contains_key(id) {
            let since = created_at.map_or(now, |created| created.min(now));
            let end = |pool: &Pool| {
                let github = pool.spec.autoscaling.as_ref()?.github.as_ref()?;
                github.matches(labels).then(|| (pool.name.clone(), after(since, github.reservation.0)))
            };
            let until: BTreeMap<_, _> = pools.iter().filter_map(end).filter(|(_, end)| now < *end).collect();
            if until.is_empty() {
                return Some("no pool asks for these labels, or the job is too old".into());
            }
            if self.0.len() >= MAX_JOBS {
                // All that a done job does is to stop a late event, which would cost a machine for a while.
                let (&oldest, _) = self.0.iter().find(|(_, job)| job.done)?;
                self.0.remove(&oldest);
            }
            self.0.insert(*id, Job { until, done });
        }
        let job = self.0.get_mut(id)?;
        job.done |= done;
        let pools = Vec::from_iter(job.until.keys().cloned()).join(" and ");
        Some(if job.done { "the job is done".into() } else { format!("warming pool {pools}") })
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
    fn any_order_and_any_repeat_of_a_jobs_events_comes_to_the_same() {
        let actions = ["waiting", "queued", "in_progress", "completed"];
        for digits in 0..actions.len().pow(4) {
            let (events, mut jobs) =
                ([1, 4, 16, 64].map(|place| actions[digits / place % 4]), Jobs::default());
            events.iter().for_each(|action| drop(deliver(&mut jobs, action, 7, &LABELS, NOW)));
            let is_open = !events.contains(&"completed") && events != ["waiting"; 4];
            assert_eq!(jobs.reservations("pool", NOW).count(), usize::from(is_open), "{events:?}");
        }
    }

    #[test]
    fn a_job_needs_every_label_and_cannot_be_revived_once_its_time_is_up() {
        let (mut jobs, later) = (Jobs::default(), after(NOW, std::time::Duration::from_secs(600)));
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
