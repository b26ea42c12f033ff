//! A cluster's own certificates and keys. The programs read theirs from the work folder.

use std::io::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use playpen_https::{Authority, Connector, Credentials, parse_certificates};
use playpen_protocol::control_plane::{Cluster, User};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::addresses::API_SERVER;
use crate::error::RunnerError;

/// Nothing renews them, and a claim may be for ever.
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Its members may do anything, whatever becomes of the cluster's roles.
const MASTERS: &str = "system:masters";

/// What the API server is called when it passes a request on to an aggregated one.
pub(super) const FRONT_PROXY: &str = "front-proxy-client";

pub(super) struct Pki {
    authority: Authority,
    pub cluster: Cluster,
}

/// Writes a file into the work folder, which only we can read. A program that watches it never finds half of it.
pub(super) fn write(name: &str, text: &str) -> Result<(), RunnerError> {
    let write = || {
        let mut file = NamedTempFile::new_in(".")?;
        file.write_all(text.as_bytes())?;
        Ok(file.persist(name).map(drop)?)
    };
    write().map_err(RunnerError::io(format!("write {name}")))
}

/// A certificate with its key, so that both change at once.
fn write_pair(name: &str, credentials: &Credentials) -> Result<(), RunnerError> {
    write(name, &[credentials.certificate_pem(), credentials.private_key_pem()].concat())
}

fn user(credentials: &Credentials) -> User {
    User::new(credentials.certificate_pem().into(), credentials.private_key_pem().to_owned().into())
}

impl Pki {
    pub fn generate(gateway: Ipv4Addr) -> Result<Self, RunnerError> {
        let authority = Authority::generate("kubernetes")?;
        let cluster = Cluster::new(authority.certificate_pem().into(), gateway);
        write("ca.crt", authority.certificate_pem())?;
        write("ca.key", &authority.private_key_pem())?;
        // The certificate only carries the public key.
        let tokens = Credentials::self_signed("service-accounts", &[])?;
        write("service-accounts.crt", tokens.certificate_pem())?;
        write("service-accounts.key", tokens.private_key_pem())?;
        write_pair(
            "kubelet-client.pem",
            &authority.issue_member("kube-apiserver-kubelet-client", MASTERS, LIFETIME)?,
        )?;
        // Whoever this one vouches for may speak for any user, so it is not the CA that signs for nodes.
        let front_proxy = Authority::generate("front-proxy-ca")?;
        write("front-proxy-ca.crt", front_proxy.certificate_pem())?;
        write_pair("front-proxy.pem", &front_proxy.issue_client(FRONT_PROXY, LIFETIME)?)?;
        for program in ["kube-controller-manager", "kube-scheduler"] {
            let user = user(&authority.issue_client(&format!("system:{program}"), LIFETIME)?);
            write(
                &format!("{program}.conf"),
                &cluster.kubeconfig(&format!("https://{API_SERVER}"), Some(&user)),
            )?;
        }
        Ok(Self { authority, cluster })
    }

    pub fn issue_server(&self, names: &[String]) -> Result<Credentials, RunnerError> {
        Ok(self.authority.issue_server("kube-apiserver", names, LIFETIME)?)
    }

    /// Gives the API server, and the scheduler's probes, a new certificate. Returns a client that trusts only that.
    pub fn certify_server(&self, names: &[String]) -> Result<Connector, RunnerError> {
        let credentials = self.issue_server(names)?;
        write_pair("server.pem", &credentials)?;
        Ok(Connector::pinned(credentials.certificate_pem(), None)?)
    }

    /// A client that has no certificate.
    pub fn stranger(&self) -> Result<Connector, RunnerError> {
        Ok(Connector::trusting(parse_certificates(&self.cluster.authority)?)?)
    }

    /// The runner itself, with every right.
    pub fn runner(&self) -> Result<Connector, RunnerError> {
        let credentials = self.authority.issue_member("playpen-runner", MASTERS, LIFETIME)?;
        Ok(Connector::trusting_as(parse_certificates(&self.cluster.authority)?, Some(&credentials))?)
    }

    /// Those of the claim's holder, which are never written to a file here.
    pub fn admin(&self) -> Result<User, RunnerError> {
        Ok(user(&self.authority.issue_member("playpen-admin", MASTERS, LIFETIME)?))
    }

    /// As kubeadm pins the CA.
    pub fn authority_hash(&self) -> Result<String, RunnerError> {
        let certificates = parse_certificates(&self.cluster.authority)?;
        let unreadable = |error| RunnerError::ControlPlaneUnusable(format!("its CA cannot be read: {error}"));
        let (_, certificate) = x509_parser::parse_x509_certificate(&certificates[0]).map_err(unreadable)?;
        Ok(format!("sha256:{}", hex::encode(Sha256::digest(certificate.public_key().raw))))
    }
}
