//! What is done with a claim once it is made: renewing it, giving it back, and taking it away.

use std::sync::Arc;

use futures::future::try_join_all;
use playpen_api::{
    Cause, RenewRequest, Renewal,
    administration::RevokeRequest,
    claim::{Member, Phase},
};

use super::{
    limits::{Lifetimes, MAX_ATTEMPTS},
    refusals::gone,
};
use crate::{
    Refusal, RefusalKind,
    backend::{BackendError, BackendResult},
    model::{Claim, PodState},
    refusal::Decision,
    store::Store,
};

pub(crate) struct Leases {
    pub store: Store,
    pub lifetimes: Lifetimes,
}

impl Leases {
    /// Runs `write` on the claim until it wins its race. The cache is good for the first try, because
    /// a write from a stale claim fails. Given a `uid`, any other claim of that name counts as none.
    async fn write<T, F>(
        &self,
        name: &str,
        uid: Option<&str>,
        write: impl Fn(Option<Arc<Claim>>) -> F,
    ) -> BackendResult<T>
    where
        F: Future<Output = BackendResult<T>>,
    {
        let is_meant = |claim: &Arc<Claim>| uid.is_none_or(|uid| uid == claim.meta.uid);
        let mut cached = self
            .store
            .indexes
            .inventory
            .claim(name)
            .filter(is_meant)
            .filter(|claim| claim.status.phase == Phase::Bound);
        for _ in 0..MAX_ATTEMPTS {
            let claim = match cached.take() {
                Some(claim) => Some(claim),
                None => self.store.read_claim(name).await?.filter(is_meant),
            };
            match write(claim).await {
                Err(BackendError::Conflict) => {}
                outcome => return outcome,
            }
        }
        Err(BackendError::Conflict)
    }

    pub async fn renew(&self, caller: &str, request: &RenewRequest) -> Result<Renewal, Refusal> {
        self.lifetimes.check(request.ttl_seconds)?;
        let name = request.idempotency_key.digest(caller);
        self.write(&name, request.claim_uid.as_deref(), |claim| self.extend(claim, request)).await?
    }

    /// The claim as it is this moment, if it is Bound.
    pub async fn held(&self, name: &str, uid: Option<&str>) -> Result<Arc<Claim>, Refusal> {
        let claim = self.store.read_claim(name).await?;
        self.bound(claim.filter(|claim| uid.is_none_or(|uid| uid == claim.meta.uid))).await?
    }

    async fn bound(&self, claim: Option<Arc<Claim>>) -> Decision<Arc<Claim>> {
        let Some(claim) =
            claim.filter(|claim| !matches!(claim.status.phase, Phase::Pending | Phase::Released))
        else {
            let unknown = RefusalKind::NotFound.because("this key holds no machine; alloc one first");
            return Ok(Err(unknown.with(Cause::NoSuchClaim)));
        };
        let claim = self.store.check_claim(claim).await?;
        Ok(if claim.status.phase.has_ended() { Err(gone(&claim)) } else { Ok(claim) })
    }

    async fn extend(&self, claim: Option<Arc<Claim>>, request: &RenewRequest) -> Decision<Renewal> {
        let claim = match self.bound(claim).await? {
            Ok(claim) => claim,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let seconds = request.ttl_seconds.or(claim.spec.ttl_seconds);
        let mut status = claim.status.clone();
        let mut ttl = self.lifetimes.grant(seconds);
        let asked = self.lifetimes.expiry(seconds, self.store.now());
        let lasts_longer = asked.is_some_and(|asked| status.expires_at.is_none_or(|end| end > asked));
        if request.extend_only && lasts_longer {
            ttl = status.expires_at.map(|end| end.duration_since(self.store.now()).unsigned_abs());
        } else {
            status.expires_at = asked;
        }
        // Also when nothing moves: only a write shows that a cached claim is still the current one.
        self.store.update_claim(&claim, &status).await?;
        let ttl = ttl.map(|ttl| u32::try_from(ttl.as_secs()).unwrap_or(u32::MAX));
        Ok(Ok(Renewal::new(status.expires_at, ttl)))
    }

    /// Changes the claim, deletes its pods, and removes it.
    pub async fn release(&self, name: &str, uid: Option<&str>) -> Result<(), Refusal> {
        let Some(claim) = self.write(name, uid, |claim| self.mark_released(claim)).await? else {
            return Ok(());
        };
        try_join_all(claim.status.members.iter().map(|member| self.delete_member(&claim, member))).await?;
        Ok(ignore_conflict(self.store.delete_claim(&claim).await)?)
    }

    /// Ends anybody's claim, on behalf of the administrator `by`. The reconciler then deletes its pods.
    pub async fn revoke(&self, by: &str, request: &RevokeRequest) -> Result<(), Refusal> {
        let why = request.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let reason = &format!("the administrator {by:?} ended the claim{why}");
        let end = |claim: Option<Arc<Claim>>| async move {
            match claim {
                Some(claim) if !claim.status.phase.has_ended() => self
                    .store
                    .advance_claim(&claim, Phase::Lost, |status| status.reason = Some(reason.clone()))
                    .await
                    .map(drop),
                _ => Ok(()),
            }
        };
        Ok(self.write(&request.claim, request.claim_uid.as_deref(), end).await?)
    }

    async fn delete_member(&self, claim: &Claim, member: &Member) -> BackendResult<()> {
        // The pod of a claim that was still Pending may be idle, or somebody else's.
        match self.store.pod_of(member).await? {
            Some(pod) if claim.owns(&pod) && pod.state != PodState::Terminating => {
                ignore_conflict(self.store.delete_pod(&pod).await)
            }
            _ => Ok(()),
        }
    }

    async fn mark_released(&self, claim: Option<Arc<Claim>>) -> BackendResult<Option<Arc<Claim>>> {
        match claim {
            Some(claim) if claim.status.phase != Phase::Released => {
                self.store.advance_claim(&claim, Phase::Released, |_| {}).await.map(Some)
            }
            done => Ok(done),
        }
    }
}

/// Nothing but its deletion changes a Released claim or its pod's UID, so a conflict means done.
fn ignore_conflict(outcome: BackendResult<()>) -> BackendResult<()> {
    outcome.or_else(|fault| if fault == BackendError::Conflict { Ok(()) } else { Err(fault) })
}
