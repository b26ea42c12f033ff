//! What can be asked of a runner.

use async_trait::async_trait;
use playpen_protocol::{
    Bind, Bound,
    control_plane::{self, AdminLogin},
};

use crate::{
    backend::BackendResult,
    model::{Pinned, Pod},
};

/// Every call may be repeated, and dropped at any point.
#[async_trait]
pub(crate) trait RunnerControl: Send + Sync {
    /// Asks a Ready pod's runner who it is. `host` is where callers reach its node.
    async fn identify(&self, pod: &Pod, host: &str) -> BackendResult<Pinned>;
    async fn bind_machine(&self, pod: &Pod, bind: &Bind) -> BackendResult<Bound>;
    async fn bind_control_plane(&self, pod: &Pod, bind: &control_plane::Bind) -> BackendResult<AdminLogin>;
}
