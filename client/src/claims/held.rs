//! A claim whose lease is kept.

use std::time::Duration;

use playpen_api::{AllocRequest, Allocation, Cause, DeallocRequest, IdempotencyKey};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::attempt::Attempt;
use crate::{Client, Error, Result};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(3 * 60);

/// A claim that a task of its own keeps renewing.
///
/// Dropping it stops that, so what it holds goes back when the lease runs out. [`release`](Self::release) gives it
/// back now.
pub struct HeldClaim {
    client: Client,
    key: IdempotencyKey,
    allocation: Allocation,
    loss: watch::Receiver<Option<String>>,
    renewer: AbortOnDropHandle<()>,
}

pub(crate) fn seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Client {
    /// As [`alloc`](Self::alloc), and keeps renewing the claim. It connects to nothing, which suits a control plane.
    ///
    /// `ttl_seconds` is how long the claim outlives its last renewal: 3 minutes by default, or the server's limit if
    /// that is lower. If this fails, it gives back what it has claimed, and nothing that the key held before.
    pub async fn hold(&self, request: &AllocRequest) -> Result<HeldClaim> {
        let attempt = Attempt::begin(self, &request.idempotency_key, request.wire_guard_public_key).await?;
        let outcome = self.alloc_and_renew(request).await;
        // After a refusal the key holds nothing that this call made.
        if outcome.as_ref().is_err_and(|error| !matches!(error.code(), Some(400..500))) {
            let _ = attempt.withdraw(self, None).await;
        }
        outcome
    }

    pub(crate) async fn alloc_and_renew(&self, request: &AllocRequest) -> Result<HeldClaim> {
        let key = request.idempotency_key.clone();
        let mut request = request.clone();
        let mut ttl = *request.ttl_seconds.get_or_insert(seconds(DEFAULT_LEASE));
        let mut answer = self.alloc(&request).await;
        if let Some(Cause::TtlOverLimit { limit }) = answer.as_ref().err().and_then(Error::refusal_cause) {
            ttl = limit;
            request.ttl_seconds = Some(limit);
            answer = self.alloc(&request).await;
        }
        let allocation = answer?;
        let (report, loss) = watch::channel(None);
        let client = self.clone();
        let claim = allocation.claim.clone();
        let renewer = AbortOnDropHandle::new(tokio::spawn(async move {
            // Other servers of this protocol have no leases.
            if let Some(claim) = claim {
                let reason = client.renew_until_lost(&request.idempotency_key, &claim, ttl).await;
                report.send_replace(Some(reason.to_string()));
            }
        }));
        Ok(HeldClaim { client: self.clone(), key, allocation, loss, renewer })
    }
}

impl HeldClaim {
    /// The server's answer.
    pub fn allocation(&self) -> &Allocation {
        &self.allocation
    }

    /// Resolves, with the reason, if the claim is lost.
    pub async fn lost(&self) -> Error {
        let mut loss = self.loss.clone();
        match loss.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone()) {
            Some(reason) => Error::Lost(reason),
            None => std::future::pending().await,
        }
    }

    /// Gives it back.
    pub async fn release(self) -> Result<()> {
        drop(self.renewer);
        let mut request = DeallocRequest::new(self.key);
        // Somebody may have released the key and used it again.
        request.claim_uid = self.allocation.claim.map(|claim| claim.uid);
        self.client.post("deallocs", &request).await.map(drop)
    }
}
