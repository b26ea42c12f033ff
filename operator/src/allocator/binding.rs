//! From a claim that names its pods to the answer.
//!
//! A claim never waits while it holds a pod: if one of several cannot be had, the whole claim is undone and starts
//! over in its old place. So two cannot deadlock with half each. Pods are taken in the order of their names, so of
//! two claims that name the same ones, one gets them all and the other none.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::future::try_join_all;
use playpen_api::{
    Allocation, ClaimInfo, Endpoint, KubernetesVersion, MachineInfo, PodInfo, PublicKey,
    claim::{Member, Phase},
    lab::Layout,
};
use playpen_protocol::{Bind, Bound, Order, control_plane};

use super::limits::{Lifetimes, MAX_ATTEMPTS};
use crate::{
    Config,
    backend::{BackendError, BackendResult, with_deadline},
    model::{Claim, Contents, Kind, Pod, PodState},
    runners::RunnerControl,
    store::Store,
};

pub(super) struct Binder {
    pub store: Store,
    pub runners: Arc<dyn RunnerControl>,
    pub config: Arc<Config>,
}

/// What came of a bind.
pub(super) enum Binding {
    Bound(Box<Allocation>),
    /// The claim's only pod is gone or another claim's, for good. It may name another.
    PodTaken,
    /// The claim may have taken pods that it cannot use, and must be undone.
    Failed,
    /// The same, and other pods would do no better.
    Impossible(String),
}

/// What came of asking a Bound claim's runners again.
pub(super) enum Replay {
    Answer(Box<Allocation>),
    /// The claim as it is now, which may have ended.
    Changed(Arc<Claim>),
}

impl Binder {
    /// Makes the claim's pods name it, tells their runners, and records it as Bound. Only the request has the
    /// claim's lab, since that may hold a password.
    pub async fn bind(&self, claim: &Claim, lab: Option<&Layout>) -> BackendResult<Binding> {
        let mut members = Vec::from_iter(claim.status.members.iter().enumerate());
        members.sort_by_key(|(_, member)| &member.pod_name);
        let mut pods = BTreeMap::new();
        for (index, member) in members {
            match self.assign(claim, member).await? {
                Some(pod) if claim.owns(&pod) && self.is_fit(&pod, member) => drop(pods.insert(index, pod)),
                Some(pod) if claim.owns(&pod) || pod.owner.is_none() => return Ok(Binding::Failed),
                _ if claim.status.members.len() > 1 => return Ok(Binding::Failed),
                _ => return Ok(Binding::PodTaken),
            }
        }
        let mut allocation = match self.tell_runners(claim, &Vec::from_iter(pods.into_values()), lab).await {
            Ok(allocation) => allocation,
            Err(BackendError::Impossible(cause)) => return Ok(Binding::Impossible(cause)),
            Err(error) => {
                tracing::warn!(%error, "giving up on a runner");
                return Ok(Binding::Failed);
            }
        };
        let expires_at = Lifetimes::of(&self.config).expiry(claim.spec.ttl_seconds, self.store.now());
        self.store.advance_claim(claim, Phase::Bound, |status| status.expires_at = expires_at).await?;
        allocation.claim.iter_mut().for_each(|info| info.expires_at = expires_at);
        Ok(Binding::Bound(Box::new(allocation)))
    }

    /// The pod was fit when the claim named it, but an interrupted bind goes on much later. A node that
    /// this replica has not heard of yet is no reason to give a pod up.
    fn is_fit(&self, pod: &Pod, member: &Member) -> bool {
        let node = self.store.indexes.inventory.node(&member.node_name);
        pod.state == PodState::Ready
            && node.is_none_or(|node| node.down_since.is_none() && node.address.is_some())
    }

    /// Makes the member's pod name the claim if it is still idle, and returns it as it then is.
    async fn assign(&self, claim: &Claim, member: &Member) -> BackendResult<Option<Arc<Pod>>> {
        let idle = |pod: &Arc<Pod>| pod.is(member) && pod.owner.is_none() && pod.state == PodState::Ready;
        let mut cached = self.store.indexes.inventory.pod(&member.pod_name).filter(idle);
        for _ in 0..MAX_ATTEMPTS {
            let pod = match cached.take() {
                Some(pod) => pod,
                None => match self.store.read_pod(&member.pod_name).await? {
                    Some(pod) if idle(&pod) => pod,
                    other => return Ok(other.filter(|pod| pod.is(member))),
                },
            };
            match self.store.assign_pod(&pod, claim).await {
                Err(BackendError::Conflict) => {}
                assigned => return assigned.map(Some),
            }
        }
        Err(BackendError::Conflict)
    }

    pub async fn replay(&self, claim: &Arc<Claim>, lab: Option<&Layout>) -> BackendResult<Replay> {
        let checked = self.store.check_claim(claim.clone()).await?;
        let pods = try_join_all(claim.status.members.iter().map(|member| self.store.pod_of(member))).await?;
        match pods.into_iter().collect::<Option<Vec<_>>>() {
            Some(pods) if checked.status.phase == Phase::Bound => {
                Ok(Replay::Answer(Box::new(self.tell_runners(claim, &pods, lab).await?)))
            }
            _ => Ok(Replay::Changed(checked)),
        }
    }

