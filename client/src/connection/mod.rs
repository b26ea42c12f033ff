//! A network namespace with a machine's cable and its BMC in it.

mod egress;
pub(crate) mod endpoint;
mod mapping;
mod options;
pub(crate) mod ports;
mod preparation;

use std::{
    env, ffi::OsStr, future::pending, net::SocketAddr, path::PathBuf, process::Command, sync::Arc,
    time::Duration,
};

use playpen_api::{Access, Allocation, PrivateKey};
use playpen_netlink::Namespace;
use playpen_tunnel::{Capture, Tunnel};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

pub(crate) use self::preparation::{Preparation, gateway, machine_of};
use self::{egress::Egress, ports::Ports};
pub use self::{endpoint::EndpointOverride, mapping::PortMapping, options::ConnectOptions};
use crate::{Bmc, Error, Result};

/// The variable that names the file with the whole answer.
pub(crate) const ALLOC_VARIABLE: &str = "PLAYPEN_ALLOC";

const ALLOC_FILE: &str = "alloc.json";
const CA_FILE: &str = "redfish-ca.pem";

/// How long processes in the namespace have between SIGTERM and SIGKILL.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// A live tunnel to one machine, ending in a network namespace of its own that has no other way out unless asked.
///
/// It changes nothing of the host's network. Dropping it kills whatever runs in the namespace.
#[derive(Debug)]
pub struct Connection {
    namespace: Arc<Namespace>,
    tunnel: Tunnel,
    access: Access,
    files: TempDir,
    egress: Option<Egress>,
    capture: Option<(PathBuf, Capture)>,
    forwarded: Vec<SocketAddr>,
    published: Vec<SocketAddr>,
    ports: Ports,
}

impl Connection {
    /// Connects with the private key whose public half was in the request, and waits for the handshake.
    pub async fn open(allocation: &Allocation, key: &PrivateKey) -> Result<Self> {
        Self::open_with(allocation, key, &ConnectOptions::default()).await.map_err(Error::without_diagnosis)
    }

    /// As [`open`](Self::open), with options. If no handshake comes, the error is [`Error::Handshake`].
    pub async fn open_with(
        allocation: &Allocation,
        key: &PrivateKey,
        options: &ConnectOptions,
    ) -> Result<Self> {
        Preparation::new(options).await?.connect(allocation, key).await
    }

    /// A command that will run in the namespace, with the `PLAYPEN_…` variables that describe the machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Access { vxlan, network, redfish, wire_guard, .. } = &self.access;
        let mut command = Command::new(program);
        self.namespace.enter(&mut command);
        command
            .env("PLAYPEN_INTERFACE", &vxlan.interface)
            .env("PLAYPEN_GATEWAY_IP", network.gateway_ipv4.to_string())
            .env("PLAYPEN_GUEST_IP", network.guest_ipv4.to_string())
            .env("PLAYPEN_GUEST_MAC", network.guest_mac.to_string())
            .env("PLAYPEN_REDFISH_URL", &redfish.url)
            .env("PLAYPEN_REDFISH_USERNAME", &redfish.username)
            .env("PLAYPEN_REDFISH_PASSWORD", redfish.password.expose())
            .env("PLAYPEN_REDFISH_CA", self.files.path().join(CA_FILE))
            .env(ALLOC_VARIABLE, self.files.path().join(ALLOC_FILE));
        if let Some(egress) = &self.egress {
            egress.equip(&mut command);
        }
        // No proxy can reach the machine, and curl would send even the BMC's requests to one.
        let is_set = |name: &str| env::var_os(name).or(env::var_os(name.to_uppercase())).is_some();
        if ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(is_set) {
            let inherited = env::var("no_proxy").or_else(|_| env::var("NO_PROXY")).unwrap_or_default();
            let (bmc, guest, gateway) =
                (wire_guard.server_address.addr(), network.guest_ipv4, network.gateway_ipv4);
            if inherited != "*" {
                let hosts = format!("{bmc},{guest},{gateway},{inherited}");
                command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.trim_end_matches(','))));
            }
        }
        command
    }

    /// The machine's BMC.
    pub fn bmc(&self) -> Result<Bmc<'_>> {
        Bmc::new(&self.access.redfish, Some(&self.namespace))
    }

    /// The namespace, for a harness that opens sockets of its own on the machine's link.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Where each of [`ConnectOptions::forward`] listens in the namespace, in that order.
    pub fn forwarded(&self) -> &[SocketAddr] {
        &self.forwarded
    }

    /// Where each of [`ConnectOptions::publish`] listens on this host, in that order.
    pub fn published(&self) -> &[SocketAddr] {
        &self.published
    }

    /// Resolves if the tunnel or the way out stops for good. A silent machine is not that.
    pub async fn failed(&self) -> Error {
        let egress = async {
            match &self.egress {
                Some(egress) => egress.failed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            error = self.tunnel.failed() => error.into(),
            error = egress => error,
        }
    }

    /// Ends every process in the namespace, daemons too: with SIGTERM, and after 3 s with SIGKILL.
    ///
    /// Connections through its ports then have 3 s to finish. If frames are missing from a recording, it logs a
    /// warning.
    pub async fn close(self) {
        self.namespace.end_processes(EXIT_GRACE).await;
        self.ports.close(EXIT_GRACE).await;
        let Some((path, capture)) = self.capture else { return };
        let flaw = match spawn_blocking(|| capture.finish()).await.unwrap_or_else(|lost| Err(lost.into())) {
            Ok(counts) if counts.dropped == 0 => return,
            Ok(counts) => format!("{} frames came faster than it took them", counts.dropped),
            Err(error) => error.to_string(),
        };
        tracing::warn!("the recording {path:?} is not whole: {flaw}");
    }
}
