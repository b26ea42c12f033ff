//! Makes a [`Connection`] in two steps, so that what is wrong with this host shows before a machine is claimed.

use std::{
    env,
    fs::{self, Permissions},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use ipnet::Ipv4Net;
use playpen_api::{Access, Allocation, GuestNetwork, PrivateKey};
use playpen_netlink::{Device, Links, Namespace};
use playpen_tunnel::{Config, Tunnel, inner_mtu, path_mtu};
use tempfile::TempDir;
use tokio::{fs::File, time::sleep};

use super::{
    ALLOC_FILE, CA_FILE, ConnectOptions, Connection,
    egress::Egress,
    ports::{Ports, Published},
};
use crate::{Error, Result};

/// Time for seven tries, and for a node's host port to come into force.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(18);

/// All of a connection that does not depend on the machine.
pub(crate) struct Preparation<'a> {
    options: &'a ConnectOptions,
    namespace: Namespace,
    links: Links,
    files: TempDir,
    ports: Ports,
    /// `None` for those that name an address, which may not be there yet.
    forwarded: Vec<Option<SocketAddr>>,
    published: Vec<Published>,
    egress: Option<Egress>,
    recording: Option<fs::File>,
}

impl<'a> Preparation<'a> {
    pub async fn new(options: &'a ConnectOptions) -> Result<Self> {
        options.checked_mtu()?;
        options.endpoint.check().await?;
        playpen_netlink::check_tun()?;
        let published = options.publish.iter().map(Published::open).collect::<Result<_>>()?;
        let namespace = Namespace::create()?;
        let links = namespace.links()?;
        links.set_up("lo").await?;
        let mut ports = Ports::default();
        let early = options
            .forward
            .iter()
            .map(|port| port.address.is_none().then(|| ports.forward(&namespace, port)));
        let forwarded = early.map(Option::transpose).collect::<Result<_>>()?;

        let private = Permissions::from_mode(0o700);
        let files = tempfile::Builder::new().prefix("playpen-").permissions(private).tempdir();
        let files = files.map_err(Error::file(env::temp_dir()))?;
        let egress = if options.egress { Some(Egress::start(&namespace, files.path()).await?) } else { None };
        let recording = match &options.pcap {
            Some(path) => Some(open_recording(path).await?),
            None => None,
        };
        Ok(Self { options, namespace, links, files, ports, forwarded, published, egress, recording })
    }

    pub async fn connect(self, allocation: &Allocation, key: &PrivateKey) -> Result<Connection> {
        let Self { options, namespace, links, files, mut ports, forwarded, published, egress, recording } =
            self;
        let access = machine_of(allocation)?;
        let endpoint = options.endpoint.resolve(&allocation.endpoint).await?;
        let ours = inner_mtu(path_mtu(endpoint).map_err(Error::system(format!(
            "find a route to the machine at {endpoint}, which `--endpoint` overrides"
        )))?);
        let theirs = access.wire_guard.mtu.filter(|mtu| *mtu > 0);
        let mtu = options.mtu.unwrap_or(theirs.map_or(ours, |theirs| theirs.min(ours)));
        let anywhere: IpAddr =
            if endpoint.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((anywhere, 0)).map_err(Error::system("open the tunnel's UDP socket"))?;

        let (tun, tap) = make_links(&namespace, &links, access, mtu).await?;
        let config = Config {
            private_key: key.to_bytes(),
            peer_public_key: access.wire_guard.server_public_key.to_bytes(),
            endpoint: Some(endpoint),
            local_address: access.wire_guard.client_address.addr(),
            peer_address: access.wire_guard.server_address.addr(),
            vni: access.vxlan.vni,
            vxlan_port: access.vxlan.udp_port,
            mtu,
        };
        let tunnel = Tunnel::start(config, socket, tun, tap)?;
        let capture = options.pcap.clone().zip(recording.map(|file| tunnel.capture(file)).transpose()?);

        // The rest is done while the handshake is under way.
        write_files(files.path(), allocation, access)?;
        if let Some(egress) = &egress {
            egress.share(&links, access, gateway(&access.network)?).await?;
        }
        let forwarded = forwarded.into_iter().zip(&options.forward);
        let forwarded =
            forwarded.map(|(open, port)| open.map_or_else(|| ports.forward(&namespace, port), Ok));
        let forwarded = forwarded.collect::<Result<_>>()?;
        tokio::select! {
            () = tunnel.established() => {}
            error = tunnel.failed() => return Err(error.into()),
            () = sleep(HANDSHAKE_TIMEOUT) => {
                let cause = tunnel.diagnostics().likely_cause();
                return Err(Error::Handshake { endpoint, waited: HANDSHAKE_TIMEOUT, cause });
            }
        }
        let (namespace, access) = (Arc::new(namespace), access.clone());
        let published = published.into_iter().map(|port| ports.publish(port, &namespace, &access)).collect();
        Ok(Connection { namespace, tunnel, access, files, egress, capture, forwarded, published, ports })
    }
}

pub(crate) fn machine_of(allocation: &Allocation) -> Result<&Access> {
    let none = || Error::Answer("it does not describe a machine's tunnel and BMC".into());
    allocation.access.as_ref().ok_or_else(none)
}

/// Our address on the guest's link.
pub(crate) fn gateway(network: &GuestNetwork) -> Result<Ipv4Net> {
    Ipv4Net::with_netmask(network.gateway_ipv4, network.subnet_mask)
        .map_err(|_| Error::Answer(format!("{} is not a subnet mask", network.subnet_mask)))
}

/// Only its owner may read a new one, as a provisioner sends secrets. A named pipe waits here for its reader.
async fn open_recording(path: &Path) -> Result<fs::File> {
    let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(path).await;
    Ok(opened.map_err(Error::file(path))?.into_std().await)
}

async fn make_links(
    namespace: &Namespace,
    links: &Links,
    access: &Access,
    mtu: u16,
) -> Result<(Device, Device)> {
    let Access { wire_guard, vxlan, network, .. } = access;
    let tun = namespace.open_tun(&wire_guard.interface)?;
    links.disable_ipv6_autoconfiguration(tun.name()).await?;
    // A new namespace has the host's setting, by which the guest might reach its own BMC.
    links.disable_forwarding(tun.name()).await?;
    links.set_mtu(tun.name(), mtu.into()).await?;
    links.add_address(tun.name(), wire_guard.client_address.addr().into()).await?;
    links.set_up(tun.name()).await?;
    links.add_route(tun.name(), wire_guard.server_address.addr().into()).await?;

    let tap = namespace.open_tap(&vxlan.interface)?;
    links.add_address(tap.name(), gateway(network)?).await?;
    links.set_up(tap.name()).await?;
    Ok((tun, tap))
}

fn write_files(folder: &Path, allocation: &Allocation, access: &Access) -> Result<()> {
    let answer = format!("{:#}\n", serde_json::json!(allocation));
    for (name, text) in [(ALLOC_FILE, &answer), (CA_FILE, &access.redfish.cert_pem)] {
        let path = folder.join(name);
        fs::write(&path, text).map_err(Error::file(&path))?;
    }
    Ok(())
}
