//! All that has been seen of the machine, in order: its events, the requests to its BMC, and what its console and its
//! cables show. The diagnosis is drawn from the same.

mod lane;
mod secrets;

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use playpen_api::Secret;
use playpen_api::feed::{Entry, Source};
use playpen_api::text::one_line;
use playpen_diagnosis::{
    CableWatcher, Diagnoser, Direction, Fact, Finding, Login, LoginOutcome, Observation, Topic,
};
use playpen_tunnel::{Cable, Way};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use self::lane::Lane;
use self::secrets::Secrets;

/// Bounds an entry's words.
const MAX_MESSAGE_CHARS: usize = 600;

/// Bounds what one call gives, and so how long the tunnel's thread may wait for it.
const BATCH: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Timeline {
    kept: Mutex<Kept>,
    grown: Notify,
}

/// Each lane has its own bounds, so neither a client that polls nor a guest that floods pushes anything else out.
#[derive(Debug, Default)]
struct Kept {
    last_id: u64,
    events: Lane,
    requests: Lane,
    guest: Lane,
    diagnoser: Diagnoser,
    secrets: Secrets,
}

impl Timeline {
    pub(in crate::machine) fn add_event(&self, source: Source, message: &str, is_trouble: bool) {
        self.add(entry(source, message, is_trouble), |kept| &mut kept.events);
    }

    /// A request to the BMC that came at `time`, with its answer. `message` must not hold its body.
    pub fn add_request(&self, time: Timestamp, message: &str, is_trouble: bool) {
        let entry = Entry { time, is_request: true, ..entry(Source::Bmc, message, is_trouble) };
        self.add(entry, |kept| &mut kept.requests);
    }

    /// `client` is what the client calls itself.
    pub fn note_login(&self, protocol: &'static str, client: &str, user: &str, outcome: LoginOutcome) {
        self.note(Fact::Login(Login {
            protocol,
            client: one_line(client, 100),
            user: one_line(user, 64),
            outcome,
        }));
    }

    pub(in crate::machine) fn note(&self, fact: Fact) {
        self.kept.lock().diagnoser.note(fact, Instant::now());
    }

    pub(in crate::machine) fn observe(&self, Observation { topic, message, is_trouble, fact }: Observation) {
        fact.into_iter().for_each(|fact| self.note(fact));
        let source = match topic {
            Topic::Firmware => Source::Firmware,
            Topic::Dhcp => Source::Dhcp,
            Topic::Tftp => Source::Tftp,
            Topic::Http => Source::Http,
        };
        if !message.is_empty() {
            self.add(entry(source, &message, is_trouble), |kept| &mut kept.guest);
        }
    }

    /// Observes a cable that leads to the network of this name, from its tunnel's thread.
    pub(in crate::machine) fn watch(self: &Arc<Self>, cable: &Cable, network: &str) {
        let timeline = Arc::clone(self);
        let mut watcher = CableWatcher::new(network.into());
        cable.set_watcher(Some(Box::new(move |way, frame| {
            let direction = if way == Way::Out { Direction::FromGuest } else { Direction::ToGuest };
            watcher.see(direction, frame).into_iter().for_each(|seen| timeline.observe(seen));
        })));
    }

    fn add(&self, entry: Entry, lane: fn(&mut Kept) -> &mut Lane) {
        let mut kept = self.kept.lock();
        kept.last_id += 1;
        if lane(&mut kept).admits(Instant::now()) {
            let message = one_line(&kept.secrets.mask(entry.message), MAX_MESSAGE_CHARS);
            let entry = Entry { id: kept.last_id, message, ..entry };
            lane(&mut kept).push(entry);
            self.grown.notify_waiters();
        }
    }

    /// The first few that are kept of those after the entry `id`.
    pub fn after(&self, id: u64) -> Vec<Entry> {
        let kept = self.kept.lock();
        let lanes = [&kept.events, &kept.requests, &kept.guest];
        let mut entries = Vec::from_iter(lanes.into_iter().flat_map(|lane| lane.after(id).take(BATCH)));
        entries.sort_by_key(|entry| entry.id);
        entries.into_iter().take(BATCH).cloned().collect()
    }

    /// That of the latest entry, or 0.
    pub fn last_id(&self) -> u64 {
        self.kept.lock().last_id
    }

    /// Resolves when an entry has been added since this was called.
    pub fn grown(&self) -> Notified<'_> {
        self.grown.notified()
    }

    pub(in crate::machine) fn finding(&self) -> Option<Finding> {
        self.kept.lock().diagnoser.finding(Instant::now())
    }

    /// Keeps it out of all entries from now on.
    pub fn hide(&self, secret: &str) {
        self.kept.lock().secrets.learn(secret);
    }

    pub(in crate::machine) fn mask(&self, text: String) -> String {
        self.kept.lock().secrets.mask(text)
    }

    /// Those that came after the first `count`, which is then raised.
    pub fn secrets_after(&self, count: &mut u64) -> Vec<Secret> {
        self.kept.lock().secrets.after(count)
    }
}

fn entry(source: Source, message: &str, is_trouble: bool) -> Entry {
    Entry { id: 0, time: Timestamp::now(), source, message: message.into(), is_request: false, is_trouble }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_requests_leaves_the_rest_and_shows_as_a_gap() {
        let timeline = Timeline::default();
        timeline.hide("swordfish");
        timeline.add_event(Source::Power, "first\nswordfish", false);
        (0..50_000).for_each(|_| timeline.add_request(Timestamp::now(), "GET /", false));
        timeline.add_event(Source::Power, "last", false);

        let mut entries: Vec<Entry> = Vec::new();
        while let more @ [_, ..] = &timeline.after(entries.last().map_or(0, |last| last.id))[..] {
            entries.extend_from_slice(more);
        }
        let last = entries.last().unwrap();
        assert_eq!((&*entries[0].message, &*last.message, last.id), ("first *********", "last", 50_002));
        assert!(entries.len() <= lane::MAX_ENTRIES + 2 && entries.is_sorted_by_key(|entry| entry.id));
    }
}
