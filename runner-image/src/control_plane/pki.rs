//! A cluster's own certificates and keys. The programs read theirs from the work folder.

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use playpen_https::{Authority, Credentials};
use playpen_protocol::control_plane::{Cluster, SERVER_NAME, User};

use super::addresses::{API_SERVER, API_SERVICE_IP};
use crate::error::RunnerError;

/// Nothing renews them, and a claim may be for ever.
const LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Its members may do anything, whatever becomes of the cluster's roles.
const MASTERS: &str = "system:masters";

pub(super) struct Pki {
    authority: Authority,
    pub cluster: Cluster,
    /// The certificate of the API server, and of the scheduler's probes.
    pub server: Credentials,
}

/// Writes a new file into the work folder, which only we can read.
pub(super) fn write(name: &str, text: &str) -> Result<(), RunnerError> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(name);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(RunnerError::io(format!("write {name}")))
}

fn user(credentials: &Credentials) -> User {
    User::new(credentials.certificate_pem().into(), credentials.private_key_pem().to_owned().into())
}

impl Pki {
    pub fn generate(gateway: Ipv4Addr) -> Result<Self, RunnerError> {
        let authority = Authority::generate("kubernetes")?;
        let cluster = Cluster::new(authority.certificate_pem().into(), gateway);
        let names = ["", ".default", ".default.svc", ".default.svc.cluster.local"]
            .map(|rest| format!("{SERVER_NAME}{rest}"));
        let addresses = [API_SERVICE_IP.into(), gateway.to_string(), API_SERVER.ip().to_string()];
        let server =
            authority.issue_server("kube-apiserver", &[&names[..], &addresses].concat(), LIFETIME)?;

        write("ca.crt", authority.certificate_pem())?;
        write("ca.key", &authority.private_key_pem())?;
        write("server.crt", server.certificate_pem())?;
        write("server.key", server.private_key_pem())?;
        // The certificate only carries the public key.
        let tokens = Credentials::self_signed("service-accounts", &[])?;
        write("service-accounts.crt", tokens.certificate_pem())?;
        write("service-accounts.key", tokens.private_key_pem())?;
        for program in ["kube-controller-manager", "kube-scheduler"] {
            let user = user(&authority.issue_client(&format!("system:{program}"), LIFETIME)?);
            write(
                &format!("{program}.conf"),
                &cluster.kubeconfig(&format!("https://{API_SERVER}"), Some(&user)),
            )?;
        }
        Ok(Self { authority, cluster, server })
    }

    /// The runner's own credentials.
    pub fn runner(&self) -> Result<Credentials, RunnerError> {
        Ok(self.authority.issue_member("playpen-runner", MASTERS, LIFETIME)?)
    }

    /// Those of the claim's holder, which are never written to a file here.
    pub fn admin(&self) -> Result<User, RunnerError> {
        Ok(user(&self.authority.issue_member("playpen-admin", MASTERS, LIFETIME)?))
    }
}
