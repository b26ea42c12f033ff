//! The time that a tunnel's thread spends in watching its cable.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use playpen_diagnosis::{CableWatcher, Direction};
use playpen_tunnel::{Watcher, Way};

#[derive(Default)]
pub struct Watching(Arc<AtomicU64>);

impl Watching {
    /// A runner's, with a stopwatch whose own cost counts against it.
    pub fn watcher(&self) -> Watcher {
        let nanoseconds = Arc::clone(&self.0);
        let mut watcher = CableWatcher::new("bench".into());
        Box::new(move |way, frame| {
            let start = Instant::now();
            black_box(
                watcher.see(if way == Way::Out { Direction::FromGuest } else { Direction::ToGuest }, frame),
            );
            nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        })
    }

    /// Since the last call.
    pub fn take(&self) -> Duration {
        Duration::from_nanos(self.0.swap(0, Relaxed))
    }
}
