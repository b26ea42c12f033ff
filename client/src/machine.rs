//! The whole loan in one call: claim, connect, keep the lease, give back.

use std::time::Duration;

use playpen_api::{
    AllocRequest, Allocation, Architecture, Cause, DeallocRequest, IdempotencyKey, PrivateKey,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, ConnectOptions, Connection, Error, Result, connection::Preparation};

/// What to borrow. The default is one amd64 machine, under keys made for the occasion.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClaimOptions {
    /// Names the claim. With the same two keys, a job that is retried gets its machine back.
    pub key: IdempotencyKey,
    /// Our end of the tunnel.
    pub private_key: PrivateKey,
    /// Defaults to that of `pool`, else to amd64.
    pub architecture: Option<Architecture>,
    /// The pool to borrow from.
    pub pool: Option<String>,
    /// How long to wait in the queue.
    pub wait: Duration,
    /// How long the claim outlives its last renewal. The server's limit wins if it is lower.
    pub lease: Duration,
}

impl Default for ClaimOptions {
    fn default() -> Self {
        Self {
            key: IdempotencyKey::random(),
            private_key: PrivateKey::generate(),
            architecture: None,
            pool: None,
            wait: Duration::from_secs(5 * 60),
            lease: Duration::from_secs(3 * 60),
        }
    }
}

/// A machine that is claimed and connected.
///
/// Dropping it closes the connection and stops renewing, so the machine goes back when the lease runs
/// out. [`release`](Self::release) gives it back now.
pub struct Machine {
    client: Client,
    key: IdempotencyKey,
    allocation: Allocation,
    connection: Connection,
    loss: watch::Receiver<Option<String>>,
    keeper: AbortOnDropHandle<()>,
}

fn seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

impl Client {
    /// Claims a machine, connects to it, and renews its lease from a task of its own.
    ///
    /// If it fails, it gives back what it may have claimed. If it is dropped, [`dealloc`](Self::dealloc)
    /// the key, or let the lease run out.
    pub async fn claim(&self, options: &ClaimOptions) -> Result<Machine> {
        self.claim_with(options, &ConnectOptions::default()).await.map_err(Error::without_diagnosis)
    }

    /// As [`claim`](Self::claim), connecting as [`Connection::open_with`] does. What this host lacks for that is
    /// reported before anything is claimed.
    pub async fn claim_with(&self, options: &ClaimOptions, connect: &ConnectOptions) -> Result<Machine> {
        let preparation = Preparation::new(connect).await?;
        let outcome = self.claim_and_connect(options, preparation).await;
        // After any other refusal the key holds nothing, or something that is not this call's to end.
        if let Err(error) = &outcome
            && !matches!(error.code(), Some(400..500))
        {
            // One try, as the first failure is the one to report soon. The lease covers the rest.
            let _ = self.clone().with_patience(Duration::ZERO).dealloc(&options.key).await;
        }
        outcome
    }

    async fn claim_and_connect(
        &self,
        options: &ClaimOptions,
        preparation: Preparation<'_>,
    ) -> Result<Machine> {
        let mut request = AllocRequest::runner(options.key.clone(), options.private_key.public_key());
        (request.architecture, request.pool) = (options.architecture, options.pool.clone());
        let mut ttl = seconds(options.lease).max(1);
        (request.wait_seconds, request.ttl_seconds) = (Some(seconds(options.wait)), Some(ttl));
        let mut answer = self.alloc(&request).await;
        if let Some(Cause::TtlOverLimit { limit }) = answer.as_ref().err().and_then(Error::refusal_cause) {
            (ttl, request.ttl_seconds) = (limit, Some(limit));
            answer = self.alloc(&request).await;
        }
        let allocation = answer?;

        let (report, loss) = watch::channel(None);
        // Other servers of this protocol have no leases.
        let (client, key, claim) = (self.clone(), options.key.clone(), allocation.claim.clone());
        let keeper = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(claim) = claim {
                report.send_replace(Some(client.keep(&key, &claim, ttl).await.to_string()));
            }
        }));
        let connection = preparation.connect(&allocation, &options.private_key).await?;
        Ok(Machine { client: self.clone(), key: options.key.clone(), allocation, connection, loss, keeper })
    }
}

impl Machine {
    /// The server's answer.
    pub fn allocation(&self) -> &Allocation {
        &self.allocation
    }

    /// The way to the machine's cable and its BMC.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Resolves, with the reason, if the claim is lost or the tunnel stops.
    pub async fn lost(&self) -> Error {
        let mut loss = self.loss.clone();
        let reason = async { loss.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            Some(reason) = reason => Error::Lost(reason),
            error = self.connection.failed() => error,
        }
    }

    /// Ends whatever still runs in the namespace, and gives the machine back.
    pub async fn release(self) -> Result<()> {
        drop(self.keeper);
        let mut request = DeallocRequest::new(self.key);
        // Somebody may have released the key and used it again.
        request.claim_uid = self.allocation.claim.map(|claim| claim.uid);
        // Together, as a job that is being cancelled has only seconds left.
        tokio::join!(self.client.send_dealloc(&request), self.connection.close()).0
    }
}
