//! How a trace shows things.

use crate::model::{Change, Claim, Pod};

/// Enough of a pod's or a claim's name to tell it from the others.
pub fn short(name: &str) -> &str {
    &name[name.len().saturating_sub(6)..]
}

/// A change as one line of a trace.
pub struct Shown<'a, T>(pub &'a Change<T>);

impl std::fmt::Display for Shown<'_, Pod> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Change::Applied(pod) | Change::Deleted(pod)) = self.0 else { return Ok(()) };
        write!(f, "pod {} v{} ", short(&pod.meta.name), pod.meta.version)?;
        if matches!(self.0, Change::Deleted(_)) {
            return write!(f, "is gone");
        }
        let node = pod.node.as_deref().unwrap_or("no node");
        let port = pod.host_port.unwrap_or_default();
        let pinned = if pod.pinned.is_some() { ", pinned" } else { "" };
        write!(f, "is {:?} at {node}:{port}{pinned}", pod.state)?;
        pod.owner.iter().try_for_each(|owner| write!(f, ", names {}", owner.uid))
    }
}

impl std::fmt::Display for Shown<'_, Claim> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Change::Applied(claim) | Change::Deleted(claim)) = self.0 else { return Ok(()) };
        write!(f, "claim {} ({}) v{} ", short(&claim.meta.name), claim.meta.uid, claim.meta.version)?;
        if matches!(self.0, Change::Deleted(_)) {
            return write!(f, "is gone");
        }
        write!(f, "is {:?}", claim.status.phase)?;
        claim.status.members.iter().try_for_each(|member| write!(f, ", names {}", short(&member.pod_name)))
    }
}
