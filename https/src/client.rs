//! A client that trusts a pinned certificate or the authorities that it is given, and never the system's.

use std::{io, sync::Arc};

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{ServerCertVerified, ServerCertVerifier},
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::task::AbortOnDropHandle;

use crate::{Credentials, Error, crypto, parse_certificates};

/// Bounds the memory that an answer can take, unless the caller expects more.
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Speaks TLS and HTTP/1.1 on connections that the caller opens, in whatever namespace it likes.
///
/// The caller also sets the deadline, by dropping the future.
#[derive(Clone)]
pub struct Connector {
    tls: TlsConnector,
    answer_limit: usize,
}

impl Connector {
    /// Trusts only the server that holds the key of exactly this certificate.
    pub fn pinned(certificate_pem: &str, client: Option<&Credentials>) -> Result<Self, Error> {
        Self::new(Some(parse_certificates(certificate_pem)?.into_iter().take(1).collect()), None, client)
    }

    /// Trusts any server. It is for learning the certificate to pin, and for sending nothing secret.
    pub fn first_contact(client: Option<&Credentials>) -> Result<Self, Error> {
        Self::new(None, None, client)
    }

    /// Trusts a server that has one of these certificates, or one for its name that they vouch for.
    pub fn trusting(certificates: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        Self::trusting_as(certificates, None)
    }

    /// The same, for a client that may have a certificate.
    pub fn trusting_as(
        certificates: Vec<CertificateDer<'static>>,
        client: Option<&Credentials>,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        certificates.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
        // This fails only without roots, and then nobody is trusted.
        let authorities =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto::provider().into()).build().ok();
        Self::new(Some(certificates), authorities, client)
    }

    fn new(
        pinned: Option<Vec<CertificateDer<'static>>>,
        authorities: Option<Arc<WebPkiServerVerifier>>,
        client: Option<&Credentials>,
    ) -> Result<Self, Error> {
        let provider = crypto::provider();
        let verifier = Pin { pinned, authorities, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match client {
            Some(client) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(client.key.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(Self { tls: Arc::new(config).into(), answer_limit: MAX_ANSWER_BYTES })
    }

    /// Lets [`send`](Self::send) read answers of up to this many bytes.
    pub fn with_answer_limit(self, answer_limit: usize) -> Self {
        Self { answer_limit, ..self }
    }

    /// Does the handshake, for a caller that speaks its own protocol afterwards.
    pub async fn connect(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>, Error> {
        let address = stream.peer_addr().map_err(Error::Handshake)?.ip();
        self.connect_to(&address.to_string(), stream).await
    }

    /// Like [`connect`](Self::connect), with the DNS name or the address that the server is known by.
    pub async fn connect_to(&self, host: &str, stream: TcpStream) -> Result<TlsStream<TcpStream>, Error> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| Error::Handshake(io::Error::other(error)))?;
        stream.set_nodelay(true).map_err(Error::Handshake)?;
        self.tls.connect(name, stream).await.map_err(Error::Handshake)
    }

    /// Sends one request, whose URI is a path, and reads the whole answer.
    pub async fn send(&self, stream: TcpStream, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let (answer, _connection) = self.begin(stream, request.map(Body::from)).await?;
        self.read(answer).await
    }

    /// Sends one request, and returns once the answer's head has come. Both bodies flow until the handle is dropped.
    pub async fn begin(
        &self,
        stream: TcpStream,
        mut request: Request<Body>,
    ) -> Result<(Response<Body>, AbortOnDropHandle<()>), Error> {
        let host = stream.peer_addr().map_err(Error::Handshake)?.to_string();
        request.headers_mut().insert(http::header::HOST, host.parse().map_err(|error| failed(&error))?);
        let stream = TokioIo::new(self.connect(stream).await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(|e| failed(&e))?;
        // It passes its errors to the answer.
        let connection = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        let answer = sender.send_request(request).await.map_err(|error| failed(&error))?;
        Ok((answer.map(Body::new), connection))
    }

    /// Reads the whole of an answer that has begun.
    pub async fn read(&self, answer: Response<Body>) -> Result<Response<Bytes>, Error> {
        let (head, body) = answer.into_parts();
        let body = Limited::new(body, self.answer_limit).collect().await.map_err(|error| failed(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

fn failed(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Http(with_causes(error))
}

/// An error and its sources, outermost first.
pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// An error's message followed by those of its sources. hyper's own are vague without them.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[derive(Debug)]
struct Pin {
    /// `None` trusts anybody.
    pinned: Option<Vec<CertificateDer<'static>>>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        offered: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.pinned.as_ref().is_none_or(|pinned| pinned.contains(offered)) {
            return Ok(ServerCertVerified::assertion());
        }
        let authorities = self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        authorities.verify_server_cert(offered, intermediates, name, ocsp, now)
    }

    crypto::verify_signatures_with!(algorithms);
}
