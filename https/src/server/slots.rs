//! Bounds a port's connections, and chooses which one gives way to a newcomer.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{
    activity::{Activity, Idle},
    limits::ARRIVAL,
};

/// Bounds the wait for an evicted connection's task, which has only to drop its socket.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(1);

/// The least time between two warnings, so that a flood of connections is not one of log lines too.
const WARNING_SPACING: Duration = Duration::from_secs(60);

pub(super) struct Slots {
    limit: usize,
    taken: Vec<Weak<Activity>>,
    warned: Option<Instant>,
}

impl Slots {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Vec::new(), warned: None }
    }

    /// A slot for a new connection, unless every one is busy.
    pub async fn take(&mut self) -> Option<Arc<Activity>> {
        if self.is_full() {
            self.warn("it is at its limit of connections");
            if !self.make_room().await && self.is_full() {
                return None;
            }
        }
        let activity = Arc::new(Activity::new());
        self.taken.push(Arc::downgrade(&activity));
        Some(activity)
    }

    fn is_full(&mut self) -> bool {
        self.taken.retain(|slot| slot.strong_count() > 0);
        self.taken.len() >= self.limit
    }

    /// Closes one idle connection, if there is one. Waiting until it is gone bounds the descriptors, and
    /// keeps a flood from being accepted faster than the callers within it are served.
    pub async fn make_room(&self) -> bool {
        loop {
            let idle: Vec<_> =
                self.taken.iter().filter_map(|slot| Some((slot, slot.upgrade()?.idle()?))).collect();
            let Some(chosen) = choose(&idle, Instant::now()) else { return false };
            let Some(gone) = chosen.upgrade().map(|activity| activity.evict()) else { return true };
            if let Some(gone) = gone {
                return timeout(EVICTION_TIMEOUT, gone).await.is_ok();
            }
        }
    }

    pub fn warn(&mut self, cause: &str) {
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_SPACING) {
            self.warned = Some(Instant::now());
            tracing::warn!(cause, limit = self.limit, "a server is closing idle or new connections");
        }
    }
}

/// The connection that has been idle longest, and a silent one before any other.
///
/// But every caller is silent at first. So those that have just arrived are spared while they are few, or
/// callers would close each other's connections on a port that is full of old ones.
fn choose<T: Copy>(idle: &[(T, Idle)], now: Instant) -> Option<T> {
    let crowd = idle.iter().filter(|(_, idle)| idle.silent).count() * 2 > idle.len();
    let goes_first = |idle: &Idle| idle.silent && (crowd || idle.since + ARRIVAL <= now);
    idle.iter().min_by_key(|(_, idle)| (!goes_first(idle), idle.since)).map(|(slot, _)| *slot)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silent_connections_go_first_unless_they_are_few_and_new() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let silent = |millis| ("silent", Idle { since: at(millis), silent: true });
        let kept = |name, millis| (name, Idle { since: at(millis), silent: false });
        let now = at(10_000);

        assert_eq!(choose(&[kept("newer", 2), kept("older", 1)], now), Some("older"));
        assert_eq!(choose(&[kept("older", 1), kept("newer", 2), silent(8000)], now), Some("silent"));
        assert_eq!(choose(&[kept("older", 1), kept("newer", 2), silent(9999)], now), Some("older"));
        assert_eq!(choose(&[kept("older", 1), silent(9998), silent(9999)], now), Some("silent"));
        assert_eq!(choose::<&str>(&[], now), None);
    }
}
