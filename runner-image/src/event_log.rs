//! What has happened to the machine, for its holder to read through the BMC.

use std::collections::VecDeque;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

/// Bounds the log. The oldest entry makes room.
pub(crate) const MAX_ENTRIES: usize = 256;

/// The names are Redfish's, for an event and for a part's health alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Severity {
    #[serde(rename = "OK")]
    Ok,
    Warning,
    Critical,
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub id: u64,
    pub created: Timestamp,
    pub severity: Severity,
    pub message: String,
}

#[derive(Debug, Default)]
pub(crate) struct EventLog(Mutex<Entries>);

#[derive(Debug, Default)]
struct Entries {
    kept: VecDeque<Entry>,
    last_id: u64,
}

impl EventLog {
    /// The runner's own log gets it too.
    pub fn add(&self, severity: Severity, message: String) {
        match severity {
            Severity::Ok | Severity::Warning => tracing::info!("{message}"),
            Severity::Critical => tracing::error!("{message}"),
        }
        let entries = &mut *self.0.lock();
        if entries.kept.len() == MAX_ENTRIES {
            entries.kept.pop_front();
        }
        entries.last_id += 1;
        entries.kept.push_back(Entry { id: entries.last_id, created: Timestamp::now(), severity, message });
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.lock().kept.iter().cloned().collect()
    }

    pub fn clear(&self) {
        self.0.lock().kept.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_log_drops_its_oldest_entry_and_no_id_is_used_twice() {
        let log = EventLog::default();
        (0..=MAX_ENTRIES).for_each(|_| log.add(Severity::Ok, String::new()));
        assert_eq!((log.entries().len(), log.entries()[0].id), (MAX_ENTRIES, 2));
        log.clear();
        log.add(Severity::Ok, String::new());
        assert_eq!(log.entries()[0].id, MAX_ENTRIES as u64 + 2);
    }
}
