//! The evidence of one machine.

use bytes::Bytes;
use playpen_api::{
    Secret,
    feed::{Entry, News, State},
};

use super::{bounded::Bounded, secrets::Mask};
use crate::feed::Update;

/// This much is kept of the console's beginning, and as much of its end.
const CONSOLE_BYTES: usize = 16 << 20;

/// The same of the BMC's requests, and of the rest of the timeline.
const ENTRIES: usize = 20_000;

/// Bounds the secrets. A client that logs in for each call makes a token each time.
const SECRETS: usize = 4096;

/// As it grows.
#[derive(Default)]
pub(super) struct Recording {
    console: Bounded<u8, CONSOLE_BYTES>,
    requests: Bounded<Entry, ENTRIES>,
    events: Bounded<Entry, ENTRIES>,
    last_id: u64,
    /// The first entry that came after a gap, and how many the BMC has not kept in all.
    gap: Option<(Entry, u64)>,
    secrets: Bounded<Secret, SECRETS>,
    screen: Option<Bytes>,
    state: Option<State>,
    /// Why it may lack the machine's last moments.
    pub flaw: Option<String>,
}

/// As it is written.
pub(super) struct Record {
    pub name: String,
    pub console: Vec<u8>,
    /// Oldest first.
    pub entries: Vec<Entry>,
    pub screen: Option<Bytes>,
    pub state: Option<State>,
    pub flaw: Option<String>,
}

pub(super) fn cut_mark(bytes: u64) -> Vec<u8> {
    format!("\r\n[playpen: {bytes} bytes were cut here]\r\n").into()
}

fn mark(next: &Entry, message: String) -> Entry {
    Entry { id: next.id.saturating_sub(1), message, is_trouble: true, ..next.clone() }
}

impl Recording {
    pub fn add(&mut self, update: Update) {
        match update {
            Update::Broken(reason) => self.flaw = Some(reason),
            Update::Opened => self.flaw = None,
            Update::Screen(png) => self.screen = Some(png),
            Update::Console(missed, output) => {
                if missed > 0 {
                    self.console.extend(&cut_mark(missed));
                }
                self.console.extend(&output);
            }
            Update::News(News::Entry(entry)) => self.add_entry(entry),
            Update::News(News::State(state)) => self.state = Some(*state),
            Update::News(News::Secret(secret)) => self.secrets.extend(&[secret]),
            Update::News(News::Clock(_) | News::CaughtUp) => {}
        }
    }

    fn add_entry(&mut self, entry: Entry) {
        let missed =
            entry.id.saturating_sub(std::mem::replace(&mut self.last_id, entry.id)).saturating_sub(1);
        if missed > 0 {
            let (_, count) = self.gap.get_or_insert_with(|| (entry.clone(), 0));
            *count = count.saturating_add(missed);
        }
        let list = if entry.is_request { &mut self.requests } else { &mut self.events };
        list.extend(&[entry]);
    }

    pub fn take_secrets(&mut self) -> Vec<Secret> {
        std::mem::take(&mut self.secrets).into_vec(|_, _| Vec::new())
    }

    pub fn finish(self, name: String, mask: &Mask) -> Record {
        let Self { console, requests, events, gap, screen, mut state, flaw, .. } = self;
        let mut console = console.into_vec(|bytes, _| cut_mark(bytes));
        mask.console(&mut console);

        let cut = |count, next: &Entry| vec![mark(next, format!("[playpen: {count} lines were cut here]"))];
        let gap = gap.map(|(next, count)| {
            mark(
                &next,
                format!("[playpen: {count} lines were cut from here on, as the BMC could not keep them]"),
            )
        });
        let mut entries = [requests.into_vec(cut), events.into_vec(cut), Vec::from_iter(gap)].concat();
        entries.sort_by_key(|entry| (entry.time, entry.id));
        let diagnosis = state.as_mut().and_then(|state| state.diagnosis.as_mut());
        let texts =
            entries.iter_mut().map(|entry| &mut entry.message).chain(diagnosis.map(|it| &mut it.message));
        texts.for_each(|text| *text = mask.text(text));
        Record { name, console, entries, screen, state, flaw: flaw.map(|flaw| mask.text(&flaw)) }
    }
}

impl Record {
    pub fn diagnosis(&self) -> Option<&str> {
        Some(&self.state.as_ref()?.diagnosis.as_ref()?.message)
    }
}

/// The entries of all machines, oldest first, each with its machine's name.
pub(super) fn timeline(records: &[Record]) -> Vec<(&str, &Entry)> {
    let mut all = Vec::from_iter(
        records.iter().flat_map(|record| record.entries.iter().map(|entry| (&*record.name, entry))),
    );
    all.sort_by_key(|(_, entry)| entry.time);
    all
}
