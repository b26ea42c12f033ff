//! Certificates that the machine's holder has told it to trust.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use playpen_https::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::machine::events::{Event, EventStream};

/// Bounds each store.
pub(crate) const MAX_CERTIFICATES: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Certificate {
    pub pem: String,
    pub der: CertificateDer<'static>,
}

impl From<Certificate> for String {
    fn from(certificate: Certificate) -> Self {
        certificate.pem
    }
}

impl TryFrom<String> for Certificate {
    type Error = &'static str;

    fn try_from(pem: String) -> Result<Self, Self::Error> {
        let der = playpen_https::parse_certificates(&pem).unwrap_or_default().pop();
        Ok(Self { der: der.ok_or("a certificate is not one in PEM")?, pem })
    }
}

#[derive(Debug)]
pub(crate) struct TrustStore {
    /// What its certificates are for, in the words of an event.
    purpose: &'static str,
    certificates: Mutex<Certificates>,
    events: Arc<EventStream>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::machine) struct Certificates {
    by_id: BTreeMap<u64, Certificate>,
    last_id: u64,
}

impl Certificates {
    /// Whether a store could have come to hold them.
    pub fn is_sound(&self) -> bool {
        self.by_id.len() <= MAX_CERTIFICATES && u32::try_from(self.last_id).is_ok()
    }
}

impl TrustStore {
    pub(in crate::machine) fn new(purpose: &'static str, events: Arc<EventStream>) -> Self {
        Self { purpose, certificates: Mutex::default(), events }
    }

    /// Its id, or `None` if the store is full.
    pub fn add(&self, certificate: Certificate) -> Option<u64> {
        let certificates = &mut *self.certificates.lock();
        (certificates.by_id.len() < MAX_CERTIFICATES).then(|| {
            certificates.last_id += 1;
            certificates.by_id.insert(certificates.last_id, certificate);
            self.events.record(Event::CertificateAdded { id: certificates.last_id, purpose: self.purpose });
            certificates.last_id
        })
    }

    pub fn remove(&self, id: u64) -> Option<Certificate> {
        let removed = self.certificates.lock().by_id.remove(&id)?;
        self.events.record(Event::CertificateRemoved { id, purpose: self.purpose });
        Some(removed)
    }

    pub(in crate::machine) fn save(&self) -> Certificates {
        self.certificates.lock().clone()
    }

    pub(in crate::machine) fn restore(&self, saved: &Certificates) {
        self.certificates.lock().clone_from(saved);
    }

    pub fn list(&self) -> BTreeMap<u64, Certificate> {
        self.certificates.lock().by_id.clone()
    }

    pub fn authorities(&self) -> Vec<CertificateDer<'static>> {
        self.list().into_values().map(|certificate| certificate.der).collect()
    }
}
