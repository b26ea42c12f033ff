//! The table of those who are sent events.

use std::collections::BTreeMap;

use http::HeaderMap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::machine::outbound::Source;

/// Bounds the table, streams included.
pub(crate) const MAX_SUBSCRIPTIONS: usize = 16;

/// What becomes of a subscription whose event cannot be delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum RetryPolicy {
    RetryForever,
    TerminateAfterRetries,
}

#[derive(Debug, Clone)]
pub(crate) struct Subscription {
    /// The id of the user who made it.
    pub owner: u64,
    /// `None` for a stream.
    pub destination: Option<Source>,
    /// They may hold a password.
    pub headers: HeaderMap,
    pub context: String,
    pub retry_policy: RetryPolicy,
    /// Each that is not empty must name an event for it to be sent.
    pub message_ids: Vec<String>,
    pub resource_types: Vec<String>,
    /// Whether its latest delivery has failed.
    pub is_failing: bool,
    /// Is cancelled when it is removed.
    pub ended: CancellationToken,
}

impl Subscription {
    /// To every event, for as long as `ended` is not cancelled.
    pub fn new(owner: u64, ended: CancellationToken) -> Self {
        Self {
            owner,
            destination: None,
            headers: HeaderMap::new(),
            context: String::new(),
            retry_policy: RetryPolicy::RetryForever,
            message_ids: Vec::new(),
            resource_types: Vec::new(),
            is_failing: false,
            ended,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Subscriptions(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    by_id: BTreeMap<u64, Subscription>,
    last_id: u64,
}

impl Subscriptions {
    /// Its id, or `None` if the table is full.
    pub fn add(&self, subscription: Subscription) -> Option<u64> {
        let mut table = self.0.lock();
        (table.by_id.len() < MAX_SUBSCRIPTIONS).then(|| {
            table.last_id += 1;
            let id = table.last_id;
            table.by_id.insert(id, subscription);
            id
        })
    }

    pub fn ids(&self) -> Vec<u64> {
        self.0.lock().by_id.keys().copied().collect()
    }

    pub fn get(&self, id: u64) -> Option<Subscription> {
        self.0.lock().by_id.get(&id).cloned()
    }

    pub fn edit(&self, id: u64, edit: impl FnOnce(&mut Subscription)) {
        if let Some(subscription) = self.0.lock().by_id.get_mut(&id) {
            edit(subscription);
        }
    }

    pub fn remove(&self, id: u64) {
        self.0.lock().by_id.remove(&id).inspect(|subscription| subscription.ended.cancel());
    }
}
