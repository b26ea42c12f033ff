//! The `Claim` resource: the record that an idempotency key holds a machine.
//!
//! ```text
//! Pending ──▶ Bound ──▶ Expired ─┐
//!    │          │                │
//!    ├──────────┼─────▶ Lost ────┤
//!    └──────────┴────────────────┴──▶ Released ──▶ (deleted)
//! ```
//!
//! A bind that cannot finish is undone by deleting its Pending claim. Expired and Lost claims stay
//! for a while, so that a retry learns what happened and is not given a blank machine.

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Architecture, Invalid, KubernetesVersion, PublicKey, ResourceType};

/// Who asked for what. It never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "fleet.playpen.unbounded-cloud.io",
    version = "v1alpha1",
    kind = "Claim",
    doc = "The machines, or the control plane, that one idempotency key of one caller holds. Only the operator writes it.",
    namespaced,
    status = "ClaimStatus",
    printcolumn = r#"{"name": "Caller", "type": "string", "jsonPath": ".spec.caller"}"#,
    printcolumn = r#"{"name": "Pool", "type": "string", "jsonPath": ".spec.pool"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Pod", "type": "string", "jsonPath": ".status.members[0].podName"}"#,
    printcolumn = r#"{"name": "Expires", "type": "string", "jsonPath": ".status.expiresAt"}"#,
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.members[0].nodeName", "priority": 1}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason", "priority": 1}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClaimSpec {
    /// The authenticated name of whoever asked.
    pub caller: String,
    /// What was asked for.
    pub resource_type: ResourceType,
    /// The architecture of its machines.
    pub architecture: Architecture,
    /// The pool that they come from.
    pub pool: String,
    /// The caller's WireGuard key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wire_guard_public_key: Option<PublicKey>,
    /// The lifetime that was asked for, if any.
    #[schemars(with = "Option<i64>")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u32>,
    /// How many machines, if more than one.
    #[schemars(with = "Option<i32>")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u8>,
    /// The version of its control plane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<KubernetesVersion>,
    /// Where each machine comes from, if not all from one pool. pool and architecture are then those of the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
    /// Tells whether a repeat asks for the same networks and machines. It is keyed with a secret of the operator's,
    /// since they may hold a password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lab_digest: Option<String>,
}

/// Where one machine of a claim comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Origin {
    /// Its pool.
    pub pool: String,
    /// That of the pool's machines.
    pub architecture: Architecture,
}

impl Origin {
    /// An origin from its parts.
    pub fn new(pool: String, architecture: Architecture) -> Self {
        Self { pool, architecture }
    }
}

impl ClaimSpec {
    /// A request for one of what `pool` holds, with nothing else said.
    pub fn new(
        caller: String,
        resource_type: ResourceType,
        pool: String,
        architecture: Architecture,
    ) -> Self {
        Self {
            caller,
            resource_type,
            architecture,
            pool,
            wire_guard_public_key: None,
            ttl_seconds: None,
            count: None,
            kubernetes_version: None,
            origins: Vec::new(),
            lab_digest: None,
        }
    }

    /// How many pods it needs.
    pub fn size(&self) -> usize {
        self.count.unwrap_or(1).max(1).into()
    }

    /// A digest of the request, for the pod's annotation. A repeat is compared field by field, which
    /// stays right when a later version adds one.
    pub fn request_hash(&self) -> String {
        hex::encode(Sha256::digest(serde_json::json!(self).to_string()))
    }
}

/// Where a claim is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// It waits for a pod, or names one that may not know yet.
    Pending,
    /// Every runner has acknowledged the caller's key.
    Bound,
    /// The caller gave it back, and it is about to be deleted.
    Released,
    /// Its time ran out.
    Expired,
    /// One of its machines is gone, or an administrator ended it.
    Lost,
}

impl Phase {
    /// Whether the claim has given up its machines for good.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Bound)
    }

    fn leads_to(self, next: Self) -> bool {
        match next {
            Self::Pending => false,
            Self::Bound => self == Self::Pending,
            Self::Expired => self == Self::Bound,
            Self::Lost => !self.has_ended(),
            Self::Released => self != Self::Released,
        }
    }
}

/// What has become of a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClaimStatus {
    /// Where it is in its life.
    pub phase: Phase,
    /// When it entered that phase. It orders the queue.
    pub since: Timestamp,
    /// Why it ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When its machines are taken back. Absent if never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// While it is Pending: when it is dropped, unless its caller asks again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_until: Option<Timestamp>,
    /// Its machines: none while it waits in the queue. They never change once it is Bound.
    pub members: Vec<Member>,
}

impl ClaimStatus {
    /// The status that a claim is created with.
    pub fn pending(members: Vec<Member>, since: Timestamp, until: Timestamp) -> Self {
        Self {
            phase: Phase::Pending,
            since,
            reason: None,
            expires_at: None,
            pending_until: Some(until),
            members,
        }
    }

    /// Whether the claim is in its pool's queue.
    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Pending && self.members.is_empty()
    }

    /// Moves to `next`, if a claim may go there from where this one is.
    pub fn advance(&mut self, next: Phase, now: Timestamp) -> Result<(), Invalid> {
        if !self.phase.leads_to(next) {
            return Err(Invalid::new(format!("a {:?} claim cannot become {next:?}", self.phase)));
        }
        self.phase = next;
        self.since = now;
        self.pending_until = None;
        Ok(())
    }
}

/// One machine of a claim, and where its caller was told to find it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Member {
    /// The name of its pod.
    pub pod_name: String,
    /// The UID of its pod.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    /// The pod's node.
    pub node_name: String,
    /// The address of that node.
    pub host: String,
    /// The tunnel's UDP port on that node, or the API server's TCP port.
    #[schemars(with = "i32")]
    pub port: u16,
}

/// The definition to install in a cluster.
///
/// Status is not a subresource, so that the write that creates a claim can already name its pod.
pub fn definition() -> CustomResourceDefinition {
    let mut definition = Claim::crd();
    for version in &mut definition.spec.versions {
        version.subresources = None;
    }
    definition
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, *};

    #[test]
    fn a_claim_moves_only_along_the_drawn_edges() {
        let phases = [Pending, Bound, Released, Expired, Lost];
        let mut allowed = Vec::new();
        for (from, to) in phases.into_iter().flat_map(|from| phases.map(|to| (from, to))) {
            let mut status =
                ClaimStatus { phase: from, ..ClaimStatus::pending(vec![], Timestamp::MIN, Timestamp::MIN) };
            match status.advance(to, Timestamp::MAX) {
                Ok(()) => allowed.push((from, status.phase)),
                Err(_) => assert_eq!((status.phase, status.since), (from, Timestamp::MIN)),
            }
        }
        let from_bound = [(Bound, Released), (Bound, Expired), (Bound, Lost)];
        let others = [(Expired, Released), (Lost, Released)];
        assert_eq!(
            allowed,
            [&[(Pending, Bound), (Pending, Released), (Pending, Lost)][..], &from_bound, &others].concat()
        );
    }
}
