//! The whole loan in one call: claim, connect, keep the lease, give back.

use std::time::Duration;

use playpen_api::{Allocation, Architecture, IdempotencyKey, PrivateKey};

use crate::{Client, ConnectOptions, Connection, Error, Lab, LabOptions, Result, loan::DEFAULT_LEASE};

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
            lease: DEFAULT_LEASE,
        }
    }
}

/// A machine that is claimed and connected.
///
/// Dropping it closes the connection and stops renewing, so the machine goes back when the lease runs
/// out. [`release`](Self::release) gives it back now.
pub struct Machine(Lab);

impl Client {
    /// Claims a machine, connects to it, and renews its lease from a task of its own.
    ///
    /// If it fails, it gives back what it has claimed, and nothing that the key held before. If it is dropped, the
    /// lease runs out.
    pub async fn claim(&self, options: &ClaimOptions) -> Result<Machine> {
        self.claim_with(options, &ConnectOptions::default()).await.map_err(Error::without_diagnosis)
    }

    /// As [`claim`](Self::claim), connecting as [`Connection::open_with`] does. What this host lacks for that is
    /// reported before anything is claimed.
    pub async fn claim_with(&self, options: &ClaimOptions, connect: &ConnectOptions) -> Result<Machine> {
        let lab = LabOptions { claim: options.clone(), connect: connect.clone(), ..LabOptions::default() };
        self.claim_lab(&lab).await.map(Machine)
    }
}

impl Machine {
    /// The server's answer.
    pub fn allocation(&self) -> &Allocation {
        self.0.allocation()
    }

    /// The way to the machine's cable and its BMC.
    pub fn connection(&self) -> &Connection {
        self.0.connection()
    }

    /// Resolves, with the reason, if the claim is lost or the tunnel stops.
    pub async fn lost(&self) -> Error {
        self.0.lost().await
    }

    /// Ends whatever still runs in the namespace, and gives the machine back.
    pub async fn release(self) -> Result<()> {
        self.0.release().await
    }
}