    /// `pods` are those of the claim's members, and all name it.
    async fn tell_runners(
        &self,
        claim: &Claim,
        pods: &[Arc<Pod>],
        lab: Option<&Layout>,
    ) -> BackendResult<Allocation> {
        let info = ClaimInfo::new(claim.meta.name.clone(), claim.meta.uid.clone(), claim.status.expires_at);
        let members = Vec::from_iter(claim.status.members.iter().zip(pods.iter().map(Arc::as_ref)));
        match claim.spec.contents {
            Contents::Machines { client_key, .. } => {
                self.tell_machines(claim, &members, client_key, lab, info).await
            }
            Contents::ControlPlane { version, .. } => {
                self.tell_control_plane(claim, *members.first().ok_or_else(has_no_pod)?, version, info).await
            }
        }
    }

    async fn tell_machines(
        &self,
        claim: &Claim,
        members: &[(&Member, &Pod)],
        client_key: PublicKey,
        lab: Option<&Layout>,
        info: ClaimInfo,
    ) -> BackendResult<Allocation> {
        let told = members.iter().zip(0..=u8::MAX).map(|(&(member, pod), index)| async move {
            let mut bind = Bind::new(claim.meta.uid.clone(), client_key, index);
            bind.order = lab.and_then(|lab| {
                Some(Order {
                    machine: lab.machines.get(usize::from(index))?.clone(),
                    networks: lab.networks.clone(),
                })
            });
            let Bound { access, hardware, networks } =
                call(pod, self.runners.bind_machine(pod, &bind)).await?;
            if lab.is_some() && hardware.is_none() {
                let pool = &pod.pool;
                return Err(BackendError::Impossible(format!(
                    "pool {pool} has an image from before machines could be described; an administrator can upgrade it"
                )));
            }
            let place = self.locate(member, pod.kind);
            let endpoint = Endpoint::host_port(place.node_public_ip.clone(), member.port);
            let mut machine = MachineInfo::new(place, endpoint, access);
            machine.hardware = hardware;
            Ok((machine, networks))
        });
        let mut told = try_join_all(Vec::from_iter(told)).await?.into_iter();
        let (first, networks) = told.next().ok_or_else(has_no_pod)?;
        let mut allocation = Allocation::machines(first, told.map(|(machine, _)| machine), info);
        allocation.networks = networks;

        // Each runner has drawn its own.
        let mut macs = HashSet::new();
        match allocation
            .all_hardware()
            .iter()
            .flat_map(|machine| &machine.nics)
            .all(|nic| macs.insert(nic.mac))
        {
            true => Ok(allocation),
            false => Err(BackendError::Failed("two NICs have the same MAC address".into())),
        }
    }

    async fn tell_control_plane(
        &self,
        claim: &Claim,
        (member, pod): (&Member, &Pod),
        version: KubernetesVersion,
        info: ClaimInfo,
    ) -> BackendResult<Allocation> {
        let bind = control_plane::Bind::new(claim.meta.uid.clone());
        let login = call(pod, self.runners.bind_control_plane(pod, &bind)).await?;
        let place = self.locate(member, pod.kind);
        let endpoint = Endpoint::api_server(place.node_public_ip.clone(), member.port);
        let plane = login.describe(version, &endpoint);
        Ok(Allocation::control_plane(place, endpoint, plane, info))
    }

    fn locate(&self, member: &Member, kind: Kind) -> PodInfo {
        // A node's address can change during a claim, and the old one is of no use to anybody.
        let address = self.store.indexes.inventory.node(&member.node_name).and_then(|node| node.address);
        let (resource_type, architecture, version) = kind.to_fields();
        let mut pod = PodInfo::default();
        pod.namespace.clone_from(&self.config.runner_namespace);
        pod.name.clone_from(&member.pod_name);
        pod.node_name.clone_from(&member.node_name);
        pod.node_public_ip = address.unwrap_or_else(|| member.host.clone());
        pod.resource_type = resource_type;
        pod.architecture = architecture;
        pod.kubernetes_version = version.map(|version| version.to_string());
        pod
    }
}

fn has_no_pod() -> BackendError {
    BackendError::Failed("the claim has no pod".into())
}

/// A call to one of a claim's runners. Its error says which.
async fn call<T>(pod: &Pod, call: impl Future<Output = BackendResult<T>>) -> BackendResult<T> {
    let result = with_deadline("reach the runner", call).await;
    result.map_err(|error| match error {
        BackendError::Impossible(cause) => BackendError::Impossible(format!("{cause} (pool {})", pod.pool)),
        error => BackendError::Failed(format!("pod {}: {error}", pod.meta.name)),
    })
}
