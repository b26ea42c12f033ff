//! The cryptography that servers and clients share.

use std::sync::Arc;

/// Named outright, because a program that links Playpen may have other providers compiled in.
#[expect(
    deprecated,
    reason = "boringtun needs ring anyway, and the alternative needs a C toolchain of its own"
)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The methods of a rustls verifier that check the peer's proof of its key, using the
/// `WebPkiSupportedAlgorithms` in the given field.
macro_rules! verify_signatures_with {
    ($algorithms:tt) => {
        crate::crypto::verify_signatures_with!($algorithms, verify_tls12_signature);
        crate::crypto::verify_signatures_with!($algorithms, verify_tls13_signature);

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
