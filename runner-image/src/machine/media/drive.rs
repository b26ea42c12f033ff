//! A drive for virtual media: the CD drive, or the USB stick.
//!
//! One task owns the drive and its one download. Unless it is asked to stream, it fetches a whole image before the guest
//! sees any of it, so a boot never depends on the server again. Everybody else holds a [`Drive`], and only ever waits for
//! that task as long as it chooses to.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{BoxFuture, OptionFuture};
use playpen_api::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use super::file::ImageFile;
use super::stream::{Stream, Streaming, Streams};
use crate::machine::boot::boot_order::Slot;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, EventStream};
use crate::machine::management::tasks::{TaskError, TaskList};
use crate::machine::management::trust::{Certificates, TrustStore};
use crate::machine::outbound::{Download, DownloadError, Source, Uplink};
use crate::machine::status::{Disc, Power};
use crate::machine::supervisor::handle::Handle;
use crate::machine::supervisor::request::{Reply, ask};

/// Bounds the changes that wait for the drive.
const QUEUE: usize = 8;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct DriveStatus {
    /// What the drive holds, or is fetching.
    pub source: Option<Source>,
    /// Whether the guest is to see it.
    pub is_inserted: bool,
    pub verifies_certificate: bool,
}

/// How an image gets from its server to the guest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) enum Method {
    Stream,
    #[default]
    Upload,
}

/// With the stream, unless the whole image is here.
type Fetched = Result<Option<Stream>, DownloadError>;

/// What to change. The rest stays.
#[derive(Debug, Default)]
pub(crate) struct Change {
    /// `Some(None)` empties the drive.
    pub source: Option<Option<Source>>,
    /// For a new `source`.
    pub method: Method,
    pub is_inserted: Option<bool>,
    pub verifies_certificate: Option<bool>,
}

enum Request {
    Change(Change, Reply<Option<u64>>),
    Hold(Reply<HeldDrive>),
}

/// All of a drive but its image.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct SavedDrive {
    pub status: DriveStatus,
    pub trust: Certificates,
}

/// A drive that does nothing until this is dropped.
pub(in crate::machine) struct HeldDrive {
    is_downloading: bool,
    release: oneshot::Sender<SavedDrive>,
    streaming: Streaming,
}

impl HeldDrive {
    /// Whether a part of its image is still to come.
    pub fn is_fetching(&self) -> bool {
        self.is_downloading || self.streaming.get().is_some_and(|stream| !stream.is_complete())
    }

    /// The saved image must be in its place, and the machine must know.
    pub fn restore(self, saved: SavedDrive) {
        self.streaming.set(None);
        // Without the task there is no drive.
        let _ = self.release.send(saved);
    }
}

/// What a machine's drives share.
#[derive(Clone)]
pub(in crate::machine) struct DriveConfig {
    pub supervisor: Handle,
    pub events: Arc<EventStream>,
    pub uplink: Uplink,
    /// Bounds each image.
    pub limit: ByteSize,
    pub tasks: Arc<TaskList>,
    pub streams: Streams,
}

pub(crate) struct Drive {
    /// The authorities of HTTPS servers, if [`DriveStatus::verifies_certificate`].
    pub trust: Arc<TrustStore>,
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<DriveStatus>,
    streaming: Streaming,
}

impl Drive {
    /// An empty drive that keeps its image at `path`, and the task that it needs.
    pub(in crate::machine) fn new(slot: Slot, path: PathBuf, config: DriveConfig) -> (Self, DriveTask) {
        let DriveConfig { supervisor, events, uplink, limit, tasks, streams } = config;
        let (requests, queue) = mpsc::channel(QUEUE);
        let (published, status) = watch::channel(DriveStatus::default());
        let trust = Arc::new(TrustStore::new("virtual media", Arc::clone(&events)));
        let streaming = streams.for_drive(slot);
        let drive = Self { trust: Arc::clone(&trust), requests, status, streaming: streaming.clone() };
        let task = DriveTask {
            slot,
            tasks,
            queue,
            supervisor,
            events,
            file: ImageFile { path, limit }.into(),
            streaming,
            uplink,
            trust,
            status: published,
            download: None,
            transfer: None,
        };
        (drive, task)
    }

