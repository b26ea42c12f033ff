//! The backend as the allocator and the reconciler use it: every call has a deadline, and whatever a
//! call reveals goes into the indexes.

use std::sync::Arc;

use jiff::Timestamp;
use playpen_api::{
    claim::{ClaimStatus, Member, Phase},
    pool::PoolStatus,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    backend::{Backend, BackendError, BackendResult, Feed, Notice, Subject, with_deadline},
    index::Indexes,
    model::{self, Claim, ClaimSpec, Declaration, NewPod, Pinned, Pod},
};

#[derive(Clone)]
pub(crate) struct Store {
    pub backend: Arc<dyn Backend>,
    pub indexes: Arc<Indexes>,
}

impl Store {
    pub fn now(&self) -> Timestamp {
        self.backend.now()
    }

    /// What the backend's watches report to.
    pub fn feed(&self) -> Feed {
        let indexes = self.indexes.clone();
        Arc::new(move |event| indexes.apply(event))
    }

    fn learn_claim(&self, claim: Claim) -> Arc<Claim> {
        let claim = Arc::new(claim);
        self.indexes.inventory.learn_claim(claim.clone());
        claim
    }

    fn learn_pod(&self, pod: Pod) -> Arc<Pod> {
        let pod = Arc::new(pod);
        self.indexes.inventory.learn_pod(pod.clone());
        pod
    }

    /// Reads past the cache.
    pub async fn read_claim(&self, name: &str) -> BackendResult<Option<Arc<Claim>>> {
        // Only what was cached before the read is known to be gone by it.
        let cached = self.indexes.inventory.claim(name);
        let claim = with_deadline("read the claim", self.backend.get_claim(name)).await?;
        if let (None, Some(cached)) = (&claim, cached) {
            self.indexes.inventory.forget_claim(&cached.meta);
        }
        Ok(claim.map(|claim| self.learn_claim(claim)))
    }

    pub async fn create_claim(
        &self,
        name: &str,
        spec: &ClaimSpec,
        status: &ClaimStatus,
    ) -> BackendResult<Arc<Claim>> {
        Ok(self.learn_claim(
            with_deadline("create the claim", self.backend.create_claim(name, spec, status)).await?,
        ))
    }

    pub async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> BackendResult<Arc<Claim>> {
        Ok(self
            .learn_claim(with_deadline("update the claim", self.backend.update_claim(claim, status)).await?))
    }

    /// Moves the claim to `phase`, with whatever else `edit` changes, and tells whoever is watching.
    pub async fn advance_claim(
        &self,
        claim: &Claim,
        phase: Phase,
        edit: impl FnOnce(&mut ClaimStatus),
    ) -> BackendResult<Arc<Claim>> {
        let mut status = claim.status.clone();
        status.advance(phase, self.now()).map_err(BackendError::from_error)?;
        edit(&mut status);
        let claim = self.update_claim(claim, &status).await?;
        let pods: Vec<_> = status.members.iter().map(|member| member.pod_name.as_str()).collect();
        let (reason, message) = match phase {
            Phase::Pending | Phase::Bound => ("Bound", format!("bound to pod {}", pods.join(" and "))),
            Phase::Released => ("Released", "given back by its caller".into()),
            Phase::Expired => ("Expired", status.reason.clone().unwrap_or_default()),
            Phase::Lost => ("Lost", status.reason.clone().unwrap_or_default()),
        };
        tracing::info!(
            claim = claim.meta.name,
            caller = claim.spec.caller,
            detail = message,
            "claim {reason}"
        );
        let subject = Subject::Claim(claim.meta.clone());
        let warning = matches!(phase, Phase::Expired | Phase::Lost);
        self.backend.announce(Notice { subject, warning, reason, message });
        Ok(claim)
    }

