//! The world as the allocator and the planner see it, whichever backend it comes from.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use playpen_api::{
    Alloc, Architecture, Invalid, KubernetesVersion, PublicKey, ResourceType,
    claim::{self, ClaimSpec, ClaimStatus, Member},
    pool::{PoolSpec, PoolStatus},
};
use serde::{Deserialize, Serialize};

use crate::Config;

/// `time + duration`, for times that come from storage and so may be anything.
pub(crate) fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Which object, and which state of it. Names of claims recur; UIDs do not.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Meta {
    pub name: String,
    pub uid: String,
    /// Grows with every write to any object of its kind.
    pub version: u64,
    pub created_at: Timestamp,
}

impl Meta {
    /// `None` for metadata that no store has filled in.
    pub fn from_stored(stored: &ObjectMeta) -> Option<Self> {
        Some(Self {
            name: stored.name.clone()?,
            uid: stored.uid.clone()?,
            version: stored.resource_version.as_ref()?.parse().ok()?,
            created_at: stored.creation_timestamp.as_ref()?.0,
        })
    }

    pub fn to_stored(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            resource_version: Some(self.version.to_string()),
            creation_timestamp: Some(Time(self.created_at)),
            ..ObjectMeta::default()
        }
    }
}

/// What a pod holds, as far as a claim records it. A pool's name may come back with another.
pub(crate) type Kind = (Architecture, Option<KubernetesVersion>);

/// The name of a pool, and one of its templates.
pub(crate) type Recipe = (String, String);

/// A set of interchangeable machines, or control planes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Pool {
    pub name: String,
    pub architecture: Architecture,
    /// `None` for machines.
    pub kubernetes_version: Option<KubernetesVersion>,
    /// How many to keep ready.
    pub target: usize,
    /// The size, claimed ones included, below which it does not shrink yet.
    pub hold: usize,
    /// The most that it may have, claimed ones included.
    pub maximum: Option<usize>,
    /// A hash of everything that its pods are made from.
    pub template: String,
    /// What it changes of the flags.
    pub spec: Arc<PoolSpec>,
    /// `None` on one host.
    pub image: Option<String>,
    /// The pool as it was when it last made a ready pod, if its template has changed since.
    pub proven: Option<Arc<Pool>>,
}

impl Pool {
    /// The pools that the flags define: one for each architecture, and one for each version of Kubernetes.
    pub fn built_in(config: &Config) -> impl Iterator<Item = Self> {
        let machines = Architecture::ALL.map(|architecture| Self {
            architecture,
            target: config.count(architecture),
            maximum: config.max_count,
            ..Self::default()
        });
        let planes = config.control_planes.versions.iter().map(|version| Self {
            architecture: config.control_planes.architecture,
            kubernetes_version: Some(*version),
            target: config.control_planes.count,
            ..Self::default()
        });
        machines.into_iter().chain(planes).map(|pool| Self { name: pool.built_in_name(), ..pool })
    }

    /// The pool of a claim, as far as the claim tells. It may no longer be configured.
    pub fn of(spec: &ClaimSpec) -> Self {
        let ClaimSpec { architecture, kubernetes_version, .. } = *spec;
        Self { name: spec.pool.clone(), architecture, kubernetes_version, ..Self::default() }
    }

    /// The name of the pool that the flags define for what this one holds. It has no dots, as pods are named after it.
    pub fn built_in_name(&self) -> String {
        match self.kubernetes_version {
            Some(version) => format!("control-plane-{version}").replace('.', "-"),
            None => format!("runner-{}", self.architecture),
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.name == self.built_in_name()
    }

    pub fn kind(&self) -> Kind {
        (self.architecture, self.kubernetes_version)
    }

    pub fn recipe(&self) -> Recipe {
        (self.name.clone(), self.template.clone())
    }

    /// Whether the pod was made for this pool, from any of its templates.
    pub fn has(&self, pod: &Pod) -> bool {
        self.name == pod.pool && self.kind() == pod.kind
    }

    /// Whether the pod shows that this pool's present template works.
    pub fn is_proven_by(&self, pod: &Pod) -> bool {
        self.has(pod) && pod.template == self.template && pod.pinned.is_some()
    }

    pub fn resource_type(&self) -> ResourceType {
        if self.kubernetes_version.is_some() { ResourceType::ControlPlane } else { ResourceType::Runner }
    }

    /// What it holds, for a message: `amd64 machine`.
    pub fn noun(&self) -> String {
        match self.kubernetes_version {
            Some(version) => format!("{version} control plane"),
            None => format!("{} machine", self.architecture),
        }
    }
}

/// A `Pool` resource, or an entry of the pools file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Declaration {
    pub meta: Meta,
    /// Grows with every change to the spec.
    pub generation: i64,
    pub spec: Result<PoolSpec, Invalid>,
    pub status: PoolStatus,
}

