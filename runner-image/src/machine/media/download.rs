//! Fetches an image into a file.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use playpen_api::ByteSize;
use playpen_https::{CertificateDer, Connector, with_causes};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Position, Url};

use super::encoding::Encoding;
use super::source::{Protocol, Source};
use super::uplink::Uplink;

const MAX_REDIRECTS: usize = 5;

/// How long the server may send nothing. There is no bound on the whole: an eject ends a download.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Each write goes to another thread, so small ones are slow.
const WRITE_BYTES: usize = 1 << 20;

/// What a download leaves free, since a full disk would stop the machine too.
const SPARE_BYTES: u64 = 8 << 20;

/// Why an image was not fetched.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DownloadError {
    /// Asking again would not help.
    #[error("{0}")]
    Unusable(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("the server answered {0}")]
    Answer(StatusCode),
    #[error("the download was cut after {received} bytes: {cause}")]
    Cut { received: u64, cause: String },
    #[error("it is larger than the limit of {0}, which --runner-media-limit sets")]
    TooLarge(ByteSize),
    #[error("the runner's disk is full")]
    DiskFull,
    #[error("{0}")]
    Local(String),
    #[error("it was ejected or replaced before it had arrived")]
    Cancelled,
}

impl From<io::Error> for DownloadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Local(format!("the runner cannot store it: {error}")),
        }
    }
}

pub(super) struct Download {
    pub source: Source,
    pub uplink: Uplink,
    /// `None`: an HTTPS server is not checked.
    pub trusted: Option<Vec<CertificateDer<'static>>>,
    pub limit: ByteSize,
}

/// An answer whose body is still to come, and the task that drives its connection.
type Opened = (Response<Incoming>, AbortOnDropHandle<hyper::Result<()>>);

impl Download {
    /// Tells `progress` the percentage done, if the server gives a length.
    pub async fn save(self, path: &Path, progress: impl Fn(u8) + Send) -> Result<(), DownloadError> {
        let (answer, _connection) = self.follow_redirects().await?;
        let encoding = Encoding::of(answer.headers()).map_err(DownloadError::Unusable)?;
        let length = answer.size_hint().exact();
        let check_size =
            |bytes| if bytes > self.limit.0 { Err(DownloadError::TooLarge(self.limit)) } else { Ok(()) };
        check_size(length.unwrap_or_default())?;
        let mut file = File::create(path).await?;
        check_room(&file, length.unwrap_or_default())?;

        let mut image = encoding.decode(StreamReader::new(Box::pin(receive(answer.into_body(), progress))));
        let mut buffer = Vec::with_capacity(WRITE_BYTES);
        let mut size = 0;
        loop {
            buffer.clear();
            let read = (&mut image).take(WRITE_BYTES as u64).read_to_end(&mut buffer).await;
            // An error that is not the connection's is the decoder's.
            let undecodable =
                |error| DownloadError::Unusable(format!("its Content-Encoding does not decode: {error}"));
            if read.map_err(|error| error.downcast().unwrap_or_else(undecodable))? == 0 {
                break;
            }
            size += buffer.len() as u64;
            check_size(size)?;
            check_room(&file, buffer.len() as u64)?;
            file.write_all(&buffer).await?;
        }
        if size == 0 {
            return Err(DownloadError::Unusable("it is empty".into()));
        }
        Ok(file.flush().await?)
    }

    async fn follow_redirects(&self) -> Result<Opened, DownloadError> {
        let mut source = self.source.clone();
        for _ in 0..=MAX_REDIRECTS {
            let silent =
                |_| DownloadError::Unreachable(format!("the server did not answer in {STALL_TIMEOUT:?}"));
            let (answer, connection) = timeout(STALL_TIMEOUT, self.open(&source)).await.map_err(silent)??;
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

    async fn connect(&self, url: &Url) -> Result<TcpStream, DownloadError> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let refused = |error| DownloadError::Unreachable(format!("cannot connect to {host}:{port}: {error}"));
        if self.uplink.is_on_a_network {
            return self.uplink.dial_through_holder(host, port).await.map_err(refused);
        }
        let address = match url.host() {
            Some(Host::Ipv4(address)) => address,
            Some(Host::Ipv6(_)) => {
                return Err(DownloadError::Unusable(
                    "the BMC has no IPv6 unless its lab puts it on a network".into(),
                ));
            }
            _ => {
                let found = self.uplink.resolve(host).await;
                found
                    .map_err(|error| DownloadError::Unreachable(format!("cannot look up {host}: {error}")))?
            }
        };
        if let Some(problem) = self.uplink.problem_with(address) {
            return Err(DownloadError::Unusable(problem));
        }
        self.uplink.connect(address, port).await.map_err(refused)
    }

    async fn open(&self, source: &Source) -> Result<Opened, DownloadError> {
        let url = &source.url;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let stream = self.connect(url).await?;

        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(header::ACCEPT, "*/*")
            .header(header::ACCEPT_ENCODING, "identity")
            .header(header::USER_AGENT, concat!("playpen-bmc/", env!("CARGO_PKG_VERSION")));
        if let Some(authorization) = source.authorization() {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request =
            request.body(Empty::new()).map_err(|error| DownloadError::Unusable(error.to_string()))?;
        if source.protocol == Protocol::Http {
            return send(stream, request).await;
        }
        let connector =
            self.trusted.clone().map_or_else(|| Connector::first_contact(None), Connector::trusting);
        let secured = async { connector?.connect_to(host, stream).await }.await;
        let secured = secured.map_err(|error| match &error {
            // What TLS itself objects to comes as invalid data. The rest is the network's doing.
            playpen_https::Error::Handshake(cause) if cause.kind() != io::ErrorKind::InvalidData => {
                DownloadError::Unreachable(error.to_string())
            }
            _ => DownloadError::Unusable(error.to_string()),
        });
        send(secured?, request).await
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

fn check_room(file: &File, bytes: u64) -> Result<(), DownloadError> {
    let disk = rustix::fs::fstatvfs(file).map_err(io::Error::from)?;
    let room = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(SPARE_BYTES);
    if bytes > room { Err(DownloadError::DiskFull) } else { Ok(()) }
}

async fn send<S>(stream: S, request: Request<Empty<Bytes>>) -> Result<Opened, DownloadError>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let failed = |error| {
        DownloadError::Unreachable(format!("the server gave no answer in HTTP: {}", with_causes(&error)))
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    let connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok((sender.send_request(request).await.map_err(failed)?, connection))
}
