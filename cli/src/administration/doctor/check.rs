//! One line of the report.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    pub verdict: Verdict,
    /// What was found. For a warning or a failure it has the fix.
    detail: String,
}

impl Check {
    pub fn new(name: &'static str, verdict: Verdict, detail: impl Display) -> Self {
        Self { name, verdict, detail: detail.to_string() }
    }

    pub fn of(name: &'static str, outcome: Result<impl Display, impl Display>, otherwise: Verdict) -> Self {
        outcome.map_or_else(
            |error| Self::new(name, otherwise, error),
            |found| Self::new(name, Verdict::Ok, found),
        )
    }

    pub fn line(&self) -> String {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
            Verdict::Skipped => "skipped",
        };
        format!("{verdict:9}{:13}{}", self.name, self.detail.replace(char::is_control, " "))
    }
}

pub fn all_pass(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.verdict == Verdict::Ok)
}
