//! Certificates that the machine's holder has told it to trust.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use playpen_https::CertificateDer;

/// Bounds each store.
pub(crate) const MAX_CERTIFICATES: usize = 8;

#[derive(Debug, Clone)]
pub(crate) struct Certificate {
    pub pem: String,
    pub der: CertificateDer<'static>,
}

#[derive(Debug, Default)]
pub(crate) struct TrustStore(Mutex<Certificates>);

#[derive(Debug, Default)]
struct Certificates {
    by_id: BTreeMap<u64, Certificate>,
    last_id: u64,
}

impl TrustStore {
    /// Its id, or `None` if the store is full.
    pub fn add(&self, certificate: Certificate) -> Option<u64> {
        let certificates = &mut *self.0.lock();
        (certificates.by_id.len() < MAX_CERTIFICATES).then(|| {
            certificates.last_id += 1;
            certificates.by_id.insert(certificates.last_id, certificate);
            certificates.last_id
        })
    }

    pub fn remove(&self, id: u64) -> Option<Certificate> {
        self.0.lock().by_id.remove(&id)
    }

    pub fn list(&self) -> BTreeMap<u64, Certificate> {
        self.0.lock().by_id.clone()
    }

    pub fn authorities(&self) -> Vec<CertificateDer<'static>> {
        self.list().into_values().map(|certificate| certificate.der).collect()
    }
}
