//! What has happened to the machine: one [`stream`] of typed events, which [`event`] lists. A protocol's log is a view
//! of it.

mod event;
mod setup_change;
mod stream;
mod timeline;

pub(crate) use self::event::{Boot, Event, Report, Severity, SnapshotEvent};
pub(super) use self::setup_change::of_setup_change;
pub(crate) use self::stream::{Entry, EventStream, MAX_ENTRIES};
