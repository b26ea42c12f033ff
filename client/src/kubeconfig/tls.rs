//! The TLS settings of a kubeconfig.

use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Config, client::ConfigExt};
use secrecy::ExposeSecret;
use tokio_rustls::rustls::{
    self, ClientConfig, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::BoxError;

/// As kube makes them, but for the client's certificate. That is the server's to judge, and rustls would refuse one of
/// X.509 version 1, which is what MicroK8s and a plain `openssl x509 -req` make.
pub(super) fn settings(config: &Config) -> Result<ClientConfig, BoxError> {
    let mut rest = config.clone();
    let user = &mut rest.auth_info;
    let certificate = load(
        "client-certificate",
        user.client_certificate_data.take().as_deref(),
        user.client_certificate.take(),
    )?;
    let key_data = user.client_key_data.take();
    let key = load("client-key", key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let mut settings = rest.rustls_client_config()?;
    let (certificate, key) = match (certificate, key) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(settings),
        _ => return Err("client-certificate and client-key are needed together".into()),
    };

    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(&certificate).collect::<Result<_, _>>().unwrap_or_default();
    if chain.is_empty() {
        return Err("client-certificate is not a certificate in PEM".into());
    }
    // The parser's message could repeat a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "client-key is not a private key in PEM")?;
    let identity = CertifiedKey::new(chain, settings.crypto_provider().key_provider.load_private_key(key)?);
    if let Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) = identity.keys_match() {
        return Err("client-key is not the key of client-certificate".into());
    }
    settings.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(settings)
}

/// The bytes of a field that is given as `NAME-data`, in base64, or as `NAME`, a file.
pub(super) fn load(name: &str, data: Option<&str>, file: Option<String>) -> Result<Option<Vec<u8>>, String> {
    match (data, file) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data).map(Some).map_err(|_| format!("{name}-data is not base64"))
        }
        (None, Some(file)) => fs::read(&file).map(Some).map_err(|error| format!("{name}: {file}: {error}")),
        (None, None) => Ok(None),
    }
}
