//! What a backend provides for the tests of the contract.

use crate::{Caller, Shell};

/// The bound of each pool's queue at a site.
pub const MAX_WAITING: usize = 3;

/// A Playpen with default addresses, a warm amd64 pool, and an arm64 pool that never fills.
#[expect(async_fn_in_trait, reason = "no test sends these futures to another thread")]
pub trait Site {
    async fn open() -> Self;
    /// The same, with a pool for each of [`versions`](super::control_planes::versions) that keeps none warm, and
    /// machines that are large enough for a node.
    async fn open_with_control_planes() -> Self;
    /// A user who may claim machines.
    fn caller(&self) -> &Caller;
    /// That user's environment.
    fn shell(&self) -> &Shell;
    async fn kill_runner(&self, pod: &str);
    /// Sends SIGKILL to one program of a control plane.
    async fn kill_program(&self, pod: &str, name: &str);
    /// Checks that the test has left no claim and no machine behind.
    async fn close(self);
}
