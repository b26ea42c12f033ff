//! The cryptography that servers and clients share.

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

/// Named outright, because a program that links Playpen may have other providers compiled in.
#[expect(
    deprecated,
    reason = "boringtun needs ring anyway, and the alternative needs a C toolchain of its own"
)]
pub(crate) fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // A client makes a key for its first. That would be P-384, which costs each side about 2 ms.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}

/// The same without P-384, which rustls would choose over the client's wish, at the price of a round trip too. Every
/// client has P-256.
pub(crate) fn server_provider() -> CryptoProvider {
    let mut provider = provider();
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    provider
}

/// Makes ours the whole process's too, unless one has been chosen. kube and reqwest take that one.
pub fn install_crypto() {
    let _ = provider().install_default();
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
