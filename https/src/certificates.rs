//! Makes and reads certificates.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use crate::{Error, crypto};

/// How far a certificate is backdated, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(24 * 60 * 60);

/// The life of a certificate that is pinned and so can never be renewed.
const PINNED_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);

/// Reads every certificate in PEM text. There must be at least one.
pub fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(Error::Pem("it has no CERTIFICATE block".into())),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(Error::Pem(error.to_string())),
    }
}

fn params(common_name: &str, hosts: &[String], lifetime: Duration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - CLOCK_SKEW).into();
    params.not_after = (SystemTime::now() + lifetime).into();
    // Strict verifiers, such as Python 3.13's, want the key identifiers and the usages spelled out.
    params.use_authority_key_identifier_extension = true;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

/// A certificate and its private key.
#[derive(Clone)]
pub struct Credentials {
    pem: String,
    private_key_pem: String,
    pub(crate) key: Arc<CertifiedKey>,
}

impl Credentials {
    /// A server's certificate for `hosts`, which are DNS names or IP addresses, for clients to pin.
    pub fn self_signed(common_name: &str, hosts: &[String]) -> Result<Self, Error> {
        let mut params = params(common_name, hosts, PINNED_LIFETIME)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        Self::new(&params.self_signed(&key)?, &key)
    }

    fn new(certificate: &rcgen::Certificate, key: &KeyPair) -> Result<Self, Error> {
        let private = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let pair = CertifiedKey::from_der(vec![certificate.der().clone()], private, &crypto::provider())?;
        Ok(Self { pem: certificate.pem(), private_key_pem: key.serialize_pem(), key: Arc::new(pair) })
    }

    /// The private key, in PEM.
    pub fn private_key_pem(&self) -> &str {
        &self.private_key_pem
    }

    /// The certificate, in PEM.
    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// A certificate authority.
pub struct Authority {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new authority.
    pub fn generate(common_name: &str) -> Result<Self, Error> {
        let mut params = params(common_name, &[], PINNED_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = new_key()?;
        Ok(Self { pem: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) })
    }

    /// An authority that was stored, as a certificate and its PKCS #8 key.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, Error> {
        let key = KeyPair::from_pem(key)?;
        // With another certificate's key it would sign leaves that nobody can verify.
        let private = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        CertifiedKey::from_der(parse_certificates(certificate)?, private, &crypto::provider())?;
        Ok(Self { pem: certificate.to_owned(), issuer: Issuer::from_ca_cert_pem(certificate, key)? })
    }

    /// Its certificate, in PEM.
    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    /// Its private key, in PEM.
    pub fn private_key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Signs a server's certificate for `hosts`, which are DNS names or IP addresses.
    pub fn issue_server(
        &self,
        name: &str,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<Credentials, Error> {
        self.issue(params(name, hosts, lifetime)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// Signs a client's certificate.
    pub fn issue_client(&self, name: &str, lifetime: Duration) -> Result<Credentials, Error> {
        self.issue(params(name, &[], lifetime)?, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Signs a client's certificate that names an organisation, which Kubernetes reads as a group.
    pub fn issue_member(&self, name: &str, group: &str, lifetime: Duration) -> Result<Credentials, Error> {
        let mut params = params(name, &[], lifetime)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Credentials, Error> {
        params.extended_key_usages = vec![usage];
        let key = new_key()?;
        Credentials::new(&params.signed_by(&key, &self.issuer)?, &key)
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

/// A request, in PEM, for the certificate of a member of `group`. Its key is thrown away: it is for trying a signer.
pub fn signing_request(name: &str, group: &str, hosts: &[String]) -> Result<String, Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationName, group);
    Ok(params.serialize_request(&new_key()?)?.pem()?)
}

/// Not rcgen's default of P-384, which makes each handshake take ten times as long.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
