//! The BMC as a computer of its own: its version, and its restarts.

use std::sync::Arc;

use tokio::sync::watch;

use crate::machine::events::{Event, EventStream};
use crate::machine::management::version::{Component, Version};

#[derive(Debug, Clone, Copy)]
struct State {
    version: Version,
    /// That of its next start.
    flashed: Version,
    is_away: bool,
    restarts: u64,
}

#[derive(Debug)]
pub(crate) struct Controller {
    state: watch::Sender<State>,
    events: Arc<EventStream>,
}

impl Controller {
    pub(in crate::machine) fn new(events: Arc<EventStream>) -> Self {
        let state =
            State { version: Version::factory(), flashed: Version::factory(), is_away: false, restarts: 0 };
        Self { state: watch::Sender::new(state), events }
    }

    pub fn version(&self) -> Version {
        self.state.borrow().version
    }

    /// Whether it is starting new firmware, and so serves nobody.
    pub fn is_away(&self) -> bool {
        self.state.borrow().is_away
    }

    /// A session lasts only while this stays the same.
    pub fn restarts(&self) -> u64 {
        self.state.borrow().restarts
    }

    /// Resolves when [`restarts`](Self::restarts) is no longer `seen`.
    pub async fn restarted_since(&self, seen: u64) {
        // This fails only without a sender, and `self` has one.
        let _ = self.state.subscribe().wait_for(|state| state.restarts != seen).await;
    }

    /// It starts the firmware that was flashed last. As with hardware, the machine goes on running.
    pub fn restart(&self) {
        let State { version: earlier, flashed: version, .. } = *self.state.borrow();
        self.state.send_modify(|state| *state = State { version, restarts: state.restarts + 1, ..*state });
        self.events.record(Event::BmcReset);
        if version != earlier {
            self.events.record(Event::FirmwareUpdated { component: Component::Bmc, version });
        }
    }

    /// The version that it runs, and that of its next start.
    pub(in crate::machine) fn save(&self) -> [Version; 2] {
        [self.version(), self.flashed()]
    }

    /// It does not restart, so its sessions last.
    pub(in crate::machine) fn restore(&self, [version, flashed]: [Version; 2]) {
        self.state.send_modify(|state| *state = State { version, flashed, ..*state });
    }

    pub(super) fn flashed(&self) -> Version {
        self.state.borrow().flashed
    }

    pub(super) fn flash(&self, version: Version) {
        self.state.send_modify(|state| state.flashed = version);
    }

    pub(super) fn set_away(&self, is_away: bool) {
        self.state.send_modify(|state| state.is_away = is_away);
    }
}
