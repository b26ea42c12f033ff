//! An image that is fetched in parts, as the guest reads it. Each part is kept, in its place in a sparse file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::machine::boot::boot_order::Slot;
use crate::machine::events::{Event, EventStream};
use crate::machine::outbound::{Download, DownloadError, Edition};
use crate::store::{check_free_space, in_background};

/// The least that is fetched.
pub(super) const CHUNK_BYTES: u64 = 256 << 10;
/// The most, in chunks. A guest that reads on and on gets there by doubling.
const MAX_RUN: usize = 16;
/// The doubling goes on only while a part takes less than this.
const QUICK: Duration = Duration::from_secs(1);
/// Bounds one part, with its retries. Guests give up on a drive after 30 s, and QEMU cannot pause during a read.
const PART_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// For how long after a failure the reads fail at once, so that those in the queue behind it do not each wait too.
const REST: Duration = Duration::from_secs(5);

/// The image that a drive is streaming, if it is.
#[derive(Clone, Default)]
pub(super) struct Streaming(Arc<Mutex<Option<Arc<Stream>>>>);

impl Streaming {
    pub fn get(&self) -> Option<Arc<Stream>> {
        self.0.lock().clone()
    }

    /// The earlier one fetches no more.
    pub fn set(&self, stream: Option<Stream>) {
        let earlier = std::mem::replace(&mut *self.0.lock(), stream.map(Arc::new));
        earlier.inspect(|stream| stream.ejected.cancel());
    }
}

/// The same of each drive.
#[derive(Clone, Default)]
pub(crate) struct Streams([Streaming; 2]);

impl Streams {
    pub fn of(&self, slot: Slot) -> Option<Arc<Stream>> {
        self.0[slot as usize].get()
    }

    pub(super) fn for_drive(&self, slot: Slot) -> Streaming {
        self.0[slot as usize].clone()
    }
}

pub(crate) struct Stream {
    file: Arc<File>,
    edition: Edition,
    named: Download,
    /// For each chunk.
    is_here: Mutex<Vec<bool>>,
    /// Held while a part is fetched.
    progress: tokio::sync::Mutex<Progress>,
    ejected: CancellationToken,
    /// Its child, which ends the guest's reads only.
    hidden: Mutex<CancellationToken>,
    events: Arc<EventStream>,
    runtime: Handle,
}

struct Progress {
    /// The chunks of the last part, and how many the next may have.
    last: Range<usize>,
    next_run: usize,
    failure: Option<(Instant, DownloadError)>,
    /// Where the redirects first led, until that fails. Mirrors differ in their validators, so it is asked first. But
    /// a signed URL expires.
    found: Option<Download>,
}

impl Progress {
    /// The chunks to fetch next, unless all that are `needed` are here.
    fn next_part(&self, is_here: &[bool], needed: Range<usize>) -> Option<Range<usize>> {
        let first = needed.clone().find(|chunk| !is_here[*chunk])?;
        let wanted = if first == self.last.end { MAX_RUN } else { needed.end - first };
        let most = wanted.min(self.next_run).min(MAX_RUN);
        let missing = is_here[first..].iter().take(most).take_while(|is_here| !**is_here);
        Some(first..first + missing.count())
    }
}

impl Stream {
    /// `file` must be empty.
    pub(super) fn new(
        file: File,
        edition: Edition,
        [named, found]: [Download; 2],
        events: Arc<EventStream>,
    ) -> io::Result<Self> {
        file.set_len(edition.length)?;
        let is_here = vec![false; edition.length.div_ceil(CHUNK_BYTES) as usize];
        let ejected = CancellationToken::new();
        Ok(Self {
            file: file.into(),
            edition,
            named,
            is_here: is_here.into(),
            progress: Progress { last: 0..0, next_run: 1, failure: None, found: Some(found) }.into(),
            hidden: ejected.child_token().into(),
            ejected,
            events,
            runtime: Handle::current(),
        })
    }

    pub fn length(&self) -> u64 {
        self.edition.length
    }

