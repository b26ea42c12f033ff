//! Fetches an image, through redirects and whatever its `Content-Encoding`.

use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use playpen_https::{CertificateDer, with_causes};
use tokio::time::timeout;
use tokio_util::io::{ReaderStream, StreamReader};
use tokio_util::task::AbortOnDropHandle;

use super::encoding::Encoding;
use super::error::DownloadError;
use super::exchange::exchange;
use super::source::Source;
use super::uplink::Uplink;

const MAX_REDIRECTS: usize = 5;

/// How long the server may send nothing. There is no bound on the whole: an eject ends a download.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

const DECODED_PIECE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(in crate::machine) struct Download {
    pub source: Source,
    pub uplink: Uplink,
    /// `None`: an HTTPS server is not checked.
    pub trusted: Option<Vec<CertificateDer<'static>>>,
}

/// A server's yes, whose body is still to come.
pub(in crate::machine) struct Answer {
    /// Where the redirects have led.
    pub source: Source,
    pub(super) response: Response<Incoming>,
    connection: AbortOnDropHandle<hyper::Result<()>>,
}

/// An image that has begun to arrive.
pub(in crate::machine) struct Arriving {
    /// As it is sent, if the server says.
    pub length: Option<u64>,
    /// Decoded.
    pub pieces: BoxStream<'static, Result<Bytes, DownloadError>>,
}

impl Download {
    /// A server may answer with all of the image, though it is asked for a `range`.
    pub async fn ask(&self, range: Option<&Range<u64>>) -> Result<Answer, DownloadError> {
        let mut source = self.source.clone();
        for _ in 0..=MAX_REDIRECTS {
            let silent =
                |_| DownloadError::Unreachable(format!("the server did not answer in {STALL_TIMEOUT:?}"));
            let mut request =
                Request::builder().header(header::ACCEPT, "*/*").header(header::ACCEPT_ENCODING, "identity");
            if let Some(range) = range {
                request = request.header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            let asked = exchange(&self.uplink, &source, self.trusted.clone(), request, Bytes::new());
            let (response, connection) = timeout(STALL_TIMEOUT, asked).await.map_err(silent)??;
            let status = response.status();
            if status == StatusCode::OK || status == StatusCode::PARTIAL_CONTENT && range.is_some() {
                return Ok(Answer { source, response, connection });
            }
            let location = response.headers().get(header::LOCATION).filter(|_| status.is_redirection());
            let location = location.and_then(|value| str::from_utf8(value.as_bytes()).ok());
            let bad = |must| DownloadError::Unusable(format!("it redirects to something that is not {must}"));
            source = source.redirect(location.ok_or(DownloadError::Answer(status))?).map_err(bad)?;
        }
        Err(DownloadError::Unusable(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

impl Answer {
    pub fn is_whole(&self) -> bool {
        self.response.status() == StatusCode::OK
    }

    /// For one that is whole. Tells `progress` the percentage done, if the server gives a length.
    pub fn into_image(self, progress: impl Fn(u8) + Send + 'static) -> Result<Arriving, DownloadError> {
        let Self { response, connection, .. } = self;
        let encoding = Encoding::of(response.headers()).map_err(DownloadError::Unusable)?;
        let length = response.size_hint().exact();
        let sent = receive(response.into_body(), progress).boxed();
        let pieces = match encoding {
            // It has no need of a copy.
            Encoding::Identity => sent,
            _ => ReaderStream::with_capacity(encoding.decode(StreamReader::new(sent)), DECODED_PIECE_BYTES)
                .boxed(),
        };
        // An error that is not the connection's is the decoder's.
        let undecodable =
            |error| DownloadError::Unusable(format!("its Content-Encoding does not decode: {error}"));
        let pieces = pieces.map_err(move |error| {
            let _lasts_as_long = &connection;
            error.downcast().unwrap_or_else(undecodable)
        });
        Ok(Arriving { length, pieces: pieces.boxed() })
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
