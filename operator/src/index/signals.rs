//! Wakes only those whom a change concerns.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

/// By a key, such as a claim's name. A key is here only while somebody subscribes to it.
#[derive(Clone, Default)]
pub(super) struct Signals(Arc<Mutex<BTreeMap<String, watch::Sender<()>>>>);

pub(crate) struct Subscription {
    signals: Signals,
    key: String,
    /// `None` only while it is dropped.
    receiver: Option<watch::Receiver<()>>,
}

impl Signals {
    pub fn subscribe(&self, key: &str) -> Subscription {
        let receiver = self.0.lock().entry(key.to_owned()).or_default().subscribe();
        Subscription { signals: self.clone(), key: key.to_owned(), receiver: Some(receiver) }
    }

    pub fn wake(&self, key: &str) {
        self.0.lock().get(key).inspect(|sender| sender.send_replace(()));
    }

    pub fn wake_all(&self) {
        self.0.lock().values().for_each(|sender| sender.send_replace(()));
    }
}

impl Subscription {
    /// Waits until it has been woken since the last call. It is cancel-safe.
    pub async fn changed(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            // The sender stays for as long as it has a receiver.
            let _ = receiver.changed().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut senders = self.signals.0.lock();
        self.receiver = None;
        if senders.get(&self.key).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.key);
        }
    }
}
