//! One machine's tunnel, and the two links that it ends in.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use playpen_api::{Access, MachineInfo, PrivateKey};
use playpen_netlink::{Links, Namespace};
use playpen_tunnel::{Capture, Config, Tunnel, inner_mtu, path_mtu};
use tokio::{fs::File, task::spawn_blocking, time::sleep};

use super::options::ConnectOptions;
use crate::{Error, Result};

/// Time for seven tries, and for a node's host port to come into force.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(18);

#[derive(Debug)]
pub(super) struct Cable {
    pub access: Access,
    pub names: Names,
    pub tunnel: Tunnel,
    endpoint: SocketAddr,
    capture: Option<(PathBuf, Capture)>,
}

/// The names of a cable's links.
#[derive(Debug)]
pub(super) struct Names {
    /// The one that leads to the BMC.
    pub ip: String,
    /// The one that carries the machine's frames.
    pub ethernet: String,
}

impl Names {
    /// A lone machine has the names of its answer. Of several, that of the guests' link goes to their switch.
    pub fn of(access: &Access, index: usize, count: usize) -> Self {
        Self {
            ip: if index == 0 { access.wire_guard.interface.clone() } else { format!("bmc{index}") },
            ethernet: if count == 1 { access.vxlan.interface.clone() } else { format!("machine{index}") },
        }
    }
}

/// A file that is open for a recording.
pub(super) struct Recording(PathBuf, fs::File);

impl Recording {
    /// Only its owner may read it, as a provisioner sends secrets. A named pipe waits here for its reader.
    pub async fn open(first: &Path, machine: usize) -> Result<Self> {
        let path = match (machine, first.extension()) {
            (0, _) => first.to_owned(),
            (_, Some(extension)) => first.with_extension(machine.to_string()).with_added_extension(extension),
            (_, None) => first.with_added_extension(machine.to_string()),
        };
        let open = async {
            let file =
                File::options().write(true).create(true).truncate(false).mode(0o600).open(&path).await?;
            let found = file.metadata().await?;
            // A pipe or a device is not ours to change. A file that cannot be made private keeps what it has.
            if found.is_file() {
                if found.mode() & 0o077 != 0 {
                    file.set_permissions(fs::Permissions::from_mode(0o600)).await.map_err(|error| {
                        io::Error::other(format!(
                            "others may read it, and its mode cannot be changed: {error}"
                        ))
                    })?;
                }
                file.set_len(0).await?;
            }
            io::Result::Ok(file.into_std().await)
        };
        let file = open.await.map_err(Error::file(&path))?;
        Ok(Self(path, file))
    }
}

impl Cable {
    /// Starts the tunnel. The link for the machine's frames is left down, and without an address.
    pub async fn plug(
        namespace: &Namespace,
        links: &Links,
        MachineInfo { endpoint, access, .. }: MachineInfo,
        names: Names,
        key: &PrivateKey,
        options: &ConnectOptions,
    ) -> Result<Self> {
        let endpoint = options.endpoint.resolve(&endpoint).await?;
        let ours = inner_mtu(path_mtu(endpoint).map_err(Error::system(format!(
            "find a route to the machine at {endpoint}, which `--endpoint` overrides"
        )))?);
        let Access { wire_guard, vxlan, .. } = &access;
        let theirs = wire_guard.mtu.filter(|mtu| *mtu > 0);
        let mtu = options.mtu.unwrap_or(theirs.map_or(ours, |theirs| theirs.min(ours)));
        let anywhere: IpAddr =
            if endpoint.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((anywhere, 0)).map_err(Error::system("open the tunnel's UDP socket"))?;

        let tun = namespace.open_tun(&names.ip)?;
        links.disable_ipv6_autoconfiguration(tun.name()).await?;
        // A new namespace has the host's setting, by which the guest might reach its own BMC.
        links.disable_forwarding(tun.name()).await?;
        links.set_mtu(tun.name(), mtu.into()).await?;
        links.add_address(tun.name(), wire_guard.client_address.addr().into()).await?;
        links.set_up(tun.name()).await?;
        links.add_route(tun.name(), wire_guard.server_address.addr().into()).await?;

        let config = Config {
            private_key: key.to_bytes(),
            peer_public_key: wire_guard.server_public_key.to_bytes(),
            endpoint: Some(endpoint),
            local_address: wire_guard.client_address.addr(),
            peer_address: wire_guard.server_address.addr(),
            vni: vxlan.vni,
            vxlan_port: vxlan.udp_port,
            mtu,
        };
        let tunnel = Tunnel::start(config, socket, tun, namespace.open_tap(&names.ethernet)?)?;
        Ok(Self { access, names, tunnel, endpoint, capture: None })
    }

    pub fn record(&mut self, Recording(path, file): Recording) -> Result<()> {
        self.capture = Some((path, self.tunnel.capture(file)?));
        Ok(())
    }

    pub async fn handshake(&self) -> Result<()> {
        tokio::select! {
            () = self.tunnel.established() => Ok(()),
            error = self.tunnel.failed() => Err(error.into()),
            () = sleep(HANDSHAKE_TIMEOUT) => {
                let cause = self.tunnel.diagnostics().likely_cause();
                Err(Error::Handshake { endpoint: self.endpoint, waited: HANDSHAKE_TIMEOUT, cause })
            }
        }
    }

    /// Finishes the recording, if there is one, and warns if frames are missing from it.
    pub async fn unplug(self) {
        let Some((path, capture)) = self.capture else { return };
        let flaw = match spawn_blocking(|| capture.finish()).await.unwrap_or_else(|lost| Err(lost.into())) {
            Ok(counts) if counts.dropped == 0 => return,
            Ok(counts) => format!("{} frames came faster than it took them", counts.dropped),
            Err(error) => error.to_string(),
        };
        tracing::warn!("the recording {path:?} is not whole: {flaw}");
    }
}
