//! What can be asked of a lab.

use std::time::Duration;

use playpen_api::{Architecture, IdempotencyKey, PrivateKey};
use tokio_util::sync::CancellationToken;

use crate::{ConnectOptions, Error, Result, claims::DEFAULT_LEASE};

/// Which machines to claim, and for how long. The default is amd64, under keys made for the occasion.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClaimOptions {
    /// Names the claim. With the same two keys, a job that is retried gets its machine back.
    pub key: IdempotencyKey,
    /// Our end of the tunnel.
    pub private_key: PrivateKey,
    /// Defaults to that of `pool`, else to amd64.
    pub architecture: Option<Architecture>,
    /// The pool to claim from.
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

/// What to claim, and how to connect to it. The default is one machine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LabOptions {
    /// The machines. Its times hold for the whole lab.
    pub claim: ClaimOptions,
    /// How many of them, up to 16.
    pub count: u32,
    /// A control plane too, which is claimed first, under the key `KEY/control-plane`.
    pub control_plane: Option<ControlPlaneVersion>,
    /// The pool to take that control plane from, if not the one that the server chooses.
    pub control_plane_pool: Option<String>,
    /// The connection.
    pub connect: ConnectOptions,
    /// Ends the claiming with [`Error::Cancelled`], after giving back what it has claimed.
    pub cancel: CancellationToken,
}

impl Default for LabOptions {
    fn default() -> Self {
        Self {
            claim: ClaimOptions::default(),
            count: 1,
            control_plane: None,
            control_plane_pool: None,
            connect: ConnectOptions::default(),
            cancel: CancellationToken::new(),
        }
    }
}

impl LabOptions {
    pub(super) fn check(&self) -> Result<()> {
        self.connect.check_for(self.count)?;
        if self.control_plane.is_some() && self.connect.control_plane.is_some() {
            return Err(Error::Option(
                "a lab has one control plane: claim one or give one, and not both".into(),
            ));
        }
        if self.control_plane.is_none() && self.control_plane_pool.is_some() {
            return Err(Error::Option("a pool is named for a control plane, and none is asked for".into()));
        }
        Ok(())
    }

    pub(super) fn control_plane_key(&self) -> Result<IdempotencyKey> {
        self.claim.key.for_control_plane().map_err(|invalid| Error::Option(invalid.to_string()))
    }
}

/// Which version of Kubernetes to ask for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControlPlaneVersion {
    /// The newest that the server has.
    #[default]
    Newest,
    /// One such as `1.34.3`, or `1.34` for its newest patch.
    Of(String),
}

impl ControlPlaneVersion {
    /// The `kubernetesVersion` of a request.
    pub fn as_requested(&self) -> Option<&str> {
        match self {
            Self::Newest => None,
            Self::Of(version) => Some(version),
        }
    }
}
