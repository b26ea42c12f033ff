//! The operator's certificates.
//!
//! Only the authority is stored, and runners pin it for life. Each replica signs its own short-lived
//! certificates, keeps them in memory, and replaces them as they age.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use playpen_api::Secret;
use playpen_https::{Authority, Credentials, Error};
use ring::hmac;

pub(crate) const AUTHORITY_NAME: &str = "playpen-ca";

const LEAF_NAME: &str = "playpen-operator";
const LEAF_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(crate) struct Pki {
    authority: Authority,
    hosts: Vec<String>,
    leaves: Mutex<Leaves>,
}

#[derive(Clone)]
pub(crate) struct Leaves {
    /// For the HTTPS API.
    pub server: Credentials,
    /// For the runners' control API.
    pub client: Credentials,
    /// By the wall clock, as certificates are: a monotonic one stops while a host sleeps.
    issued_at: SystemTime,
}

impl Leaves {
    fn issue(authority: &Authority, hosts: &[String], now: SystemTime) -> Result<Self, Error> {
        let server = authority.issue_server(LEAF_NAME, hosts, LEAF_LIFETIME)?;
        Ok(Self { server, client: authority.issue_client(LEAF_NAME, LEAF_LIFETIME)?, issued_at: now })
    }
}

impl Pki {
    /// `hosts` are the names and addresses by which callers know the API.
    pub fn new(authority: Authority, hosts: Vec<String>) -> Result<Self, Error> {
        let leaves = Mutex::new(Leaves::issue(&authority, &hosts, SystemTime::now())?);
        Ok(Self { authority, hosts, leaves })
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// What runners sign snapshots with. Every replica has the same, for as long as the authority lasts.
    pub fn snapshot_key(&self) -> Secret {
        let root = hmac::Key::new(hmac::HMAC_SHA256, self.authority.private_key_pem().as_bytes());
        hex::encode(hmac::sign(&root, b"playpen snapshots")).into()
    }

    pub fn leaves(&self) -> Leaves {
        self.leaves_at(SystemTime::now())
    }

    fn leaves_at(&self, now: SystemTime) -> Leaves {
        let mut leaves = self.leaves.lock();
        // A clock that was set back may have left them not yet valid.
        let age = now.duration_since(leaves.issued_at).unwrap_or_else(|earlier| earlier.duration());
        if age > LEAF_LIFETIME / 7 {
            match Leaves::issue(&self.authority, &self.hosts, now) {
                Ok(fresh) => *leaves = fresh,
                Err(error) => tracing::error!(%error, "cannot renew the operator's certificates"),
            }
        }
        leaves.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_are_kept_while_young_and_replaced_long_before_they_expire() {
        let pki = Pki::new(Authority::generate(AUTHORITY_NAME).unwrap(), vec!["localhost".into()]).unwrap();
        let pems =
            |leaves: Leaves| [leaves.server, leaves.client].map(|leaf| leaf.certificate_pem().to_owned());
        let first = pems(pki.leaves());
        let now = SystemTime::now();
        assert_eq!(pems(pki.leaves_at(now + Duration::from_secs(3600))), first);
        let renewed = pems(pki.leaves_at(now + LEAF_LIFETIME / 2));
        assert!(renewed[0] != first[0] && renewed[1] != first[1]);
    }
}
