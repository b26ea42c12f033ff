//! Hosts and tokens. On Kubernetes these are plain calls to its own API, with the caller's own rights.
//!
//! Start at [`Hosts`] or [`Tokens`].

mod drain;
mod hosts;
mod invites;
mod kubernetes;
mod tokens;

pub use drain::{DrainOptions, Drained};
pub use hosts::{Host, Hosts};
pub use invites::Invite;
pub use tokens::Tokens;
