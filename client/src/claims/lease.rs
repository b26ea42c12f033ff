//! Keeps a short claim alive, so that a job that is killed frees its machine soon, and notices its end.

use std::time::Duration;

use playpen_api::{Allocation, Cause, ClaimInfo, IdempotencyKey, RenewRequest, Renewal};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, client::parse, error::printable};

/// The longest time between two renewals, and so the longest that a loss goes unnoticed.
const LONGEST_PERIOD: Duration = Duration::from_secs(15);

const RETRY_PERIOD: Duration = Duration::from_secs(1);

impl Client {
    /// Renews this claim of the key, for `ttl_seconds` at a time, until this is dropped. It returns only to say
    /// why the claim is lost. An outage is no loss unless it outlasts the lease.
    pub(super) async fn renew_until_lost(
        &self,
        key: &IdempotencyKey,
        claim: &ClaimInfo,
        ttl_seconds: u32,
    ) -> Error {
        let once = self.clone().with_patience(Duration::ZERO);
        // By our own clock: the server's may differ.
        let mut asked_ttl = ttl_seconds;
        let mut end = Instant::now() + seconds(ttl_seconds);
        loop {
            let asked_at = Instant::now();
            let mut request = RenewRequest::new(key.clone(), Some(asked_ttl));
            request.claim_uid = Some(claim.uid.clone());
            let pause =
                match once.post("renewals", &request).await.and_then(|answer| parse::<Renewal>(&answer)) {
                    Ok(renewal) => {
                        let ttl = seconds(renewal.ttl_seconds.unwrap_or(asked_ttl));
                        end = asked_at + ttl;
                        period(ttl)
                    }
                    Err(Error::Refused(gone)) if gone.code == 410 => return Error::Lost(gone.message),
                    Err(error) => match error.refusal_cause() {
                        Some(Cause::NoSuchClaim) => {
                            return Error::Lost("the claim was released by someone else".into());
                        }
                        Some(Cause::TtlOverLimit { limit }) if limit < asked_ttl => {
                            asked_ttl = limit;
                            Duration::ZERO
                        }
                        _ if Instant::now() >= end => {
                            return Error::Lost(format!(
                                "the lease ran out, as it could not be renewed: {error}"
                            ));
                        }
                        _ => {
                            self.report(&error);
                            RETRY_PERIOD
                        }
                    },
                };
            sleep(pause).await;
        }
    }

    /// Renews a claim that [`alloc`](Self::alloc) made, for the lifetime that it was made with, until this is dropped.
    /// It never brings the claim's end nearer. It returns only when the server says that the claim has ended, or has
    /// refused to renew it until its end.
    pub async fn keep_alive(&self, key: &IdempotencyKey, allocation: &Allocation) -> Error {
        // Other servers of this protocol have no leases.
        let Some(claim) = &allocation.claim else { return std::future::pending().await };
        let once = self.clone().with_patience(Duration::ZERO);
        let mut request = RenewRequest::new(key.clone(), None);
        request.claim_uid = Some(claim.uid.clone());
        request.extend_only = true;
        let mut lasts_until = None;
        loop {
            let pause =
                match once.post("renewals", &request).await.and_then(|answer| parse::<Renewal>(&answer)) {
                    Ok(renewal) => {
                        lasts_until = renewal.ttl_seconds.map(|left| Instant::now() + seconds(left));
                        renewal.ttl_seconds.map_or(LONGEST_PERIOD, |left| period(seconds(left)))
                    }
                    Err(Error::Refused(gone)) if gone.code == 410 => return has_ended(&gone.message),
                    Err(error) if error.refusal_cause() == Some(Cause::NoSuchClaim) => {
                        return has_ended("it was released");
                    }
                    Err(error) if error.code() == Some(400) => return error,
                    // A caller whose token has been revoked is not told what became of the claim.
                    Err(error)
                        if matches!(error.code(), Some(401 | 403))
                            && lasts_until.is_some_and(|end| end < Instant::now()) =>
                    {
                        return has_ended(&format!("it could not be renewed: {error}"));
                    }
                    Err(error) => {
                        self.report(&error);
                        RETRY_PERIOD
                    }
                };
            sleep(pause).await;
        }
    }
}

fn seconds(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

/// The time until the next renewal of a claim that has `left`.
fn period(left: Duration) -> Duration {
    (left / 3).min(LONGEST_PERIOD)
}

fn has_ended(reason: &str) -> Error {
    Error::Lost(format!("the claim has ended: {}", printable(reason)))
}
