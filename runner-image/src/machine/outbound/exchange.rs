//! One request to a web server, over a connection of its own.

use std::io;

use bytes::Bytes;
use http::{Request, Response, header, request};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use playpen_https::{CertificateDer, Connector, with_causes};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Position, Url};

use super::error::DownloadError;
use super::source::{Protocol, Source};
use super::uplink::Uplink;

/// An answer whose body is still to come, and the task that drives its connection.
type Opened = (Response<Incoming>, AbortOnDropHandle<hyper::Result<()>>);

/// Sends `request` to the URL of `source`, with its login. Without `trusted`, an HTTPS server is not checked.
pub(crate) async fn exchange(
    uplink: &Uplink,
    source: &Source,
    trusted: Option<Vec<CertificateDer<'static>>>,
    request: request::Builder,
    body: Bytes,
) -> Result<Opened, DownloadError> {
    let url = &source.url;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let stream = connect(uplink, url).await?;

    let mut request = request
        .uri(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, concat!("playpen-bmc/", env!("CARGO_PKG_VERSION")));
    if let Some(authorization) = source.authorization() {
        request = request.header(header::AUTHORIZATION, authorization);
    }
    let request =
        request.body(Full::new(body)).map_err(|error| DownloadError::Unusable(error.to_string()))?;
    if source.protocol == Protocol::Http {
        return send(stream, request).await;
    }
    let connector = trusted.map_or_else(|| Connector::first_contact(None), Connector::trusting);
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

async fn connect(uplink: &Uplink, url: &Url) -> Result<TcpStream, DownloadError> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    let refused = |error| DownloadError::Unreachable(format!("cannot connect to {host}:{port}: {error}"));
    if uplink.is_on_a_network {
        return uplink.dial_through_holder(host, port).await.map_err(refused);
    }
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address,
        Some(Host::Ipv6(_)) => {
            return Err(DownloadError::Unusable(
                "the BMC has no IPv6 unless its lab puts it on a network".into(),
            ));
        }
        _ => {
            let found = uplink.resolve(host).await;
            found.map_err(|error| DownloadError::Unreachable(format!("cannot look up {host}: {error}")))?
        }
    };
    if let Some(problem) = uplink.problem_with(address) {
        return Err(DownloadError::Unusable(problem));
    }
    uplink.connect(address, port).await.map_err(refused)
}

async fn send<S>(stream: S, request: Request<Full<Bytes>>) -> Result<Opened, DownloadError>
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
