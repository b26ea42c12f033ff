//! Turns notices into Events, off the path of requests and at a bounded rate.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use playpen_api::claim::Claim;
use tokio::{
    sync::{Mutex, mpsc},
    time::sleep,
};

use super::calls::{describe, in_time};
use crate::{
    backend::{Notice, Subject},
    model::Meta,
};

/// Bounds the notices that wait. The last half is for warnings alone.
const BACKLOG: usize = 256;

/// The least time between two Events, so that a burst of claims does not double the API server's load.
const SPACING: Duration = Duration::from_millis(100);

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub(super) struct Events {
    recorder: Recorder,
    namespace: String,
    sender: mpsc::Sender<Notice>,
    receiver: Mutex<mpsc::Receiver<Notice>>,
}

impl Events {
    pub fn new(client: Client, namespace: &str, instance: &str) -> Self {
        let reporter = Reporter {
            controller: format!("{}/operator", playpen_api::GROUP),
            instance: Some(instance.into()),
        };
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self {
            recorder: Recorder::new(client, reporter),
            namespace: namespace.into(),
            sender,
            receiver: receiver.into(),
        }
    }

    pub fn announce(&self, notice: Notice) {
        if notice.warning || self.sender.capacity() > BACKLOG / 2 {
            // The log has it too.
            let _ = self.sender.try_send(notice);
        }
    }

    pub async fn publish(&self) {
        let mut notices = self.receiver.lock().await;
        while let Some(mut notice) = notices.recv().await {
            notice.message.truncate(notice.message.floor_char_boundary(MAX_NOTE_BYTES));
            let event = Event {
                type_: if notice.warning { EventType::Warning } else { EventType::Normal },
                reason: notice.reason.into(),
                action: notice.reason.into(),
                note: Some(notice.message),
                secondary: None,
            };
            let subject = match notice.subject {
                Subject::Claim(meta) => self.reference::<Claim>(meta),
                Subject::Pod(meta) => self.reference::<Pod>(meta),
            };
            if let Err(error) = in_time(self.recorder.publish(&event, &subject)).await {
                tracing::warn!(cause = describe(error), "cannot record an Event");
            }
            sleep(SPACING).await;
        }
    }

    fn reference<K: Resource<DynamicType = ()>>(&self, meta: Meta) -> ObjectReference {
        ObjectReference {
            api_version: Some(K::api_version(&()).into()),
            kind: Some(K::kind(&()).into()),
            namespace: Some(self.namespace.clone()),
            name: Some(meta.name),
            uid: Some(meta.uid),
            ..ObjectReference::default()
        }
    }
}
