//! Deadlines and errors of calls to the API server.

use crate::backend::{BackendError, CALL_TIMEOUT};

/// Gives a deadline to a call that does not go through the store.
pub(super) async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let late = |_| Err(kube::Error::Service(format!("no answer in {CALL_TIMEOUT:?}").into()));
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(late)
}

/// kube's own text for an error repeats a `Status` twice and hides a connection's causes.
pub(super) fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => playpen_https::causes(&other).last().map(ToString::to_string).unwrap_or_default(),
    }
}

/// The error of a write with preconditions.
pub(super) fn swap_error(error: kube::Error) -> BackendError {
    match error {
        kube::Error::Api(status) if status.code == 404 || status.code == 409 => BackendError::Conflict,
        other => call_error(other),
    }
}

pub(super) fn call_error(error: kube::Error) -> BackendError {
    BackendError::Failed(describe(error))
}
