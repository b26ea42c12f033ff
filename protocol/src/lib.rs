//! What the operator and a runner say to each other. No other program may depend on it.
//!
//! A runner is started with a [`RunnerSpec`] in its environment. It then serves the control API over
//! TLS, to clients whose certificate the operator's CA signed:
//!
//! | Request | Body | Answer |
//! |---|---|---|
//! | `GET` [`IDENTITY_PATH`] | | [`Identity`] |
//! | `PUT` [`CLAIM_PATH`] | [`Bind`] | [`Bound`]; 409 if it belongs to another claim, and 422 if no runner like it can make the machine |
//!
//! The types here are those of a machine, and [`control_plane`] has those of the other kind of runner.
//!
//! Refusals are plain text. Runners outlive operators, so a field may be added, but one that the last release
//! needs must still be sent.

pub mod control_plane;

use std::{net::SocketAddr, path::PathBuf};

use playpen_api::{
    Access, Architecture, PublicKey, Secret,
    lab::{HardwareInfo, MachinePlan, NetworkInfo},
    runner::RunnerSettings,
};
use serde::{Deserialize, Serialize};

/// The variable that holds the [`RunnerSpec`], as JSON.
pub const SPEC_VARIABLE: &str = "PLAYPEN_RUNNER_SPEC";

/// The variable that holds the UID of the runner's pod.
pub const POD_UID_VARIABLE: &str = "PLAYPEN_POD_UID";

/// The variable that holds the address of the runner's pod, on which alone it serves the operator.
pub const POD_IP_VARIABLE: &str = "PLAYPEN_POD_IP";

/// The variable that holds the [`LocalLaunch`], as JSON. It is not set in a pod.
pub const LOCAL_VARIABLE: &str = "PLAYPEN_RUNNER_LOCAL";

/// A pod's port for the control API.
pub const CONTROL_PORT: u16 = 9443;

/// A pod's plain port for `/healthz` and `/readyz`: a kubelet has no client certificate.
pub const PROBE_PORT: u16 = 8080;

/// Where a runner says who it is.
pub const IDENTITY_PATH: &str = "/v1/identity";

/// Where a runner is given to a claim.
pub const CLAIM_PATH: &str = "/v1/claim";

/// Everything that a runner needs in order to start. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunnerSpec {
    /// The architecture of its machine.
    pub architecture: Architecture,
    /// The certificate, in PEM, of the only CA whose clients it obeys.
    #[serde(rename = "operatorCA")]
    pub operator_ca: String,
    /// Its machine and its addresses.
    pub settings: RunnerSettings,
}

impl RunnerSpec {
    /// A spec from its parts.
    pub fn new(architecture: Architecture, operator_ca: String, settings: RunnerSettings) -> Self {
        Self { architecture, operator_ca, settings }
    }
}

/// Tells a runner that it is a child process and not a pod.
///
/// It binds its sockets where it was started, moves into a network namespace of its own, writes a
/// [`LocalReport`] line to stdout when it is ready and when it fails, and exits when its stdin closes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LocalLaunch {
    /// Where to bind the tunnel's socket, or a control plane's listener. Port 0 is any free one.
    pub tunnel_address: SocketAddr,
    /// An empty folder for the machine's files, which the runner removes when it exits.
    pub work_dir: PathBuf,
}

impl LocalLaunch {
    /// A launch from its parts.
    pub fn new(tunnel_address: SocketAddr, work_dir: PathBuf) -> Self {
        Self { tunnel_address, work_dir }
    }
}

/// How a child runner is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum LocalReport {
    /// It can be claimed and powered on.
    Ready {
        /// The port of the tunnel's socket, or of a control plane's listener.
        tunnel_port: u16,
        /// Where the control API listens, on loopback.
        control_address: SocketAddr,
    },
    /// It is about to exit, for this reason.
    Failed(String),
}

/// A runner's public identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Identity {
    /// The UID of its pod. Pod addresses are reused, so the operator checks it.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    /// Its WireGuard key.
    pub public_key: PublicKey,
    /// The certificate of its control API and its BMC, in PEM.
    pub certificate: String,
}

impl Identity {
    /// An identity from its parts.
    pub fn new(pod_uid: String, public_key: PublicKey, certificate: String) -> Self {
        Self { pod_uid, public_key, certificate }
    }
}

/// Gives a runner to a claim, for the rest of its life. Repeating it gives the same answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Bind {
    /// The UID of the claim.
    #[serde(rename = "claimUID")]
    pub claim_uid: String,
    /// The only key that the tunnel will answer.
    pub client_public_key: PublicKey,
    /// The machine's place in its claim, which decides its addresses.
    pub member_index: u8,
    /// What to make. Without it, the runner makes the machine of its settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// Without it, the runner loads no memory that is uploaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_trust: Option<SnapshotTrust>,
}

/// Whose saved memory a runner may load. QEMU trusts what it loads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotTrust {
    /// With which every runner of the server signs what it exports.
    pub key: Secret,
    /// Whether anybody's will do, as the server is its one caller's own.
    pub takes_any: bool,
}

/// One machine of a lab.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The machine. It may hold a password.
    pub machine: MachinePlan,
    /// All of the lab's.
    pub networks: Vec<NetworkInfo>,
}

/// A runner's answer to a [`Bind`]. One of 0.1.0 gives only `access`, and has passed over any order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    /// Its tunnel and its BMC.
    #[serde(flatten)]
    pub access: Access,
    /// What it has made.
    #[serde(default)]
    pub hardware: Option<HardwareInfo>,
    /// The networks, as it was first told them.
    #[serde(default)]
    pub networks: Vec<NetworkInfo>,
}

impl Bind {
    /// A bind from its parts.
    pub fn new(claim_uid: String, client_public_key: PublicKey, member_index: u8) -> Self {
        Self { claim_uid, client_public_key, member_index, order: None, snapshot_trust: None }
    }
}