    /// It blocks. Past the image's end there are zeros.
    pub fn read(self: &Arc<Self>, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let start = offset.min(self.length());
        let end = offset.saturating_add(bytes.len() as u64).min(self.length());
        let needed = (start / CHUNK_BYTES) as usize..end.div_ceil(CHUNK_BYTES) as usize;
        if self.is_here.lock()[needed.clone()].contains(&false) {
            let stream = Arc::clone(self);
            let hidden = self.hidden.lock().clone();
            let fetch = self.runtime.spawn(async move { stream.fetch(needed, &hidden).await });
            futures::executor::block_on(fetch)?.map_err(io::Error::other)?;
        }
        let (inside, beyond) = bytes.split_at_mut((end - start) as usize);
        beyond.fill(0);
        self.file.read_exact_at(inside, start)
    }

    /// Fetches all that the guest has not read yet.
    pub(super) async fn complete(&self) -> Result<(), DownloadError> {
        let all = 0..self.is_here.lock().len();
        self.fetch(all, &self.ejected).await
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.is_here.lock().contains(&false)
    }

    /// While it is not shown, no read waits for a part. QEMU lets go of a disc only when they have ended.
    pub(super) fn set_shown(&self, is_shown: bool) {
        let mut hidden = self.hidden.lock();
        if !is_shown {
            hidden.cancel();
        } else if hidden.is_cancelled() {
            *hidden = self.ejected.child_token();
        }
    }

    async fn fetch(&self, mut needed: Range<usize>, stop: &CancellationToken) -> Result<(), DownloadError> {
        let all = async {
            while let Some(part) = self.fetch_next(needed.clone()).await? {
                needed.start = part.end;
            }
            Ok(())
        };
        stop.run_until_cancelled(all).await.unwrap_or(Err(DownloadError::Cancelled))
    }

    /// Returns the chunks that it has fetched, or `None` if none was missing. Others get their turn between two calls.
    async fn fetch_next(&self, needed: Range<usize>) -> Result<Option<Range<usize>>, DownloadError> {
        let mut progress = self.progress.lock().await;
        let Some(part) = progress.next_part(&self.is_here.lock(), needed) else { return Ok(None) };
        if let Some((_, cause)) = progress.failure.as_ref().filter(|(time, _)| time.elapsed() < REST) {
            return Err(cause.clone());
        }
        let began = Instant::now();
        if let Err(cause) = self.fetch_part(part.clone(), &mut progress.found).await {
            let url = self.named.source.to_string();
            self.events.record(Event::ImageUnreadable { url, cause: cause.to_string() });
            progress.failure = Some((Instant::now(), cause.clone()));
            progress.next_run = 1;
            return Err(cause);
        }
        self.is_here.lock()[part.clone()].fill(true);
        progress.next_run = if began.elapsed() < QUICK { part.len() * 2 } else { part.len().div_ceil(2) };
        progress.last = part.clone();
        Ok(Some(part))
    }

    async fn fetch_part(
        &self,
        chunks: Range<usize>,
        found: &mut Option<Download>,
    ) -> Result<(), DownloadError> {
        let range = chunks.start as u64 * CHUNK_BYTES..(chunks.end as u64 * CHUNK_BYTES).min(self.length());
        let deadline = Instant::now() + PART_TIMEOUT;
        let silent = || DownloadError::Unreachable(format!("a part of it did not come in {PART_TIMEOUT:?}"));
        let bytes = loop {
            let download = found.as_ref().unwrap_or(&self.named);
            let part = timeout_at(deadline, download.part(range.clone(), &self.edition)).await;
            match part.map_err(|_| silent())? {
                Ok(bytes) => break bytes,
                Err(_) if found.take().is_some() => {}
                Err(cause) if cause.may_pass() && Instant::now() + 2 * RETRY_PAUSE < deadline => {
                    sleep(RETRY_PAUSE).await;
                }
                Err(cause) => return Err(cause),
            }
        };
        let file = Arc::clone(&self.file);
        let write = move || {
            check_free_space(&file, bytes.len() as u64)?;
            file.write_all_at(&bytes, range.start)
        };
        Ok(in_background(write).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_has_what_is_needed_and_missing_and_reads_ahead_only_behind_the_last() {
        let progress = Progress { last: 10..12, next_run: 4, failure: None, found: None };
        let is_here = Vec::from_iter((0..100).map(|chunk| [10, 11, 40].contains(&chunk)));
        for (needed, part) in [
            (10..12, None),
            (11..13, Some(12..16)),
            (20..21, Some(20..21)),
            (38..45, Some(38..40)),
            (50..100, Some(50..54)),
            (99..100, Some(99..100)),
        ] {
            assert_eq!(progress.next_part(&is_here, needed), part);
        }
    }
}