/// A small document that the replicas share, and change by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Note {
    pub version: u64,
    pub text: String,
}

/// For each pool that has one, the last failure to start a pod.
pub(crate) type PoolFailures = BTreeMap<String, StartFailure>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StartFailure {
    pub reason: String,
    /// How many tries in a row have failed.
    pub tries: usize,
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
        Some(Self { meta: Meta::from_stored(&stored.metadata)?, spec: stored.spec, status: stored.status? })
    }

    pub fn to_stored(&self) -> claim::Claim {
        claim::Claim {
            metadata: self.meta.to_stored(),
            spec: self.spec.clone(),
            status: Some(self.status.clone()),
        }
    }

    pub fn to_alloc(&self) -> Alloc {
        Alloc::new(self.meta.to_stored(), self.spec.clone(), self.status.clone())
    }

    /// Whether the claim is live and has this pod among its members.
    pub fn holds(&self, pod: &Pod) -> bool {
        !self.status.phase.has_ended() && self.status.members.iter().any(|member| pod.is(member))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.status.expires_at.is_some_and(|end| end <= now)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pod {
    pub meta: Meta,
    pub pool: String,
    pub resource_type: ResourceType,
    pub kind: Kind,
    /// `None` on one host.
    pub image: Option<String>,
    pub template: String,
    /// `None` until the backend has picked one, if the choice is left to it.
    pub host_port: Option<u16>,
    pub node: Option<String>,
    pub control_address: Option<SocketAddr>,
    pub state: PodState,
    pub pinned: Option<Pinned>,
    pub owner: Option<Owner>,
}

impl Pod {
    pub fn is(&self, member: &Member) -> bool {
        self.meta.uid == member.pod_uid
    }

    pub fn recipe(&self) -> Recipe {
        (self.pool.clone(), self.template.clone())
    }

    pub fn belongs_to(&self, claim: &Claim) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.uid == claim.meta.uid)
    }
}

/// What the backend reports of a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PodState {
    /// Not ready, with the reason if something is wrong.
    Starting(Option<String>),
    Unschedulable {
        reason: String,
        port_conflict: bool,
    },
    Ready,
    Failed(String),
    Terminating,
}

/// A runner's identity, as it was when the operator first read it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pinned {
    /// The certificate of its control API.
    pub certificate: String,
    pub face: Face,
}

/// What a runner's holder will know it by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Face {
    Machine(PublicKey),
    /// The kubeconfig has no credentials.
    ControlPlane {
        kubeconfig: String,
        guest_server: String,
    },
}

/// The claim that a pod names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Owner {
    pub name: String,
    pub uid: String,
}

impl From<&Claim> for Owner {
    fn from(claim: &Claim) -> Self {
        Self { name: claim.meta.name.clone(), uid: claim.meta.uid.clone() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: String,
    /// Where callers reach its host ports.
    pub address: Option<String>,
    /// `None` while it is ready.
    pub down_since: Option<Timestamp>,
    /// By Playpen or by kubectl.
    pub is_cordoned: bool,
}

impl Node {
    pub fn is_open(&self) -> bool {
        self.down_since.is_none() && !self.is_cordoned
    }
}

/// What a pod is good for, given its node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// It can be handed out now.
    Available,
    /// It may become available. The text says what is holding it up, if anything is.
    Starting(Option<String>),
    Unschedulable(String),
    /// It is idle on a cordoned node.
    Parked,
    Claimed,
    /// It will never be available.
    Failed(String),
    Terminating,
}

impl Standing {
    /// `named` says that a Pending claim has chosen the pod, which does not know yet.
    pub fn of(pod: &Pod, node: Option<&Node>, named: bool) -> Self {
        match (&pod.state, node) {
            (PodState::Terminating, _) => Self::Terminating,
            _ if pod.owner.is_some() || named => Self::Claimed,
            (PodState::Failed(reason), _) => Self::Failed(reason.clone()),
            (PodState::Unschedulable { reason, .. }, _) => Self::Unschedulable(reason.clone()),
            (_, Some(node)) if node.down_since.is_some() => {
                Self::Failed(format!("node {} is not ready", node.name))
            }
            (PodState::Starting(_), _) if pod.pinned.is_some() => {
                Self::Failed("it stopped being ready".into())
            }
            (_, Some(node)) if node.is_cordoned => Self::Parked,
            (PodState::Starting(problem), _) => Self::Starting(problem.clone()),
            (PodState::Ready, Some(node)) if node.address.is_none() => Self::Starting(Some(format!(
                "node {} has no usable address; see --endpoint-address-types and its endpoint-address annotation",
                node.name
            ))),
            (PodState::Ready, Some(_)) if pod.pinned.is_some() => Self::Available,
            (PodState::Ready, _) => Self::Starting(None),
        }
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
