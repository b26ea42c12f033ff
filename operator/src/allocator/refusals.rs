//! How the allocator words a no.

use playpen_api::{PoolCapacity, claim::Phase};

use crate::{
    Refusal, RefusalKind,
    model::{Claim, Contents, Pool},
};

/// The 503 for a request of `size` that the pool cannot fill now.
pub(super) fn not_ready(pool: &Pool, capacity: PoolCapacity, size: usize, remedy: &str) -> Refusal {
    let is_held_back = capacity.ready >= size && capacity.waiting > 0;
    let held_back = is_held_back.then(|| "those that are ready are kept for an earlier request".to_owned());
    let reason = held_back.or(capacity.reason).unwrap_or_else(|| match pool.target {
        0 => format!("pool {} keeps none warm", pool.name),
        target if target < size => format!("pool {} keeps only {target} warm", pool.name),
        _ => "the last one was just taken".into(),
    });
    let lack = match size {
        1 => format!("no {} is ready", pool.kind),
        size => format!("{size} {}s are not ready together", pool.kind),
    };
    RefusalKind::ServiceUnavailable.because(format!("{lack}: {reason}; {remedy}"))
}

/// The 410 for a claim that has ended.
pub(super) fn gone(claim: &Claim) -> Refusal {
    let (lost, new) = match &claim.spec.contents {
        Contents::ControlPlane { .. } => ("the control plane was lost", "a blank control plane"),
        Contents::Machines { origins, .. } if origins.len() == 1 => {
            ("the machine was lost", "a blank machine")
        }
        Contents::Machines { .. } => ("a machine was lost, and with it the others", "blank machines"),
    };
    let what = match claim.status.phase {
        Phase::Expired => "the claim expired",
        Phase::Lost if claim.status.members.is_empty() => "the wait is over",
        Phase::Lost => lost,
        _ => "the claim ended",
    };
    let reason = claim.status.reason.as_deref().unwrap_or("it was released");
    RefusalKind::Gone.because(format!("{what}: {reason}; dealloc this key, or use another, to get {new}"))
}
