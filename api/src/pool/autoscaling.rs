//! The part of a pool's spec that makes it keep more than its minimum.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Schedule;
use crate::TimeSpan;

/// When a pool keeps more than `warm`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Autoscaling {
    /// How long it keeps the size that its claims have grown it to.
    pub scale_down_delay: TimeSpan,
    /// Times at which another number takes the place of `warm`. The first that applies wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    /// Warms more for GitHub Actions jobs, from when they are queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github: Option<GitHub>,
}

impl Default for Autoscaling {
    fn default() -> Self {
        Self { scale_down_delay: TimeSpan(Duration::from_secs(5 * 60)), schedules: Vec::new(), github: None }
    }
}

/// The GitHub Actions jobs that a pool warms machines for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GitHub {
    /// A job counts if its runs-on has all of these, in any letter case.
    pub labels: Vec<String>,
    /// How many to warm for each job.
    #[schemars(with = "i32", range(min = 1, max = 16))]
    #[serde(default = "GitHub::one")]
    pub machines_per_job: u32,
    /// How long a job counts once it is queued, or approved, unless it completes sooner.
    #[serde(default = "GitHub::ten_minutes")]
    pub reservation: TimeSpan,
}

impl GitHub {
    fn one() -> u32 {
        1
    }

    fn ten_minutes() -> TimeSpan {
        TimeSpan(Duration::from_secs(10 * 60))
    }

    /// Whether a job with these labels counts.
    pub fn matches(&self, job_labels: &[String]) -> bool {
        self.labels.iter().all(|label| job_labels.iter().any(|has| has.eq_ignore_ascii_case(label)))
    }
}
