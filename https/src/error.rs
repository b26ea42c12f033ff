//! The crate's one error.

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