    pub fn status(&self) -> DriveStatus {
        self.status.borrow().clone()
    }

    /// That of the image that it holds.
    pub fn method(&self) -> Method {
        if self.streaming.get().is_some() { Method::Stream } else { Method::Upload }
    }

    /// Fetches the rest of an image that is being streamed. That goes on if this is dropped.
    pub(in crate::machine) async fn complete(&self) -> Result<(), DownloadError> {
        let Some(stream) = self.streaming.get() else { return Ok(()) };
        tokio::spawn(async move { stream.complete().await }).await.unwrap_or(Err(DownloadError::Cancelled))
    }

    /// Returns the id of the task that it has begun, if any.
    pub async fn change(&self, change: Change) -> Result<Option<u64>, MachineError> {
        ask(&self.requests, |reply| Request::Change(change, reply)).await
    }

    pub(in crate::machine) async fn hold(&self) -> Result<HeldDrive, MachineError> {
        ask(&self.requests, Request::Hold).await
    }

    pub(in crate::machine) fn save(&self) -> SavedDrive {
        SavedDrive { status: self.status(), trust: self.trust.save() }
    }
}

pub(in crate::machine) struct DriveTask {
    slot: Slot,
    tasks: Arc<TaskList>,
    queue: mpsc::Receiver<Request>,
    supervisor: Handle,
    events: Arc<EventStream>,
    file: Arc<ImageFile>,
    streaming: Streaming,
    uplink: Uplink,
    trust: Arc<TrustStore>,
    status: watch::Sender<DriveStatus>,
    download: Option<BoxFuture<'static, Fetched>>,
    /// The task of the latest download and its URL, until its end is recorded.
    transfer: Option<(u64, String)>,
}

impl DriveTask {
    /// Ends when the drive is dropped.
    pub async fn run(mut self) {
        loop {
            tokio::select! {
                request = self.queue.recv() => match request {
                    Some(Request::Change(_, reply)) if reply.is_closed() => {}
                    Some(Request::Change(change, reply)) => _ = reply.send(self.change(change).await),
                    Some(Request::Hold(reply)) => self.stay_held(reply).await,
                    None => return,
                },
                Some(outcome) = OptionFuture::from(self.download.as_mut()) => {
                    self.finish(outcome).await;
                }
            }
        }
    }

    async fn stay_held(&mut self, reply: Reply<HeldDrive>) {
        let (release, released) = oneshot::channel();
        let is_downloading = self.download.is_some();
        drop(reply.send(Ok(HeldDrive { is_downloading, release, streaming: self.streaming.clone() })));
        if let Ok(SavedDrive { status, trust }) = released.await {
            self.cancel_download();
            self.trust.restore(&trust);
            self.status.send_replace(status);
        }
    }

    fn cancel_download(&mut self) {
        if self.download.take().is_some() {
            self.record(Err(DownloadError::Cancelled));
        }
    }

    async fn change(&mut self, change: Change) -> Result<Option<u64>, MachineError> {
        if let Some(is_on) = change.verifies_certificate {
            self.set_verification(is_on);
        }
        match change.source {
            None => self.set_inserted(change.is_inserted).await.map(|()| None),
            Some(None) => self.eject().await.map(|()| None),
            Some(Some(source)) => {
                let is_inserted = change.is_inserted.unwrap_or(true);
                // A boot that waits for one image goes on waiting for its replacement.
                self.empty(if is_inserted { Disc::Fetching } else { Disc::Absent }).await?;
                Ok(Some(self.begin(source, change.method, is_inserted)))
            }
        }
    }

    fn set_verification(&self, is_on: bool) {
        if self.status.borrow().verifies_certificate != is_on {
            self.status.send_modify(|status| status.verifies_certificate = is_on);
            self.events.record(Event::MediaVerificationSet(is_on));
        }
    }

