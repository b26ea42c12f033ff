//! Pods, and what each is good for.

use std::net::SocketAddr;

use playpen_api::{PublicKey, claim::Member};

use super::{Kind, Meta, Node};

/// The name of a pool, and one of its templates.
pub(crate) type TemplateKey = (String, String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pod {
    pub meta: Meta,
    pub pool: String,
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

    pub fn template_key(&self) -> TemplateKey {
        (self.pool.clone(), self.template.clone())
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
    pub identity: PublicIdentity,
}

/// What a runner's holder will know it by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PublicIdentity {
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

/// What a pod is good for, given its node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Availability {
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

impl Availability {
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
