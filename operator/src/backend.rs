//! Where claims are stored and pods run: on Kubernetes, on one host, or in the simulation.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use playpen_api::{Invalid, claim::ClaimStatus, pool::PoolStatus};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::model::{
    Claim, ClaimSpec, Declaration, Event, Meta, NewPod, Note, Pinned, Pod, Pool, PoolFailures,
};

/// How long one call may take.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a backend did not confirm a call.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BackendError {
    /// The object already exists, has changed or is gone. Nothing was written.
    #[error("it was changed by someone else")]
    Conflict,
    /// A runner cannot make the machine that it was asked for, and no other of its pool could.
    #[error("{0}")]
    Impossible(String),
    /// Anything else. A write may have happened all the same.
    #[error("{0}")]
    Failed(String),
}

impl BackendError {
    pub fn from_error(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(crate) type BackendResult<T> = Result<T, BackendError>;

/// Gives a call its deadline. `what` completes "cannot …".
pub(crate) async fn with_deadline<T>(
    what: &str,
    call: impl Future<Output = BackendResult<T>>,
) -> BackendResult<T> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(Err(BackendError::Failed(cause))) => Err(BackendError::Failed(format!("cannot {what}: {cause}"))),
        Ok(result) => result,
        Err(_) => Err(BackendError::Failed(format!("cannot {what}: no answer in {CALL_TIMEOUT:?}"))),
    }
}

/// Takes a backend's events, in the order in which they happened. It does not block.
pub(crate) type Feed = Arc<dyn Fn(Event) + Send + Sync>;

/// Something that happened to a claim or a pod, for people to read.
#[derive(Debug, Clone)]
pub(crate) struct Notice {
    pub subject: Subject,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Debug, Clone)]
pub(crate) enum Subject {
    Claim(Meta),
    Pod(Meta),
}

/// Stores claims, runs pods and reports on both.
///
/// Reads are never cached. Every write but a create, and the delete of a claimed pod, is a compare-and-swap
/// on the UID and version of the object that it is given, and every call may be dropped at any point.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Reports on pods, claims, nodes, declarations and the note of CI jobs until `stop`.
    async fn watch(&self, feed: Feed, stop: CancellationToken);

    /// Contends for leadership until `resign`, and reports how that stands. While it leads, it passes `failures` on to
    /// the other replicas. A backend with one replica just leads.
    async fn lead(&self, feed: Feed, _failures: watch::Receiver<PoolFailures>, _resign: CancellationToken) {
        feed(Event::Leading(true));
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// Why no claim can be made at present, if the backend knows of a reason.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// Reports without waiting, and may drop the notice.
    fn announce(&self, _notice: Notice) {}

    /// Refuses a pool that asks for what this backend cannot do.
    fn check_pool(&self, pool: &Pool) -> Result<(), Invalid>;
    /// Fills in the pool's `template` and `image`.
    fn with_template(&self, pool: Pool) -> Pool;
    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> BackendResult<()>;

    async fn get_note(&self, name: &str) -> BackendResult<Option<Note>>;
    /// `read` is the version to replace, or `None` if there was no such note.
    async fn put_note(&self, name: &str, read: Option<u64>, text: String) -> BackendResult<()>;

    async fn get_claim(&self, name: &str) -> BackendResult<Option<Claim>>;
    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> BackendResult<Claim>;
    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> BackendResult<Claim>;
    async fn delete_claim(&self, claim: &Claim) -> BackendResult<()>;

    async fn get_pod(&self, name: &str) -> BackendResult<Option<Pod>>;
    async fn create_pod(&self, pod: &NewPod) -> BackendResult<Pod>;
    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> BackendResult<Pod>;
    /// Makes the pod name the claim, and protects it from eviction.
    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> BackendResult<Pod>;
    /// Deletes the pod with this UID: at exactly this version if it is idle, at any if it has an owner.
    /// Returns the pod if it lingers while it terminates.
    async fn delete_pod(&self, pod: &Pod) -> BackendResult<Option<Pod>>;
}
