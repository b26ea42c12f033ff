//! The one seam between deciding and acting.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use playpen_api::{
    Access, Invalid,
    claim::{ClaimSpec, ClaimStatus},
    pool::PoolStatus,
};
use playpen_protocol::{Bind, control_plane};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    cache::Cache,
    model::{Claim, Declaration, Meta, Note, Pinned, Pod, Pool, PoolFailures},
};

/// Why a backend did not confirm a call.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    /// The object already exists, has changed or is gone. Nothing was written.
    #[error("it was changed by someone else")]
    Conflict,
    /// Anything else. A write may have happened all the same.
    #[error("{0}")]
    Failed(String),
}

impl Fault {
    pub fn from_error(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(crate) type Outcome<T> = Result<T, Fault>;

/// What a watch reports.
#[derive(Debug, Clone)]
pub(crate) enum Change<T> {
    /// Everything that exists, at the start and after a gap.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
}

/// A pod to create.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewPod {
    pub name: String,
    pub pool: Pool,
    pub host_port: Option<u16>,
}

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
    /// Feeds pods, claims, nodes, declarations and the note of CI jobs to `cache` until `stop`.
    async fn watch(&self, cache: Arc<Cache>, stop: CancellationToken);

    /// Contends for leadership until `resign`, and tells `cache` how that stands. While it leads, it
    /// passes `failures` on to the caches of the other replicas. A backend with one replica just leads.
    async fn lead(
        &self,
        cache: Arc<Cache>,
        _failures: watch::Receiver<PoolFailures>,
        _resign: CancellationToken,
    ) {
        cache.set_leading(true);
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
    fn equip(&self, pool: Pool) -> Pool;
    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> Outcome<()>;

    async fn get_note(&self, name: &str) -> Outcome<Option<Note>>;
    /// `read` is the version to replace, or `None` if there was no such note.
    async fn put_note(&self, name: &str, read: Option<u64>, text: String) -> Outcome<()>;

    async fn get_claim(&self, name: &str) -> Outcome<Option<Claim>>;
    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> Outcome<Claim>;
    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> Outcome<Claim>;
    async fn delete_claim(&self, claim: &Claim) -> Outcome<()>;

    async fn get_pod(&self, name: &str) -> Outcome<Option<Pod>>;
    async fn create_pod(&self, pod: &NewPod) -> Outcome<Pod>;
    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> Outcome<Pod>;
    /// Makes the pod name the claim, and protects it from eviction.
    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> Outcome<Pod>;
    /// Deletes the pod with this UID: at exactly this version if it is idle, at any if it has an owner.
    /// Returns the pod if it lingers while it terminates.
    async fn delete_pod(&self, pod: &Pod) -> Outcome<Option<Pod>>;

    /// Asks a Ready pod's runner who it is. `host` is where callers reach its node.
    async fn identify(&self, pod: &Pod, host: &str) -> Outcome<Pinned>;
    async fn bind_runner(&self, pod: &Pod, bind: &Bind) -> Outcome<Access>;
    async fn bind_control_plane(
        &self,
        pod: &Pod,
        bind: &control_plane::Bind,
    ) -> Outcome<control_plane::AdminLogin>;
}
