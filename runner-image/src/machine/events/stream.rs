//! The events in the order in which they happened.

use std::collections::VecDeque;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::event::{Event, Severity};

/// Bounds what is kept. The oldest entry makes room.
pub(crate) const MAX_ENTRIES: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// Counts up from 1.
    pub id: u64,
    pub created: Timestamp,
    pub event: Event,
}

/// Nobody can clear it. A view that is cleared remembers how far it had come, and so hides nothing from another.
#[derive(Debug, Default)]
pub(crate) struct EventStream(Mutex<VecDeque<Entry>>);

impl EventStream {
    /// The runner's own log gets it too.
    pub(in crate::machine) fn record(&self, event: Event) {
        match event.severity() {
            Severity::Ok | Severity::Warning => tracing::info!("{event}"),
            Severity::Critical => tracing::error!("{event}"),
        }
        let mut entries = self.0.lock();
        let id = entries.back().map_or(1, |last| last.id + 1);
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        entries.push_back(Entry { id, created: Timestamp::now(), event });
    }

    /// What is kept of all that followed the entry `id`, oldest first. After 0 comes everything.
    pub fn after(&self, id: u64) -> Vec<Entry> {
        self.0.lock().iter().filter(|entry| entry.id > id).cloned().collect()
    }

    /// That of the latest entry, or 0.
    pub fn last_id(&self) -> u64 {
        self.0.lock().back().map_or(0, |last| last.id)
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
