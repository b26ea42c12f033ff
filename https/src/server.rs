//! The accept loop. axum's own has no TLS, and so no client certificates.

use std::{fmt, sync::Arc, time::Duration};

use axum::Router;
use hyper::{Request, body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use rustls::{
    DistinguishedName, RootCertStore, ServerConfig,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, UnixTime},
    server::{
        ClientHello, ResolvesServerCert, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{Credentials, Error, parse_certificates};

/// Bounds the descriptors and memory that clients can hold. Further ones wait in the backlog.
const MAX_CONNECTIONS: usize = 1000;

/// How long a client may take over the TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection may go without a whole request head. It outlasts the 90 s for which Go's
/// clients keep an idle one, so that they close it first and never lose a request to the race.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// How long requests in progress may take once the server is told to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The chain that the client proved to own, leaf first. It is an extension of every request.
#[derive(Debug, Clone, Default)]
pub struct PeerCertificates(pub Arc<[CertificateDer<'static>]>);

/// Checks client certificates against a set of authorities.
#[derive(Debug, Clone)]
pub struct ClientVerifier(Arc<dyn ClientCertVerifier>);

impl ClientVerifier {
    /// Trusts the authorities in this PEM text.
    pub fn new(authorities_pem: &str) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in parse_certificates(authorities_pem)? {
            roots.add(certificate)?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crate::provider()).build();
        verifier.map(Self).map_err(|error| Error::Pem(error.to_string()))
    }

    /// The client's own certificate, if its chain is trusted now.
    pub fn verify<'a>(&self, peer: &'a PeerCertificates) -> Result<&'a CertificateDer<'static>, Error> {
        let (leaf, intermediates) = peer.0.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now())?;
        Ok(leaf)
    }
}

/// What a server asks of its clients.
#[derive(Debug)]
pub enum ClientAuth {
    /// No certificate.
    None,
    /// A trusted certificate, or the handshake fails.
    Required(ClientVerifier),
    /// Any certificate or none. Handlers must judge [`PeerCertificates`] with a [`ClientVerifier`],
    /// which lets trust change while connections stay open.
    Deferred,
}

/// TLS settings for [`serve`]. `credentials` is asked at each handshake, so it may renew them.
pub fn server_config(
    credentials: impl Fn() -> Credentials + Send + Sync + 'static,
    client_auth: ClientAuth,
) -> Result<ServerConfig, Error> {
    let provider = crate::provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = match client_auth {
        ClientAuth::None => builder.with_no_client_auth(),
        ClientAuth::Required(verifier) => builder.with_client_cert_verifier(verifier.0),
        ClientAuth::Deferred => builder.with_client_cert_verifier(Arc::new(AnyClient(algorithms))),
    };
    let mut config = builder.with_cert_resolver(Arc::new(Resolver(credentials)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// Serves `router` over TLS until `stop`, then lets requests in progress finish.
pub async fn serve(listener: TcpListener, config: ServerConfig, router: Router, stop: CancellationToken) {
    let acceptor = TlsAcceptor::from(Arc::new(config));
    accept(listener, &stop, |stream| {
        let (handshake, router, stop) = (acceptor.accept(stream), router.clone(), stop.clone());
        async move {
            match stop.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake)).await {
                Some(Ok(Ok(stream))) => {
                    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
                    converse(stream, PeerCertificates(chain), router, stop).await;
                }
                Some(Ok(Err(error))) => tracing::debug!(%error, "TLS handshake failed"),
                Some(Err(_)) | None => {}
            }
        }
    })
    .await;
}

/// Like [`serve`] without TLS, for probes.
pub async fn serve_plain(listener: TcpListener, router: Router, stop: CancellationToken) {
    accept(listener, &stop, |stream| {
        converse(stream, PeerCertificates::default(), router.clone(), stop.clone())
    })
    .await;
}

async fn accept<F>(listener: TcpListener, stop: &CancellationToken, handle: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    // This fails only on a connection that is already dead.
                    let _ = stream.set_nodelay(true);
                    connections.spawn(handle(stream));
                }
                Err(error) => {
                    // Out of descriptors, most likely, and trying again at once would spin.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    if timeout(DRAIN_TIMEOUT, connections.join_all()).await.is_err() {
        tracing::warn!("stopped with requests still in progress");
    }
}

async fn converse<S>(stream: S, peer: PeerCertificates, router: Router, stop: CancellationToken)
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let spoke = CancellationToken::new();
    let service = service_fn(|mut request: Request<Incoming>| {
        spoke.cancel();
        request.extensions_mut().insert(peer.clone());
        router.clone().oneshot(request)
    });
    // hyper's timeouts start only once the first bytes have told it the protocol.
    let silent = async {
        if timeout(IDLE_TIMEOUT, spoke.cancelled()).await.is_ok() {
            std::future::pending().await
        }
    };
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
    let mut connection =
        std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let outcome = tokio::select! {
        outcome = &mut connection => outcome,
        () = silent => return,
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "connection ended");
    }
}

struct Resolver<F>(F);

impl<F> fmt::Debug for Resolver<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Resolver")
    }
}

impl<F: Fn() -> Credentials + Send + Sync> ResolvesServerCert for Resolver<F> {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some((self.0)().key)
    }
}

/// Demands proof that the client holds its certificate's key, and nothing of the certificate.
#[derive(Debug)]
struct AnyClient(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    crate::verify_signatures_with!(0);
}
