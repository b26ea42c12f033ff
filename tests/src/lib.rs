//! The harness of Playpen's end-to-end suites, and the tests that both backends must pass.
//!
//! Everything here drives the built `playpen` program, as a user does. Start at [`contract`], which
//! `tests/local` runs against a [`LocalServer`] and `tests/cluster` against a [`Cluster`].

#![allow(clippy::panic, clippy::unwrap_used, reason = "a harness fails its test by panicking")]

mod caller;
mod claimed;
mod cluster;
pub mod contract;
mod local_server;
mod program;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    time::Duration,
};

pub use caller::{Answer, Caller, pool, request, request_in};
pub use claimed::{Claimed, GATEWAY, SYSTEM, Served, Terminal, guest_media, guest_node, listen, refusal};
pub use cluster::Cluster;
pub use local_server::LocalServer;
pub use program::{Exit, Footprint, Program, Shell};
use tokio::time::{Instant, sleep};

/// Far longer than anything takes on a busy machine. It bounds a failure, and measures nothing.
const DEADLINE: Duration = Duration::from_secs(240);

/// A file of the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A program that was built beside the running test.
pub fn built(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(
        path.exists(),
        "{} is not built: run hack/test, or cargo build --bins --examples",
        path.display()
    );
    path
}

/// A program of the Python environment that `hack/setup` makes.
pub fn python_tool(name: &str) -> String {
    built(&format!("../hack/redfish/bin/{name}")).display().to_string()
}

/// Waits until `probe` succeeds. At the deadline it fails the test with what `probe` last saw.
pub async fn eventually<T, E: Debug>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > DEADLINE => {
                panic!("gave up waiting until {what}; last saw {seen:#?}")
            }
            Err(_) => {
                sleep((start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1))).await
            }
        }
    }
}

/// For [`eventually`]: `seen`, as a success if it passes `test`.
pub fn when<T>(seen: T, test: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if test(&seen) { Ok(seen) } else { Err(seen) }
}
