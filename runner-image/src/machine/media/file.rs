//! Keeps an image in a file: all of it at once, or as a [`Stream`].

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use http::StatusCode;
use playpen_api::ByteSize;
use tokio::sync::mpsc;

use super::stream::{CHUNK_BYTES, Stream};
use crate::machine::events::EventStream;
use crate::machine::outbound::{Answer, Download, DownloadError};
use crate::store::{check_free_space, in_background};

/// Bounds the pieces that have arrived and wait to be written. Each is at most 1 MiB.
const QUEUE: usize = 4;

pub(super) struct ImageFile {
    pub path: PathBuf,
    pub limit: ByteSize,
}

impl ImageFile {
    /// Tells `progress` the percentage done, if the server gives a length.
    pub async fn upload(
        &self,
        answer: Answer,
        progress: impl Fn(u8) + Send + 'static,
    ) -> Result<(), DownloadError> {
        let mut image = answer.into_image(progress)?;
        let length = image.length.unwrap_or_default();
        let mut file = self.create(length)?;
        check_free_space(&file, length)?;

        let (queue, mut queued) = mpsc::channel::<Bytes>(QUEUE);
        let write = in_background(move || {
            std::iter::from_fn(|| queued.blocking_recv()).try_for_each(|piece| {
                check_free_space(&file, piece.len() as u64)?;
                file.write_all(&piece)
            })
        });
        let receive = async move {
            let mut size = 0;
            while let Some(piece) = image.pieces.try_next().await? {
                size += piece.len() as u64;
                self.check_size(size)?;
                // The writer then has the error.
                if queue.send(piece).await.is_err() {
                    break;
                }
            }
            if size == 0 { Err(DownloadError::Unusable("it is empty".into())) } else { Ok(()) }
        };
        tokio::try_join!(async { Ok(write.await?) }, receive).map(drop)
    }

    /// If the server sends no parts, the image is uploaded after all, and there is no stream.
    pub async fn stream(
        &self,
        named: Download,
        events: Arc<EventStream>,
        progress: impl Fn(u8) + Send + 'static,
    ) -> Result<Option<Stream>, DownloadError> {
        let first = 0..CHUNK_BYTES;
        let whole = match named.ask(Some(&first)).await {
            Ok(answer) => match answer.edition(&first) {
                Some(edition) => {
                    let found = Download { source: answer.source, ..named.clone() };
                    return Ok(Some(Stream::new(
                        self.create(edition.length)?,
                        edition,
                        [named, found],
                        events,
                    )?));
                }
                None => Some(answer).filter(Answer::is_whole),
            },
            Err(DownloadError::Answer(StatusCode::RANGE_NOT_SATISFIABLE | StatusCode::NOT_IMPLEMENTED)) => {
                None
            }
            Err(error) => return Err(error),
        };
        let whole = match whole {
            Some(answer) => answer,
            None => named.ask(None).await?,
        };
        self.upload(whole, progress).await.map(|()| None)
    }

    fn create(&self, length: u64) -> Result<File, DownloadError> {
        self.check_size(length)?;
        // A snapshot may share an earlier file of this name.
        Ok(File::create_new(&self.path)?)
    }

    fn check_size(&self, bytes: u64) -> Result<(), DownloadError> {
        if bytes > self.limit.0 { Err(DownloadError::TooLarge(self.limit)) } else { Ok(()) }
    }
}
