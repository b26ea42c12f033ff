//! What a server offers and asks for in the TLS handshake.

use std::{fmt, sync::Arc};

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

use crate::{Credentials, Error, crypto, parse_certificates};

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
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), crypto::provider().into()).build();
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

/// TLS settings for [`serve`](crate::serve). `credentials` is asked at each handshake, so it may renew them.
pub fn server_config(
    credentials: impl Fn() -> Credentials + Send + Sync + 'static,
    client_auth: ClientAuth,
) -> Result<ServerConfig, Error> {
    let provider = crypto::server_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let builder = match client_auth {
        ClientAuth::None => builder.with_no_client_auth(),
        ClientAuth::Required(verifier) => builder.with_client_cert_verifier(verifier.0),
        ClientAuth::Deferred => builder.with_client_cert_verifier(Arc::new(AnyClient(algorithms))),
    };
    let mut config = builder.with_cert_resolver(Arc::new(Resolver(credentials)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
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

    crypto::verify_signatures_with!(0);
}
