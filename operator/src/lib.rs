//! Playpen's operator: it lends machines to callers, and keeps the pools that they come from full.
//!
//! Each module imports only those below it.
//!
//! ```text
//! operator     puts the parts together, and runs them
//! http         parses and authenticates
//! service      gives each request its deadline, its span and its measurement
//! admission    chooses the pools, and checks access and size   fleet        says which pools there are, and how large
//! allocator    queues, binds, renews and releases              reconciler   carries out what the pure planner decides
//! store        calls the backend with a deadline, and tells the indexes what that revealed
//! index        what this replica believes, fed by watches      runners      calls to a runner
//! backend      the trait that kubernetes/ and local/ implement
//! model        plain data
//! ```
//!
//! Start reading at [`Operator`], and for a request's steps at `allocator/alloc.rs`.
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
//! let alloc = async {
//!     let _stop_afterwards = stop.drop_guard_ref();
//!     operator.alloc("me", &request).await
//! };
//! let (allocation, reconciled) = tokio::join!(alloc, operator.reconcile(stop.clone()));
//! reconciled?;
//! println!("{}", allocation?.pod.name);
//! # Ok(()) }
//! ```

mod admission;
mod allocator;
mod autoscaling;
mod backend;
mod config;
mod error;
mod fleet;
mod http;
mod identity;
mod index;
mod kubernetes;
mod local;
mod metrics;
mod model;
mod operator;
mod pki;
mod planner;
mod platform;
mod reconciler;
mod refusal;
mod runners;
mod service;
#[cfg(test)]
mod simulation;
mod store;
mod tenants;

pub use config::{Config, ControlPlaneConfig, KubernetesConfig, LocalConfig};
pub use error::Error;
pub use operator::{Operator, Server};
pub use refusal::{Refusal, RefusalKind};
pub use tenants::Quota;
pub use tokio_util::sync::CancellationToken;
