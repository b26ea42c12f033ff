//! A claim whose lease is kept.

use std::time::Duration;

use playpen_api::{AllocRequest, Allocation, Cause, DeallocRequest, IdempotencyKey};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, Error, Result, holding::Attempt};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(3 * 60);

/// A claim that a task of its own keeps renewing.
///
/// Dropping it stops that, so what it holds goes back when the lease runs out. [`release`](Self::release) gives it
/// back now.
pub struct Loan {
    client: Client,
    key: IdempotencyKey,
    allocation: Allocation,
    loss: watch::Receiver<Option<String>>,
    keeper: AbortOnDropHandle<()>,
}

pub(crate) fn seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Client {
    /// As [`alloc`](Self::alloc), and keeps the claim. It connects to nothing, which suits a control plane.
    ///
    /// `ttl_seconds` is how long the claim outlives its last renewal: 3 minutes by default, or the server's limit if
    /// that is lower. If this fails, it gives back what it has claimed, and nothing that the key held before.
    pub async fn borrow(&self, request: &AllocRequest) -> Result<Loan> {
        let attempt = Attempt::begin(self, &request.idempotency_key, request.wire_guard_public_key).await?;
        let outcome = self.alloc_and_keep(request).await;
        // After a refusal the key holds nothing that this call made.
        if outcome.as_ref().is_err_and(|error| !matches!(error.code(), Some(400..500))) {
            let _ = attempt.withdraw(self, None).await;
        }
        outcome
    }

    pub(crate) async fn alloc_and_keep(&self, request: &AllocRequest) -> Result<Loan> {
        let (mut request, key) = (request.clone(), request.idempotency_key.clone());
        let mut ttl = *request.ttl_seconds.get_or_insert(seconds(DEFAULT_LEASE));
        let mut answer = self.alloc(&request).await;
        if let Some(Cause::TtlOverLimit { limit }) = answer.as_ref().err().and_then(Error::refusal_cause) {
            (ttl, request.ttl_seconds) = (limit, Some(limit));
            answer = self.alloc(&request).await;
        }
        let (allocation, (report, loss)) = (answer?, watch::channel(None));
        let (client, kept, claim) = (self.clone(), key.clone(), allocation.claim.clone());
        let keeper = AbortOnDropHandle::new(tokio::spawn(async move {
            // Other servers of this protocol have no leases.
            if let Some(claim) = claim {
                report.send_replace(Some(client.keep(&kept, &claim, ttl).await.to_string()));
            }
        }));
        Ok(Loan { client: self.clone(), key, allocation, loss, keeper })
    }
}

impl Loan {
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
        drop(self.keeper);
        let mut request = DeallocRequest::new(self.key);
        // Somebody may have released the key and used it again.
        request.claim_uid = self.allocation.claim.map(|claim| claim.uid);
        self.client.send_dealloc(&request).await
    }
}
