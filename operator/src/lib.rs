//! Playpen's operator: it lends machines to callers, and keeps the pools that they come from full.
//!
//! ```text
//! HTTP ──▶ allocator ──────────┐                      ┌─▶ Kubernetes: pods, Claims and Pools
//!                              ├─▶ store ─▶ Backend ──┤
//! fleet ─▶ planner ─▶ reconciler     │                └─▶ one host: child processes and files
//!   ▲                                ▼                        │
//!   └───────────────────────────── cache ◀──── watches ───────┘
//! ```
//!
//! Start reading at [`Operator`]. `allocator/alloc.rs` has a request's steps, `fleet/` says which pools there are
//! and how large, and `planner/` what the reconciler does about it, as a pure function.
//!
//! ```no_run
//! use playpen_api::{AllocRequest, IdempotencyKey, PrivateKey};
//! use playpen_operator::{CancellationToken, Config, LocalConfig, Operator};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let operator = Operator::local(Config::local(), LocalConfig::new("state", "playpen"))?;
//! let stop = CancellationToken::new();
//! let mut request = AllocRequest::runner(IdempotencyKey::random(), PrivateKey::generate().public_key());
//! request.wait_seconds = Some(30);
//! let borrow = async {
//!     let _stop_afterwards = stop.drop_guard_ref();
//!     operator.alloc("me", &request).await
//! };
//! let (allocation, reconciled) = tokio::join!(borrow, operator.reconcile(stop.clone()));
//! reconciled?;
//! println!("{}", allocation?.pod.name);
//! # Ok(()) }
//! ```

mod allocator;
mod autoscaling;
mod backend;
mod backoff;
mod cache;
mod config;
mod fleet;
mod http;
mod identity;
mod kubernetes;
mod local;
mod metrics;
mod model;
mod operator;
mod pki;
mod planner;
mod reconciler;
mod refusal;
mod runners;
#[cfg(test)]
mod simulation;
mod store;
mod tenants;

use std::{io, net::SocketAddr, path::PathBuf};

pub use config::{Config, ControlPlaneConfig, KubernetesConfig, LocalConfig};
pub use operator::{Operator, Server};
pub use refusal::{Refusal, RefusalKind};
pub use tenants::Quota;
pub use tokio_util::sync::CancellationToken;

/// Why an operator cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] playpen_api::Invalid),
    /// A port cannot be had.
    #[error("cannot listen on {address}: {cause}; choose another with {flag}")]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The setting that holds it.
        flag: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// A file that a setting names, or something in the state folder, cannot be used.
    #[error("cannot use {}: {cause}", path.display())]
    State {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The cluster lacks something, or refused.
    #[error("{0}")]
    Cluster(String),
    /// A certificate cannot be made.
    #[error(transparent)]
    Tls(#[from] playpen_https::Error),
}
