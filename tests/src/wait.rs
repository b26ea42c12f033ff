//! Waits for a condition, and not for a time.

use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep};

/// Far longer than anything takes on a busy machine. It bounds a failure, and measures nothing.
pub(crate) const DEADLINE: Duration = Duration::from_secs(240);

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
