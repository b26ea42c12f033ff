//! Gives back only what one call has claimed.
//!
//! A key is only text. Another job may be using the same one, and a job that is retried comes back for what its
//! first try left. So a call that fails or is cancelled must not simply dealloc its key.

use std::time::Duration;

use futures::future::try_join_all;
use playpen_api::{DeallocRequest, IdempotencyKey, PublicKey};

use crate::{Client, Result};

/// A key that a call is about to claim with.
#[derive(Clone)]
pub(crate) struct Attempt {
    key: IdempotencyKey,
    public_key: Option<PublicKey>,
    /// Whether the key is known to have held nothing before.
    was_free: bool,
}

impl Attempt {
    /// One whose claim, if it has any, is to go back whoever made it.
    pub fn earlier(key: IdempotencyKey, public_key: Option<PublicKey>) -> Self {
        Self { key, public_key, was_free: true }
    }

    /// Looks at what the key holds now.
    pub async fn begin(client: &Client, key: &IdempotencyKey, public_key: Option<PublicKey>) -> Result<Self> {
        let was_free = client.look_up(key).await?.is_some_and(|status| status.claim.is_none());
        Ok(Self { key: key.clone(), public_key, was_free })
    }

    /// Gives back what the call has claimed with this key and with its `companion`, the key of its control plane.
    ///
    /// It tries once, as the failure that led here is the one to report soon. The lease covers the rest.
    pub async fn withdraw(&self, client: &Client, companion: Option<&Self>) -> Result<()> {
        self.release(&client.clone().with_patience(Duration::ZERO), companion).await
    }

    /// The same, with the client's own patience.
    pub async fn release(&self, client: &Client, companion: Option<&Self>) -> Result<()> {
        let mut made = Vec::new();
        for attempt in [self].into_iter().chain(companion) {
            let Some(status) = client.look_up(&attempt.key).await? else { break };
            let Some(claim) = status.claim_for(attempt.public_key) else {
                // Another job has won the machines, and so uses the control plane too.
                if status.claim.is_some() {
                    break;
                }
                continue;
            };
            if let (true, Some(uid)) = (attempt.was_free, &claim.metadata.uid) {
                let mut request = DeallocRequest::new(attempt.key.clone());
                request.claim_uid = Some(uid.clone());
                made.push(request);
            }
        }
        try_join_all(made.iter().map(|request| client.post("deallocs", request))).await.map(drop)
    }
}
