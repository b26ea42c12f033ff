//! Claims, and how they are stored.

use std::time::Duration;

use jiff::Timestamp;
use playpen_api::{
    Alloc, Architecture, KubernetesVersion, PublicKey,
    claim::{self, ClaimStatus, Member, Origin},
};

use super::{Kind, Meta, Node, Owner, Pod, PodState, after};

/// Who asked for what. It never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClaimSpec {
    pub caller: String,
    /// That of its first member.
    pub pool: String,
    /// The lifetime that was asked for, if any.
    pub ttl_seconds: Option<u32>,
    pub contents: Contents,
}

/// What a claim holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Contents {
    Machines {
        /// One for each machine, in order. Never empty.
        origins: Vec<Origin>,
        client_key: PublicKey,
        /// Of the networks and the machines that were asked for, if any were.
        lab_digest: Option<String>,
    },
    ControlPlane {
        architecture: Architecture,
        version: KubernetesVersion,
    },
}

/// How many pods a claim takes from one pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Need {
    pub pool: String,
    pub kind: Kind,
    pub count: usize,
}

impl ClaimSpec {
    /// The pool and the kind of each member, in order.
    pub fn places(&self) -> Vec<(&str, Kind)> {
        match &self.contents {
            Contents::Machines { origins, .. } => origins
                .iter()
                .map(|origin| (&*origin.pool, Kind::Machine { architecture: origin.architecture }))
                .collect(),
            &Contents::ControlPlane { architecture, version } => {
                vec![(&self.pool, Kind::ControlPlane { architecture, version })]
            }
        }
    }

    /// That of its first member.
    pub fn kind(&self) -> Kind {
        self.places().first().map(|(_, kind)| *kind).unwrap_or_default()
    }

    /// How many pods it needs.
    pub fn size(&self) -> usize {
        match &self.contents {
            Contents::Machines { origins, .. } => origins.len(),
            Contents::ControlPlane { .. } => 1,
        }
    }

    /// One for each of its pools.
    pub fn needs(&self) -> Vec<Need> {
        let mut needs: Vec<Need> = Vec::new();
        for (pool, kind) in self.places() {
            match needs.iter_mut().find(|need| need.pool == pool) {
                Some(need) => need.count += 1,
                None => needs.push(Need { pool: pool.into(), kind, count: 1 }),
            }
        }
        needs
    }

    /// How many pods it needs of one pool.
    pub fn need_of(&self, pool: &str) -> usize {
        match &self.contents {
            Contents::Machines { origins, .. } => origins.iter().filter(|origin| origin.pool == pool).count(),
            Contents::ControlPlane { .. } => (self.pool == pool).into(),
        }
    }

    fn from_stored(stored: claim::ClaimSpec) -> Option<Self> {
        let contents =
            match Kind::from_fields(stored.resource_type, stored.architecture, stored.kubernetes_version)? {
                Kind::Machine { architecture } => Contents::Machines {
                    origins: match stored.origins.is_empty() {
                        true => vec![Origin::new(stored.pool.clone(), architecture); stored.size()],
                        false => stored.origins,
                    },
                    client_key: stored.wire_guard_public_key?,
                    lab_digest: stored.lab_digest,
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
        if let Contents::Machines { origins, client_key, lab_digest } = &self.contents {
            stored.count = origins.len().try_into().ok().filter(|count| *count > 1);
            stored.wire_guard_public_key = Some(*client_key);
            stored.lab_digest.clone_from(lab_digest);
            if origins.iter().any(|origin| origin.pool != self.pool) {
                stored.origins.clone_from(origins);
            }
        }
        stored
    }

    /// One machine of the pool, for the server's default lifetime.
    #[cfg(test)]
    pub fn example(caller: &str, pool: &str) -> Self {
        let client_key = playpen_api::PrivateKey::generate().public_key();
        let origins = vec![Origin::new(pool.into(), Architecture::Amd64)];
        let contents = Contents::Machines { origins, client_key, lab_digest: None };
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
