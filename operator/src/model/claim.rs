//! Claims, and how they are stored.

use std::time::Duration;

use jiff::Timestamp;
use playpen_api::{
    Alloc, Architecture, KubernetesVersion, PublicKey,
    claim::{self, ClaimStatus, Member},
};

use super::{Kind, Meta, Node, Owner, Pod, PodState, after};

/// Who asked for what. It never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClaimSpec {
    pub caller: String,
    pub pool: String,
    /// The lifetime that was asked for, if any.
    pub ttl_seconds: Option<u32>,
    pub contents: Contents,
}

/// What a claim holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Machines { architecture: Architecture, count: u8, client_key: PublicKey },
    ControlPlane { architecture: Architecture, version: KubernetesVersion },
}

impl ClaimSpec {
    pub fn kind(&self) -> Kind {
        match self.contents {
            Contents::Machines { architecture, .. } => Kind::Machine { architecture },
            Contents::ControlPlane { architecture, version } => Kind::ControlPlane { architecture, version },
        }
    }

    /// How many pods it needs.
    pub fn size(&self) -> usize {
        match self.contents {
            Contents::Machines { count, .. } => count.into(),
            Contents::ControlPlane { .. } => 1,
        }
    }

    fn from_stored(stored: claim::ClaimSpec) -> Option<Self> {
        let contents =
            match Kind::from_fields(stored.resource_type, stored.architecture, stored.kubernetes_version)? {
                Kind::Machine { architecture } => Contents::Machines {
                    architecture,
                    count: stored.count.unwrap_or(1).max(1),
                    client_key: stored.wire_guard_public_key?,
                },
                Kind::ControlPlane { architecture, version } => {
                    Contents::ControlPlane { architecture, version }
                }
            };
        Some(Self { caller: stored.caller, pool: stored.pool, ttl_seconds: stored.ttl_seconds, contents })
    }

    pub fn to_stored(&self) -> claim::ClaimSpec {
        let (resource_type, architecture, version) = self.kind().to_fields();
        let mut stored =
            claim::ClaimSpec::new(self.caller.clone(), resource_type, self.pool.clone(), architecture);
        stored.kubernetes_version = version;
        stored.ttl_seconds = self.ttl_seconds;
        if let Contents::Machines { count, client_key, .. } = self.contents {
            stored.count = (count > 1).then_some(count);
            stored.wire_guard_public_key = Some(client_key);
        }
        stored
    }

    /// One machine of the pool, for the server's default lifetime.
    #[cfg(test)]
    pub fn example(caller: &str, pool: &str) -> Self {
        let client_key = playpen_api::PrivateKey::generate().public_key();
        let contents = Contents::Machines { architecture: Architecture::Amd64, count: 1, client_key };
        Self { caller: caller.into(), pool: pool.into(), ttl_seconds: None, contents }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Claim {
    pub meta: Meta,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

impl Claim {
    /// `None` for a resource that the operator did not write.
    pub fn from_stored(stored: claim::Claim) -> Option<Self> {
        Some(Self {
            meta: Meta::from_stored(&stored.metadata)?,
            spec: ClaimSpec::from_stored(stored.spec)?,
            status: stored.status?,
        })
    }

    pub fn to_stored(&self) -> claim::Claim {
        claim::Claim {
            metadata: self.meta.to_stored(),
            spec: self.spec.to_stored(),
            status: Some(self.status.clone()),
        }
    }

    pub fn to_alloc(&self) -> Alloc {
        Alloc::new(self.meta.to_stored(), self.spec.to_stored(), self.status.clone())
    }

    /// Whether the pod names this claim.
    pub fn owns(&self, pod: &Pod) -> bool {
        pod.owner.as_ref().is_some_and(|owner| owner.uid == self.meta.uid)
    }

    /// Whether the claim is live and has this pod among its members.
    pub fn holds(&self, pod: &Pod) -> bool {
        self.held_members().iter().any(|member| pod.is(member))
    }

    /// Its members, or none once it has ended.
    pub fn held_members(&self) -> &[Member] {
        if self.status.phase.has_ended() { &[] } else { &self.status.members }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.status.expires_at.is_some_and(|end| end <= now)
    }
}

impl From<&Claim> for Owner {
    fn from(claim: &Claim) -> Self {
        Self { name: claim.meta.name.clone(), uid: claim.meta.uid.clone() }
    }
}

/// How long a node may be not ready before the claims on it are lost. A tunnel does not need the
/// kubelet, so a node that only misses a few heartbeats must not end anybody's job.
pub(crate) const NODE_GRACE: Duration = Duration::from_secs(60);

/// Why a Bound claim's member is of no more use, if so.
pub(crate) fn loss(
    member: &Member,
    pod: Option<&Pod>,
    node: Option<&Node>,
    now: Timestamp,
) -> Option<String> {
    let name = &member.pod_name;
    match pod.filter(|pod| pod.is(member)).map(|pod| &pod.state) {
        None | Some(PodState::Terminating) => Some(format!("its pod {name} was deleted")),
        Some(PodState::Failed(reason)) => Some(format!("its pod {name} failed: {reason}")),
        Some(_) => (after(node?.down_since?, NODE_GRACE) <= now)
            .then(|| format!("its node {} is not ready", member.node_name)),
    }
}
