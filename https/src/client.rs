//! A client for servers that no authority vouches for: a runner makes its own certificate.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustls::{
    CertificateError, ClientConfig,
    client::{
        Resumption,
        danger::{ServerCertVerified, ServerCertVerifier},
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    sign::SingleCertAndKey,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{Credentials, Error, parse_certificates};

/// Bounds the memory that an answer can take.
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Speaks TLS and HTTP/1.1 on connections that the caller opens, in whatever namespace it likes.
///
/// The caller also sets the deadline, by dropping the future.
#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    /// Trusts only the server that holds the key of exactly this certificate.
    pub fn pinned(certificate_pem: &str, client: Option<&Credentials>) -> Result<Self, Error> {
        Self::new(parse_certificates(certificate_pem)?.into_iter().next(), client)
    }

    /// Trusts any server. It is for learning the certificate to pin, and for sending nothing secret.
    pub fn first_contact(client: Option<&Credentials>) -> Result<Self, Error> {
        Self::new(None, client)
    }

    fn new(pinned: Option<CertificateDer<'static>>, client: Option<&Credentials>) -> Result<Self, Error> {
        let provider = crate::provider();
        let verifier = Pin { pinned, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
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
        Ok(Self(Arc::new(config).into()))
    }

    /// Does the handshake, for a caller that speaks its own protocol afterwards.
    pub async fn connect(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>, Error> {
        let address = stream.peer_addr().map_err(Error::Handshake)?.ip();
        stream.set_nodelay(true).map_err(Error::Handshake)?;
        self.0.connect(ServerName::from(address), stream).await.map_err(Error::Handshake)
    }

    /// Sends one request, whose URI is a path, and reads the whole answer.
    pub async fn send(
        &self,
        stream: TcpStream,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Error> {
        let host = stream.peer_addr().map_err(Error::Handshake)?.to_string();
        request.headers_mut().insert(http::header::HOST, host.parse().map_err(|error| failed(&error))?);
        let stream = TokioIo::new(self.connect(stream).await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(|e| failed(&e))?;
        let exchange = async move {
            let answer = sender.send_request(request.map(Full::new)).await.map_err(|error| failed(&error))?;
            let (head, body) = answer.into_parts();
            let body =
                Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| failed(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        // The connection ends once the exchange has dropped its sender, and passes its errors to it.
        tokio::join!(exchange, connection).0
    }
}

/// hyper's own messages are vague, so this keeps the causes.
fn failed(error: &(dyn std::error::Error + 'static)) -> Error {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Error::Http(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

#[derive(Debug)]
struct Pin {
    pinned: Option<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        offered: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.pinned {
            Some(pinned) if pinned != offered => Err(CertificateError::UnknownIssuer.into()),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    crate::verify_signatures_with!(algorithms);
}
