//! The virtual CD drive.
//!
//! One task owns the drive and its one download. It fetches a whole image before the guest sees any of it,
//! so a boot never depends on the server again. The BMC holds a [`Drive`], and only ever waits for that task
//! as long as it chooses to.

mod download;
mod encoding;
mod source;
mod uplink;

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use playpen_api::ByteSize;
use tokio::sync::{mpsc, oneshot, watch};

use self::download::Download;
pub(crate) use self::download::Failure;
pub(crate) use self::source::{Login, Protocol, Source};
pub(crate) use self::uplink::Uplink;
use crate::event_log::Severity;
use crate::trust::TrustStore;
use crate::vm::{self, Disc, Vm};

/// Bounds the changes that wait for the drive.
const QUEUE: usize = 8;

/// Bounds the transfers that are remembered.
const MAX_TRANSFERS: usize = 16;

#[derive(Debug, Clone, Default)]
pub(crate) struct Status {
    /// What the drive holds, or is fetching.
    pub source: Option<Source>,
    /// Whether the guest is to see it.
    pub is_inserted: bool,
    pub verifies_certificate: bool,
    /// Oldest first. Only the last can be in progress.
    pub transfers: VecDeque<Transfer>,
}

#[derive(Debug, Clone)]
pub(crate) struct Transfer {
    pub id: u64,
    pub source: Source,
    pub percent: u8,
    pub started: Timestamp,
    pub ended: Option<(Timestamp, Result<(), Failure>)>,
}

impl Status {
    pub fn transfer(&self, id: u64) -> Option<&Transfer> {
        self.transfers.iter().find(|transfer| transfer.id == id)
    }
}

/// What to change. The rest stays.
#[derive(Debug, Default)]
pub(crate) struct Change {
    /// `Some(None)` empties the drive.
    pub source: Option<Option<Source>>,
    pub is_inserted: Option<bool>,
    pub verifies_certificate: Option<bool>,
}

type Request = (Change, oneshot::Sender<Result<Option<u64>, vm::Error>>);

pub(crate) struct Drive {
    /// The authorities of HTTPS servers, if [`Status::verifies_certificate`].
    pub trust: Arc<TrustStore>,
    pub uplink: Uplink,
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<Status>,
}

impl Drive {
    /// An empty drive, and the task that it needs. That ends when the drive is dropped.
    pub fn new(vm: Vm, uplink: Uplink, limit: ByteSize) -> (Self, impl Future<Output = ()> + Send) {
        let ((requests, queue), (published, status)) =
            (mpsc::channel(QUEUE), watch::channel(Status::default()));
        let drive = Self { trust: Arc::default(), uplink: uplink.clone(), requests, status };
        let owner =
            Owner { vm, uplink, limit, trust: Arc::clone(&drive.trust), status: published, download: None };
        (drive, owner.run(queue))
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Returns the id of the transfer that it has begun, if any.
    pub async fn change(&self, change: Change) -> Result<Option<u64>, vm::Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.send((change, reply)).await.map_err(|_| vm::Error::Stopping)?;
        answer.await.unwrap_or(Err(vm::Error::Stopping))
    }

    /// Waits for a transfer to end.
    pub async fn outcome(&self, id: u64) -> Result<(), Failure> {
        let mut status = self.status.clone();
        let status = status.wait_for(|status| status.transfer(id).is_none_or(|it| it.ended.is_some())).await;
        let ended = status.ok().and_then(|status| status.transfer(id)?.ended.clone());
        ended.map_or(Err(Failure::Cancelled), |(_, outcome)| outcome)
    }
}

struct Owner {
    vm: Vm,
    uplink: Uplink,
    limit: ByteSize,
    trust: Arc<TrustStore>,
    status: watch::Sender<Status>,
    download: Option<BoxFuture<'static, Result<(), Failure>>>,
}

impl Owner {
    async fn run(mut self, mut queue: mpsc::Receiver<Request>) {
        loop {
            tokio::select! {
                request = queue.recv() => {
                    let Some((change, reply)) = request else { return };
                    if !reply.is_closed() {
                        let _ = reply.send(self.change(change).await);
                    }
                }
                Some(outcome) = futures::future::OptionFuture::from(self.download.as_mut()) => {
                    self.finish(outcome).await;
                }
            }
        }
    }