    /// Shows the guest the image that the drive holds, or hides it.
    async fn set_inserted(&mut self, is_wanted: Option<bool>) -> Result<(), MachineError> {
        let url = self.image_url();
        let was_inserted = self.status.borrow().is_inserted;
        let is_inserted = url.is_some() && is_wanted.unwrap_or(was_inserted);
        self.show(is_inserted).await?;
        self.status.send_modify(|status| status.is_inserted = is_inserted);
        if let Some(url) = url
            && is_inserted != was_inserted
        {
            self.events.record(if is_inserted {
                Event::ImageInserted { url }
            } else {
                Event::ImageEjected { url }
            });
        }
        Ok(())
    }

    async fn eject(&mut self) -> Result<(), MachineError> {
        // First, since it may let a boot begin that has waited for the image.
        if let Some(url) = self.image_url() {
            self.events.record(Event::ImageEjected { url });
        }
        self.empty(Disc::Absent).await
    }

    /// Drops the image, or its download, and tells the machine to expect `next`.
    async fn empty(&mut self, next: Disc) -> Result<(), MachineError> {
        self.streaming.set(None);
        let emptied = self.supervisor.change_disc(self.slot, next).await;
        self.cancel_download();
        self.discard().await;
        if emptied.is_err() {
            // The machine must not wait for an image that nobody fetches.
            let _ = self.show(false).await;
        }
        emptied
    }

    /// Without its secrets.
    fn image_url(&self) -> Option<String> {
        self.status.borrow().source.as_ref().map(Source::to_string)
    }

    fn begin(&mut self, source: Source, method: Method, is_inserted: bool) -> u64 {
        let url = source.to_string();
        let id = self.tasks.begin(format!("Insert {url}"), false);
        self.status.send_modify(|status| {
            status.source = Some(source.clone());
            status.is_inserted = is_inserted;
        });
        self.events.record(Event::ImageRequested { url: url.clone() });
        self.transfer = Some((id, url));

        let trusted = self.status.borrow().verifies_certificate.then(|| self.trust.authorities());
        let download = Download { source, uplink: self.uplink.clone(), trusted };
        let file = Arc::clone(&self.file);
        let events = Arc::clone(&self.events);
        let tasks = Arc::clone(&self.tasks);
        let progress = move |percent| tasks.advance(id, percent);
        self.download = Some(Box::pin(async move {
            match method {
                Method::Upload => file.upload(download.ask(None).await?, progress).await.map(|()| None),
                Method::Stream => file.stream(download, events, progress).await,
            }
        }));
        id
    }

    async fn finish(&mut self, fetched: Fetched) {
        self.download = None;
        let mut outcome = fetched.map(|stream| self.streaming.set(stream));
        if outcome.is_ok() {
            let is_inserted = self.status.borrow().is_inserted;
            // If it is off, what failed was a boot that had waited, and the image is as good as ever.
            if let Err(error) = self.show(is_inserted).await
                && self.supervisor.status().power == Power::On
            {
                outcome = Err(DownloadError::Local(error.to_string()));
            }
        }
        if outcome.is_err() {
            // The machine has recorded its own failure, if this is one.
            let _ = self.show(false).await;
            self.discard().await;
        }
        self.record(outcome);
    }

    async fn show(&mut self, is_inserted: bool) -> Result<(), MachineError> {
        let disc = match (is_inserted, &self.download) {
            (false, _) => Disc::Absent,
            (true, Some(_)) => Disc::Fetching,
            (true, None) => Disc::Present,
        };
        self.streaming.get().inspect(|stream| stream.set_shown(is_inserted));
        self.supervisor.change_disc(self.slot, disc).await
    }

    /// The guest must no longer see the disc.
    async fn discard(&mut self) {
        self.streaming.set(None);
        // There may be no file.
        let _ = tokio::fs::remove_file(&self.file.path).await;
        self.status.send_modify(|status| {
            status.source = None;
            status.is_inserted = false;
        });
    }

    fn record(&mut self, outcome: Result<(), DownloadError>) {
        let Some((id, url)) = self.transfer.take() else { return };
        self.events.record(match &outcome {
            Ok(()) if self.streaming.get().is_some() => Event::ImageStreamed { url: url.clone() },
            Ok(()) => Event::ImageArrived { url: url.clone() },
            Err(error) => Event::ImageFailed { url: url.clone(), cause: error.to_string() },
        });
        self.tasks.end(id, outcome.map_err(|cause| TaskError::Media { url, cause }));
    }
}
