//! What a key holds, and giving back only what one call has claimed.
//!
//! A key is only text. Another job may be using the same one, and a job that is retried comes back for what its
//! first try left. So a call that fails or is cancelled must not simply dealloc its key.

use std::time::Duration;

use http::Request;
use playpen_api::{Alloc, AllocList, DeallocRequest, IDEMPOTENCY_KEY_HEADER, IdempotencyKey, PublicKey};
use serde_json::json;

use crate::{Client, Result, client::parse, retry::Retry};

/// What the server knows of one key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Holding {
    /// The name by which it knows the caller, to whom the key is scoped.
    pub caller: String,
    /// The key's claim, which may be waiting or have ended.
    pub claim: Option<Alloc>,
}

impl Holding {
    /// The claim, if its tunnels answer this key. A control plane's answers none.
    pub fn claim_for(&self, public_key: Option<PublicKey>) -> Option<&Alloc> {
        self.claim.as_ref().filter(|claim| claim.spec.wire_guard_public_key == public_key)
    }
}

impl Client {
    /// What the key holds. `None` if the server will not say, as other servers of this protocol do not.
    pub async fn look_up(&self, key: &IdempotencyKey) -> Result<Option<Holding>> {
        // Quoted, any text fits in a header. JSON escapes every control character but the last.
        let quoted = json!(key).to_string().replace('\u{7f}', "\\u007f");
        let mut retry = Retry::default();
        let answer = loop {
            let head = Request::builder().header(IDEMPOTENCY_KEY_HEADER, quoted.as_bytes());
            let error = match self.exchange(head, "allocs?onlyKey=true", None, Duration::ZERO).await {
                Ok(answer) => break answer,
                Err(error) => error,
            };
            match self.pause(&mut retry, error).await {
                Err(error) if matches!(error.code(), Some(400 | 403..=405)) => return Ok(None),
                outcome => outcome?,
            }
        };
        let AllocList { caller, mut items, .. } = parse(&answer)?;
        Ok(caller.map(|caller| Holding { caller, claim: items.pop() }))
    }
}

/// A key that a call is about to claim with.
#[derive(Clone)]
pub(crate) struct Attempt {
    key: IdempotencyKey,
    public_key: Option<PublicKey>,
    /// Whether the key is known to have held nothing before.
    was_free: bool,
}

impl Attempt {
    /// Looks at what the key holds now.
    pub async fn begin(client: &Client, key: &IdempotencyKey, public_key: Option<PublicKey>) -> Result<Self> {
        let was_free = client.look_up(key).await?.is_some_and(|holding| holding.claim.is_none());
        Ok(Self { key: key.clone(), public_key, was_free })
    }

    /// Gives back what the call has claimed with this key and with its `companion`, the key of its control plane.
    ///
    /// It tries once, as the failure that led here is the one to report soon. The lease covers the rest.
    pub async fn withdraw(&self, client: &Client, companion: Option<&Self>) -> Result<()> {
        let once = client.clone().with_patience(Duration::ZERO);
        let mut made = Vec::new();
        for attempt in [self].into_iter().chain(companion) {
            let Some(holding) = once.look_up(&attempt.key).await? else { break };
            let Some(claim) = holding.claim_for(attempt.public_key) else {
                // Another job has won the machines, and so uses the control plane too.
                if holding.claim.is_some() {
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
        futures::future::try_join_all(made.iter().map(|request| once.send_dealloc(request))).await.map(drop)
    }
}
