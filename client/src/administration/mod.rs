//! Hosts and tokens. On Kubernetes these are plain calls to its own API, with the caller's own rights.

mod drain;
mod hosts;
mod invites;
mod tokens;

pub use drain::{DrainOptions, Drained};
pub use hosts::{Host, Hosts};
pub use invites::Invite;
pub use tokens::Tokens;

use crate::{Client, Result};

impl Client {
    /// Whether the server is a cluster, and not `playpen serve`. It does not need the operator to be up.
    async fn is_kubernetes(&self) -> Result<bool> {
        let version = self.ask("tell what the server is", self.kubernetes().apiserver_version()).await;
        Ok(unless_missing(version)?.is_some())
    }
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
