//! Fetches an image, through redirects and whatever its `Content-Encoding`.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use playpen_https::{CertificateDer, with_causes};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::encoding::Encoding;
use super::error::DownloadError;
use super::exchange::{Opened, exchange};
use super::source::Source;
use super::uplink::Uplink;

const MAX_REDIRECTS: usize = 5;

/// How long the server may send nothing. There is no bound on the whole: an eject ends a download.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Each write of a piece goes to another thread, so small ones are slow.
const PIECE_BYTES: usize = 1 << 20;

pub(in crate::machine) struct Download {
    pub source: Source,
    pub uplink: Uplink,
    /// `None`: an HTTPS server is not checked.
    pub trusted: Option<Vec<CertificateDer<'static>>>,
}

/// An image that has begun to arrive.
pub(in crate::machine) struct Arriving {
    /// As it is sent, if the server says.
    pub length: Option<u64>,
    /// Decoded.
    pub pieces: BoxStream<'static, Result<Vec<u8>, DownloadError>>,
}

impl Download {
    /// Tells `progress` the percentage done, if the server gives a length.
    pub async fn open(self, progress: impl Fn(u8) + Send + 'static) -> Result<Arriving, DownloadError> {
        let (answer, connection) = self.follow_redirects().await?;
        let encoding = Encoding::of(answer.headers()).map_err(DownloadError::Unusable)?;
        let length = answer.size_hint().exact();
        let image = encoding.decode(StreamReader::new(Box::pin(receive(answer.into_body(), progress))));
        let pieces = stream::try_unfold((image, connection), |(mut image, connection)| async {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            let read = (&mut image).take(PIECE_BYTES as u64).read_to_end(&mut piece).await;
            // An error that is not the connection's is the decoder's.
            let undecodable =
                |error| DownloadError::Unusable(format!("its Content-Encoding does not decode: {error}"));
            let length = read.map_err(|error| error.downcast().unwrap_or_else(undecodable))?;
            Ok((length > 0).then_some((piece, (image, connection))))
        });
        Ok(Arriving { length, pieces: pieces.boxed() })
    }

    async fn follow_redirects(&self) -> Result<Opened, DownloadError> {
        let mut source = self.source.clone();
        for _ in 0..=MAX_REDIRECTS {
            let silent =
                |_| DownloadError::Unreachable(format!("the server did not answer in {STALL_TIMEOUT:?}"));
            let request =
                Request::builder().header(header::ACCEPT, "*/*").header(header::ACCEPT_ENCODING, "identity");
            let asked = exchange(&self.uplink, &source, self.trusted.clone(), request, Bytes::new());
            let (answer, connection) = timeout(STALL_TIMEOUT, asked).await.map_err(silent)??;
            let location = answer
                .headers()
                .get(header::LOCATION)
                .and_then(|value| str::from_utf8(value.as_bytes()).ok());
            match (answer.status(), location) {
                (StatusCode::OK, _) => return Ok((answer, connection)),
                (status, Some(location)) if status.is_redirection() => {
                    let bad = |must| {
                        DownloadError::Unusable(format!("it redirects to something that is not {must}"))
                    };
                    source = source.redirect(location).map_err(bad)?;
                }
                (status, _) => return Err(DownloadError::Answer(status)),
            }
        }
        Err(DownloadError::Unusable(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

/// The body as it was sent. Each error holds a [`DownloadError`].
fn receive(body: Incoming, progress: impl Fn(u8) + Send) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let length = body.size_hint().exact();
    stream::try_unfold((body, 0, progress), move |(mut body, received, progress)| async move {
        let cut = |cause| io::Error::other(DownloadError::Cut { received, cause });
        let next = timeout(STALL_TIMEOUT, body.frame()).await;
        let Some(frame) = next.map_err(|_| cut(format!("nothing came for {STALL_TIMEOUT:?}")))? else {
            return Ok(None);
        };
        let data = frame.map_err(|error| cut(with_causes(&error)))?.into_data().unwrap_or_default();
        let received = received + data.len() as u64;
        if let Some(percent) = length.and_then(|length| (received * 100).checked_div(length)) {
            progress(percent as u8);
        }
        Ok(Some((data, (body, received, progress))))
    })
}
