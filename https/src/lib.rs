//! The HTTPS plumbing that Playpen's operator, runner and client share, on rustls with ring.
//!
//! - [`Authority`] and [`Credentials`] make certificates.
//! - [`serve`] runs an axum router behind TLS, within limits, and shows handlers the client's certificates.
//! - [`Connector`] talks to a server that is known by its exact certificate.
//! - [`relay()`] carries connections on, unread, as into or out of a network namespace.

mod certificates;
mod client;
mod relay;
mod server;

use std::sync::Arc;

pub use certificates::{Authority, Credentials, parse_certificates, trial_signing_request};
pub use client::{Connector, with_causes};
pub use relay::relay;
pub use rustls::pki_types::CertificateDer;
pub use server::{
    ConnectionId, MAX_CONNECTIONS, serve, serve_at_most, serve_plain,
    tls::{ClientAuth, ClientVerifier, PeerCertificates, server_config},
};

/// What can go wrong here.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key or a certificate could not be made or read.
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    /// Text that should hold certificates does not.
    #[error("not a certificate in PEM: {0}")]
    Pem(String),
    /// rustls refused a certificate or a setting.
    #[error("TLS: {0}")]
    Tls(#[from] rustls::Error),
    /// The handshake failed.
    #[error("TLS handshake failed: {0}")]
    Handshake(std::io::Error),
    /// The exchange after the handshake failed.
    #[error("HTTP request failed: {0}")]
    Http(String),
}

/// Named outright, because a program that links Playpen may have other providers compiled in.
#[expect(
    deprecated,
    reason = "boringtun needs ring anyway, and the alternative needs a C toolchain of its own"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The methods of a rustls verifier that check the peer's proof of its key, using the
/// `WebPkiSupportedAlgorithms` in the given field.
macro_rules! verify_signatures_with {
    ($algorithms:tt) => {
        crate::verify_signatures_with!($algorithms, verify_tls12_signature);
        crate::verify_signatures_with!($algorithms, verify_tls13_signature);

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            self.$algorithms.supported_schemes()
        }
    };
    ($algorithms:tt, $method:ident) => {
        fn $method(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            rustls::crypto::$method(message, certificate, signature, &self.$algorithms)
        }
    };
}
pub(crate) use verify_signatures_with;
