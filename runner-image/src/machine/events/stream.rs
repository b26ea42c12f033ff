//! The events in the order in which they happened.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::Instant;

use super::event::{Event, Severity};
use crate::machine::management::clock::Clock;
use crate::machine::timeline::Timeline;

/// Bounds what is kept. The oldest entry makes room.
pub(crate) const MAX_ENTRIES: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// Counts up from 1.
    pub id: u64,
    /// By the BMC's clock, which may be set to anything.
    pub created: Timestamp,
    pub at: Instant,
    pub event: Event,
}

/// Nobody can clear it. A view that is cleared remembers how far it had come, and so hides nothing from another.
#[derive(Debug, Default)]
pub(crate) struct EventStream {
    entries: watch::Sender<VecDeque<Entry>>,
    clock: Arc<Clock>,
    pub(in crate::machine) timeline: Arc<Timeline>,
}

impl EventStream {
    pub(in crate::machine) fn new(clock: Arc<Clock>) -> Self {
        Self { entries: watch::Sender::default(), clock, timeline: Arc::default() }
    }

    /// The runner's own log and the timeline get it too.
    pub(in crate::machine) fn record(&self, event: Event) {
        match event {
            Event::Crashed { .. } | Event::RequestFailed { .. } => tracing::error!("{event}"),
            _ => tracing::info!("{event}"),
        }
        self.timeline.add_event(event.source(), &event.to_string(), event.severity() > Severity::Ok);
        event.fact().into_iter().for_each(|fact| self.timeline.note(fact));
        self.entries.send_modify(|entries| {
            let id = entries.back().map_or(1, |last| last.id + 1);
            if entries.len() == MAX_ENTRIES {
                entries.pop_front();
            }
            entries.push_back(Entry { id, created: self.clock.now(), at: Instant::now(), event });
        });
    }

    /// What is kept of all that followed the entry `id`, oldest first. After 0 comes everything.
    pub fn after(&self, id: u64) -> Vec<Entry> {
        self.entries.borrow().iter().filter(|entry| entry.id > id).cloned().collect()
    }

    /// The first of those, once there is one. It is cancel-safe.
    pub async fn next_after(&self, id: u64) -> Entry {
        let mut entries = self.entries.subscribe();
        loop {
            if let Some(entry) = entries.borrow_and_update().iter().find(|entry| entry.id > id) {
                return entry.clone();
            }
            // This fails only without a sender, and `self` has one.
            let _ = entries.changed().await;
        }
    }

    /// The latest entry of which `read` makes something.
    pub fn latest<T>(&self, read: impl FnMut(&Entry) -> Option<T>) -> Option<T> {
        self.entries.borrow().iter().rev().find_map(read)
    }

    /// That of the latest entry, or 0.
    pub fn last_id(&self) -> u64 {
        self.latest(|last| Some(last.id)).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_stream_drops_its_oldest_entry_and_no_id_is_used_twice() {
        let stream = EventStream::default();
        (0..=MAX_ENTRIES).for_each(|_| stream.record(Event::BmcReset));
        assert_eq!((stream.after(0).len(), stream.after(0)[0].id), (MAX_ENTRIES, 2));
        let seen = stream.last_id();
        stream.record(Event::BmcReset);
        assert_eq!(stream.after(seen)[0].id, MAX_ENTRIES as u64 + 2);
    }
}
