//! The entries of one origin.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use playpen_api::feed::Entry;

/// Bounds what is kept. The oldest makes room.
pub(super) const MAX_ENTRIES: usize = 4096;

/// Bounds what is added, and so what a flood costs each reader. The rest is left out.
const MAX_PER_SECOND: u32 = 1000;

#[derive(Debug, Default)]
pub(super) struct Lane {
    entries: VecDeque<Entry>,
    /// When the present second began, and how many it has brought.
    second: Option<(Instant, u32)>,
}

impl Lane {
    /// Counts one more.
    pub fn admits(&mut self, now: Instant) -> bool {
        self.second.take_if(|(start, _)| now - *start >= Duration::from_secs(1));
        let (_, count) = self.second.get_or_insert((now, 0));
        *count += 1;
        *count <= MAX_PER_SECOND
    }

    pub fn push(&mut self, entry: Entry) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }

    pub fn after(&self, id: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range(self.entries.partition_point(|entry| entry.id <= id)..)
    }
}
