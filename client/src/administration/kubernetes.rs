//! Tells a cluster from `playpen serve`, and a missing object from a failure.

use crate::{Client, Result};

impl Client {
    /// Whether the server is a cluster, and not `playpen serve`. It does not need the operator to be up.
    pub(super) async fn is_kubernetes(&self) -> Result<bool> {
        let version = self.ask("tell what the server is", self.kubernetes().apiserver_version()).await;
        Ok(unless_missing(version)?.is_some())
    }
}

pub(super) fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