    /// Ends a Bound claim if its time is up or a machine is gone, and returns it as it then is.
    pub async fn check_claim(&self, claim: Arc<Claim>) -> BackendResult<Arc<Claim>> {
        if claim.status.phase != Phase::Bound {
            return Ok(claim);
        }
        if let Some(end) = claim.status.expires_at.filter(|_| claim.has_expired(self.now())) {
            let reason = format!("its time ran out at {end}");
            return self.advance_claim(&claim, Phase::Expired, |status| status.reason = Some(reason)).await;
        }
        for member in &claim.status.members {
            let pod = self.pod_of(member).await?;
            let node = self.indexes.inventory.node(&member.node_name);
            if let Some(reason) = model::loss(member, pod.as_deref(), node.as_ref(), self.now()) {
                return self.advance_claim(&claim, Phase::Lost, |status| status.reason = Some(reason)).await;
            }
        }
        Ok(claim)
    }

    pub async fn delete_claim(&self, claim: &Claim) -> BackendResult<()> {
        with_deadline("delete the claim", self.backend.delete_claim(claim)).await?;
        self.indexes.inventory.forget_claim(&claim.meta);
        Ok(())
    }

    /// Reads past the cache.
    pub async fn read_pod(&self, name: &str) -> BackendResult<Option<Arc<Pod>>> {
        let cached = self.indexes.inventory.pod(name);
        let pod = with_deadline("read the pod", self.backend.get_pod(name)).await?;
        if let (None, Some(cached)) = (&pod, cached) {
            self.indexes.inventory.forget_pod(&cached.meta);
        }
        Ok(pod.map(|pod| self.learn_pod(pod)))
    }

    /// A member's pod, or `None` if it is surely gone. The cache may be behind the claim, so it is
    /// believed only once it shows an owner, which is final.
    pub async fn pod_of(&self, member: &Member) -> BackendResult<Option<Arc<Pod>>> {
        let pod = match self.indexes.inventory.pod(&member.pod_name).filter(|pod| pod.owner.is_some()) {
            Some(pod) => Some(pod),
            None => self.read_pod(&member.pod_name).await?,
        };
        Ok(pod.filter(|pod| pod.is(member)))
    }

    pub async fn create_pod(&self, pod: &NewPod) -> BackendResult<Arc<Pod>> {
        match with_deadline("create a pod", self.backend.create_pod(pod)).await {
            Ok(pod) => Ok(self.learn_pod(pod)),
            // If it was made all the same, it must be counted before another is.
            Err(fault) => self.read_pod(&pod.name).await.ok().flatten().ok_or(fault),
        }
    }

    pub async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> BackendResult<Arc<Pod>> {
        Ok(self.learn_pod(with_deadline("annotate the pod", self.backend.pin_pod(pod, pinned)).await?))
    }

    pub async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> BackendResult<Arc<Pod>> {
        Ok(self.learn_pod(with_deadline("claim the pod", self.backend.assign_pod(pod, claim)).await?))
    }

    pub async fn delete_pod(&self, pod: &Pod) -> BackendResult<()> {
        match with_deadline("delete the pod", self.backend.delete_pod(pod)).await? {
            Some(lingering) => drop(self.learn_pod(lingering)),
            None => self.indexes.inventory.forget_pod(&pod.meta),
        }
        Ok(())
    }

    pub async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> BackendResult<()> {
        with_deadline("write the pool's status", self.backend.update_pool(pool, status)).await
    }

    /// A note and its version, or the default and `None` if there is none yet.
    pub async fn read_note<T: DeserializeOwned + Default>(
        &self,
        name: &str,
    ) -> BackendResult<(T, Option<u64>)> {
        let Some(note) = with_deadline(&format!("read {name}"), self.backend.get_note(name)).await? else {
            return Ok((T::default(), None));
        };
        let unreadable =
            |error| BackendError::Failed(format!("cannot read {name}: {error}; delete that ConfigMap"));
        Ok((serde_json::from_str(&note.text).map_err(unreadable)?, Some(note.version)))
    }

    pub async fn write_note(
        &self,
        name: &str,
        read: Option<u64>,
        content: &impl Serialize,
    ) -> BackendResult<()> {
        let text = serde_json::to_string(content).map_err(BackendError::from_error)?;
        with_deadline(&format!("write {name}"), self.backend.put_note(name, read, text)).await
    }
}
