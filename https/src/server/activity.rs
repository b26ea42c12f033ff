//! What one connection is doing, which decides when it is closed.
//!
//! | The connection | Is closed after | To make room |
//! |---|---|---|
//! | has sent no request | [`HEAD_TIMEOUT`] | yes |
//! | has a request at work, or is upgraded | never | no |
//! | has only answers that wait for the client | [`SEND_TIMEOUT`] without progress | no |
//! | has sent a part of a later head | [`HEAD_TIMEOUT`] | yes |
//! | is between requests | [`IDLE_TIMEOUT`] | yes |

use std::sync::Arc;

use http::Version;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::limits::{HEAD_TIMEOUT, IDLE_TIMEOUT, SEND_TIMEOUT};

/// Whatever uses a connection holds this, so it lives as long as the socket does, even after an upgrade.
pub(super) struct Activity(watch::Sender<State>);

/// A connection that may be closed to make room.
#[derive(Clone, Copy)]
pub(super) struct Idle {
    pub since: Instant,
    /// Whether it has never sent a request.
    pub silent: bool,
}

struct State {
    /// The version of its requests, once it has sent one.
    version: Option<Version>,
    /// Requests that have not been answered in full.
    requests: usize,
    /// Those of them that wait for the client to take a part of their answer.
    sending: usize,
    /// Whether the socket has refused output.
    blocked: bool,
    upgraded: bool,
    /// When it was accepted, or last got further with a request.
    since: Instant,
    /// When the first byte of an unfinished head arrived.
    head_since: Option<Instant>,
    /// Once this is set, no request starts.
    closed: bool,
}

impl State {
    fn is_busy(&self) -> bool {
        self.upgraded || self.requests > 0 || self.blocked
    }

    fn deadline(&self) -> Option<Instant> {
        if self.version.is_none() {
            Some(self.since + HEAD_TIMEOUT)
        } else if self.upgraded || self.requests > self.sending {
            None
        } else if self.is_busy() {
            Some(self.since + SEND_TIMEOUT)
        } else {
            Some(self.head_since.map_or(self.since + IDLE_TIMEOUT, |since| since + HEAD_TIMEOUT))
        }
    }
}

impl Activity {
    pub fn new() -> Self {
        Self(watch::Sender::new(State {
            version: None,
            requests: 0,
            sending: 0,
            blocked: false,
            upgraded: false,
            since: Instant::now(),
            head_since: None,
            closed: false,
        }))
    }

    pub fn idle(&self) -> Option<Idle> {
        let state = self.0.borrow();
        let idle = Idle { since: state.since, silent: state.version.is_none() };
        (!state.closed && !state.is_busy()).then_some(idle)
    }

    /// Closes the connection, unless it has just become busy. The future ends once its socket is gone.
    pub fn evict(&self) -> Option<impl Future<Output = ()> + use<>> {
        let mut changes = self.0.subscribe();
        self.close_if(|state| !state.is_busy())
            .then_some(async move { while changes.changed().await.is_ok() {} })
    }

    /// Ends when the connection is evicted or has run out of time.
    pub async fn closed(&self) {
        let mut changes = self.0.subscribe();
        while !changes.borrow_and_update().closed {
            let deadline = changes.borrow().deadline();
            match deadline {
                Some(deadline) => drop(timeout_at(deadline, changes.changed()).await),
                None => drop(changes.changed().await),
            }
            self.close_if(|state| state.deadline().is_some_and(|deadline| deadline <= Instant::now()));
        }
    }

    /// The test and the change are one step, so that no request can start between them.
    fn close_if(&self, test: impl FnOnce(&State) -> bool) -> bool {
        self.0.send_if_modified(|state| {
            let close = test(state);
            state.closed |= close;
            close
        })
    }

    /// Notes that bytes arrived, and whether they would leave an HTTP/2 head unfinished.
    pub fn received(&self, within_http2_head: bool) {
        self.0.send_if_modified(|state| {
            let within_head = match state.version {
                Some(Version::HTTP_2) => within_http2_head,
                _ => state.requests == 0,
            };
            let changed = within_head != state.head_since.is_some();
            if changed {
                state.head_since = within_head.then(Instant::now);
            }
            changed
        });
    }

    /// Notes whether the socket took the last output.
    pub fn set_blocked(&self, blocked: bool) {
        self.0.send_if_modified(|state| {
            let changed = state.version.is_some() && state.blocked != blocked;
            if changed {
                state.blocked = blocked;
                state.since = Instant::now();
            }
            changed
        });
    }

    /// Starts a request, unless the connection is being closed.
    pub fn begin(self: &Arc<Self>, version: Version) -> Option<InProgress> {
        let begun = self.0.send_if_modified(|state| {
            if !state.closed {
                state.requests += 1;
                state.version = Some(version);
                state.head_since = None;
            }
            !state.closed
        });
        begun.then(|| InProgress { activity: self.clone(), sending: false })
    }
}

/// One request, from its head to the end of its answer.
pub(super) struct InProgress {
    activity: Arc<Activity>,
    sending: bool,
}

impl InProgress {
    /// Keeps the connection busy for the rest of its life.
    pub fn upgrade(&self) {
        self.activity.0.send_modify(|state| state.upgraded = true);
    }

    /// Notes progress, and whether the next step is the client's.
    pub fn set_sending(&mut self, sending: bool) {
        let was_sending = std::mem::replace(&mut self.sending, sending);
        if sending || was_sending {
            self.activity.0.send_modify(|state| {
                state.sending = state.sending + usize::from(sending) - usize::from(was_sending);
                state.since = Instant::now();
            });
        }
    }
}

impl Drop for InProgress {
    fn drop(&mut self) {
        self.activity.0.send_modify(|state| {
            state.requests -= 1;
            state.sending -= usize::from(self.sending);
            state.since = Instant::now();
        });
    }
}
