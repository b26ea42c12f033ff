//! What a control plane's runner offers the holder of its claim.
//!
//! It is HTTPS on the API server's own port, for a client that asks for [`SERVER_NAME`]. The certificate is from the
//! cluster's CA, and each request has [`token_of`] the administrator's key as its bearer token.
//!
//! | Request | Does |
//! |---|---|
//! | `GET` or `PUT` [`SETTINGS`] | gives the [settings](crate::lab::ControlPlaneSettings), or sets them once |
//! | `PUT` [`ADDRESS`] | says at which IP address nodes reach the API server |
//! | a WebSocket at [`DIALS`] | brings each [`Dial`], and takes each [`Refusal`] |
//! | an upgrade at `DIALS/ID` | is the connection that a [`Dial`] asks for |
//! | `POST` [`JOIN`] | makes a bootstrap token, and gives a [`Join`] |
//! | `GET` `LOGS/POSITION` | gives the [`Logs`] from there on |
//! | a WebSocket or `DELETE` below [`SNAPSHOTS`](crate::snapshot::SNAPSHOTS) | does to etcd what a BMC does to its machine |

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Secret;

/// The name to ask for in TLS.
pub const SERVER_NAME: &str = "holder.playpen.invalid";

#[allow(missing_docs, reason = "the table above has them")]
mod paths {
    pub const SETTINGS: &str = "/settings";
    pub const ADDRESS: &str = "/address";
    pub const DIALS: &str = "/dials";
    pub const JOIN: &str = "/join";
    pub const LOGS: &str = "/logs";
}
pub use paths::*;

/// What the `Upgrade` header of a dial's connection names.
pub const UPGRADE: &str = "tcp";

/// Bounds the connections that an API server has open through its holder.
pub const MAX_DIALS: usize = 128;

/// The token of whoever has this private key, in PEM. The cluster's own CA signs what its users like, so a certificate
/// would prove less.
pub fn token_of(private_key: &[u8]) -> Secret {
    hex::encode(Sha256::digest([b"holder:", private_key].concat())).into()
}

/// A connection that the API server wants.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dial {
    /// No other has it.
    pub id: u64,
    /// An IP address or a name.
    pub host: String,
    /// A port of TCP.
    pub port: u16,
    /// If the address is a pod's, that of its node.
    pub node: Option<IpAddr>,
}

/// Why the holder could not make one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// The dial's.
    pub id: u64,
    /// The API server passes it on to its client.
    pub reason: String,
}

/// What `kubeadm join` needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    /// The API server's address and port.
    pub endpoint: String,
    /// A bootstrap token.
    pub token: Secret,
    /// That of the CA's public key, as `sha256:…`.
    pub ca_cert_hash: String,
}

impl Join {
    /// For a shell. It has the token.
    pub fn command(&self) -> String {
        let Self { endpoint, token, ca_cert_hash } = self;
        format!(
            "kubeadm join {endpoint} --token {} --discovery-token-ca-cert-hash {ca_cert_hash}",
            token.expose()
        )
    }
}

/// What the programs have written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logs {
    /// The position to ask for next.
    pub next: u64,
    /// How many bytes before these were not kept.
    pub missed: u64,
    /// Each with its program's name, oldest first.
    pub pieces: Vec<(String, String)>,
    /// The bootstrap tokens that the runner has made, to be kept out of artifacts.
    pub secrets: Vec<Secret>,
}
