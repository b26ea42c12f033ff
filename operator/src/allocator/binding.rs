//! From a claim that names its pods to the answer.
//!
//! A claim never waits while it holds a pod: if one of several cannot be had, the whole claim is undone and starts
//! over in its old place. So two cannot deadlock with half each. Pods are taken in the order of their names, so of
//! two claims that name the same ones, one gets them all and the other none.

use std::{collections::HashSet, sync::Arc};

use futures::future::try_join_all;
use playpen_api::{
    Allocation, ClaimInfo, Endpoint, MachineInfo, PodInfo,
    claim::{Member, Phase},
};
use playpen_protocol::{Bind, control_plane};

use super::{
    MAX_ATTEMPTS,
    alloc::{Attempt, Step},
};
use crate::{
    backend::{Fault, Outcome},
    model::{Claim, Pod, PodState},
};

impl Attempt<'_> {
    pub async fn bind(&mut self, claim: &Claim) -> Outcome<Step> {
        let mut pods = Vec::new();
        for member in &claim.status.members {
            match self.assign(claim, member).await? {
                Some(pod) if pod.belongs_to(claim) && self.is_fit(&pod, member) => pods.push(pod),
                Some(pod) if pod.belongs_to(claim) || pod.owner.is_none() => return self.undo(claim).await,
                _ if claim.status.members.len() > 1 => return self.undo(claim).await,
                _ => return self.choose_again(claim).await,
            }
        }
        let mut allocation = match self.tell_runners(claim, &pods).await {
            Ok(allocation) => allocation,
            Err(fault) => {
                tracing::warn!(%fault, "giving up on a runner");
                return self.undo(claim).await;
            }
        };
        let expires_at = self.allocator.expiry(claim.spec.ttl_seconds);
        self.store.advance_claim(claim, Phase::Bound, |status| status.expires_at = expires_at).await?;
        allocation.claim.iter_mut().for_each(|info| info.expires_at = expires_at);
        Ok(Step::Granted(Box::new(allocation)))
    }

    /// For a claim whose only pod is gone or another claim's, for good.
    async fn choose_again(&mut self, claim: &Claim) -> Outcome<Step> {
        let reserved = self.store.cache.reserve(&claim.spec, Some(&self.place()), self.store.now());
        if reserved.is_none() && self.hold_until.is_none() {
            return self.undo(claim).await;
        }
        Ok(Step::Again(Some(self.store.update_claim(claim, &self.pending(reserved.as_ref())).await?)))
    }

    /// The pod was fit when the claim named it, but an interrupted bind goes on much later. A node that
    /// this replica has not heard of yet is no reason to give a pod up.
    fn is_fit(&self, pod: &Pod, member: &Member) -> bool {
        let node = self.store.cache.node(&member.node_name);
        pod.state == PodState::Ready
            && node.is_none_or(|node| node.down_since.is_none() && node.address.is_some())
    }

    /// Makes the member's pod name the claim if it is still idle, and returns it as it then is.
    async fn assign(&self, claim: &Claim, member: &Member) -> Outcome<Option<Arc<Pod>>> {
        let idle = |pod: &Arc<Pod>| pod.is(member) && pod.owner.is_none() && pod.state == PodState::Ready;
        let mut cached = self.store.cache.pod(&member.pod_name).filter(idle);
        for _ in 0..MAX_ATTEMPTS {
            let pod = match cached.take() {
                Some(pod) => pod,
                None => match self.store.read_pod(&member.pod_name).await? {
                    Some(pod) if idle(&pod) => pod,
                    other => return Ok(other.filter(|pod| pod.is(member))),
                },
            };
            match self.store.assign_pod(&pod, claim).await {
                Err(Fault::Conflict) => {}
                assigned => return assigned.map(Some),
            }
        }
        Err(Fault::Conflict)
    }

    pub async fn replay(&self, claim: &Arc<Claim>) -> Outcome<Step> {
        let checked = self.store.check_claim(claim.clone()).await?;
        let pods = try_join_all(claim.status.members.iter().map(|member| self.store.pod_of(member))).await?;
        match pods.into_iter().collect::<Option<Vec<_>>>() {
            Some(pods) if checked.status.phase == Phase::Bound => {
                Ok(Step::Granted(Box::new(self.tell_runners(claim, &pods).await?)))
            }
            _ => Ok(Step::Again(Some(checked))),
        }
    }

    /// `pods` are those of the claim's members, and all name it.
    async fn tell_runners(&self, claim: &Claim, pods: &[Arc<Pod>]) -> Outcome<Allocation> {
        let info = ClaimInfo::new(claim.meta.name.clone(), claim.meta.uid.clone(), claim.status.expires_at);
        let mut members = claim.status.members.iter().zip(pods);
        let empty = || Fault::Failed("the claim has no pod".into());
        if let Some(version) = claim.spec.kubernetes_version {
            let (member, pod) = members.next().ok_or_else(empty)?;
            let bind = control_plane::Bind::new(claim.meta.uid.clone());
            let access = self.store.bind_control_plane(pod, &bind).await.map_err(of_pod(pod))?;
            let place = self.locate(claim, member);
            let endpoint = Endpoint::api_server(place.node_public_ip.clone(), member.port);
            let plane = access.describe(version, &endpoint);
            return Ok(Allocation::control_plane(place, endpoint, plane, info));
        }
        let told = members
            .zip(0..=u8::MAX)
            .map(|((member, pod), index)| self.tell_machine(claim, member, pod, index));
        let machines = try_join_all(told).await?;
        // Each runner has drawn its own.
        if HashSet::<_>::from_iter(machines.iter().map(|one| one.access.network.guest_mac)).len()
            < machines.len()
        {
            return Err(Fault::Failed("two machines have the same MAC address".into()));
        }
        let mut machines = machines.into_iter();
        Ok(Allocation::machines(machines.next().ok_or_else(empty)?, machines, info))
    }

    async fn tell_machine(
        &self,
        claim: &Claim,
        member: &Member,
        pod: &Pod,
        index: u8,
    ) -> Outcome<MachineInfo> {
        let key =
            claim.spec.wire_guard_public_key.ok_or_else(|| Fault::Failed("the claim has no key".into()))?;
        let bind = Bind::new(claim.meta.uid.clone(), key, index);
        let access = self.store.bind_runner(pod, &bind).await.map_err(of_pod(pod))?;
        let place = self.locate(claim, member);
        let endpoint = Endpoint::host_port(place.node_public_ip.clone(), member.port);
        Ok(MachineInfo::new(place, endpoint, access))
    }

    fn locate(&self, claim: &Claim, member: &Member) -> PodInfo {
        // A node's address can change during a claim, and the old one is of no use to anybody.
        let address = self.store.cache.node(&member.node_name).and_then(|node| node.address);
        let mut pod = PodInfo::default();
        (pod.namespace, pod.name) = (self.allocator.config.runner_namespace.clone(), member.pod_name.clone());
        (pod.node_name, pod.node_public_ip) =
            (member.node_name.clone(), address.unwrap_or_else(|| member.host.clone()));
        (pod.resource_type, pod.architecture) = (claim.spec.resource_type, claim.spec.architecture);
        pod.kubernetes_version = claim.spec.kubernetes_version.map(|version| version.to_string());
        pod
    }
}

/// Says which of a claim's pods it was.
fn of_pod(pod: &Pod) -> impl Fn(Fault) -> Fault {
    |fault| Fault::Failed(format!("pod {}: {fault}", pod.meta.name))
}