    async fn change(&mut self, change: Change) -> Result<Option<u64>, vm::Error> {
        let Status { is_inserted, verifies_certificate, .. } = *self.status.borrow();
        let verifies_certificate = change.verifies_certificate.unwrap_or(verifies_certificate);
        self.status.send_modify(|status| status.verifies_certificate = verifies_certificate);
        match change.source {
            None => {
                let has_image = self.status.borrow().source.is_some();
                let is_inserted = has_image && change.is_inserted.unwrap_or(is_inserted);
                self.show(is_inserted).await?;
                self.status.send_modify(|status| status.is_inserted = is_inserted);
                Ok(None)
            }
            Some(source) => {
                let is_inserted = source.is_some() && change.is_inserted.unwrap_or(true);
                // A boot that waits for one image goes on waiting for its replacement.
                let emptied =
                    self.vm.change_disc(if is_inserted { Disc::OnItsWay } else { Disc::Absent }).await;
                if self.download.take().is_some() {
                    self.record(Err(Failure::Cancelled));
                }
                self.discard().await;
                if let Err(error) = emptied {
                    // The machine must not wait for an image that nobody fetches.
                    let _ = self.show(false).await;
                    return Err(error);
                }
                Ok(source.map(|source| self.begin(source, is_inserted, verifies_certificate)))
            }
        }
    }

    fn begin(&mut self, source: Source, is_inserted: bool, verifies_certificate: bool) -> u64 {
        let id = self.status.borrow().transfers.back().map_or(1, |last| last.id + 1);
        self.status.send_modify(|status| {
            if status.transfers.len() == MAX_TRANSFERS {
                status.transfers.pop_front();
            }
            let transfer =
                Transfer { id, source: source.clone(), percent: 0, started: Timestamp::now(), ended: None };
            status.transfers.push_back(transfer);
            (status.source, status.is_inserted) = (Some(source.clone()), is_inserted);
        });

        let trusted = verifies_certificate.then(|| self.trust.authorities());
        let download = Download { source, uplink: self.uplink.clone(), trusted, limit: self.limit };
        let (path, status) = (self.vm.disc_path.clone(), self.status.clone());
        let progress = move |percent| {
            status.send_if_modified(|status| {
                status
                    .transfers
                    .back_mut()
                    .is_some_and(|last| std::mem::replace(&mut last.percent, percent) != percent)
            });
        };
        self.download = Some(Box::pin(async move { download.save(&path, progress).await }));
        id
    }

    async fn finish(&mut self, mut outcome: Result<(), Failure>) {
        self.download = None;
        if outcome.is_ok() {
            let is_inserted = self.status.borrow().is_inserted;
            // If it is off, what failed was a boot that had waited, and the image is as good as ever.
            if let Err(error) = self.show(is_inserted).await
                && self.vm.status().power == vm::Power::On
            {
                outcome = Err(Failure::Local(error.to_string()));
            }
        }
        if outcome.is_err() {
            // The machine has logged its own failure, if this is one.
            let _ = self.show(false).await;
            self.discard().await;
        }
        self.record(outcome);
    }

    async fn show(&mut self, is_inserted: bool) -> Result<(), vm::Error> {
        let disc = match (is_inserted, &self.download) {
            (false, _) => Disc::Absent,
            (true, Some(_)) => Disc::OnItsWay,
            (true, None) => Disc::Present,
        };
        self.vm.change_disc(disc).await
    }

    /// The guest must no longer see the disc.
    async fn discard(&mut self) {
        // There may be no file.
        let _ = tokio::fs::remove_file(&self.vm.disc_path).await;
        self.status.send_modify(|status| (status.source, status.is_inserted) = (None, false));
    }

    fn record(&self, outcome: Result<(), Failure>) {
        self.status.send_modify(|status| {
            let Some(Transfer { source, percent, ended, .. }) = status.transfers.back_mut() else { return };
            match &outcome {
                Ok(()) => {
                    *percent = 100;
                    self.vm.log.add(Severity::Ok, format!("The image {source} has arrived."));
                }
                Err(failure) => {
                    self.vm.log.add(Severity::Warning, format!("Cannot insert {source}: {failure}."))
                }
            }
            *ended = Some((Timestamp::now(), outcome));
        });
    }
}
