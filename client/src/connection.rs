//! A network namespace with a machine's cable and its BMC in it.

use std::{
    env,
    ffi::OsStr,
    fs::{self, Permissions},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::unix::fs::PermissionsExt,
    process::Command,
    time::Duration,
};

use ipnet::Ipv4Net;
use playpen_api::{Access, Allocation, Endpoint, PrivateKey};
use playpen_netlink::{Device, Namespace};
use playpen_tunnel::{Config, Tunnel, inner_mtu, path_mtu};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::{Bmc, Error, Result};

/// The variable that names the file with the whole answer.
pub(crate) const ALLOC_VARIABLE: &str = "PLAYPEN_ALLOC";

const ALLOC_FILE: &str = "alloc.json";
const CA_FILE: &str = "redfish-ca.pem";

/// Time for four of WireGuard's tries, which are 5 s apart.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(18);

/// How long processes in the namespace have between SIGTERM and SIGKILL.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// A live tunnel to one machine, ending in a network namespace of its own that has no other way out.
///
/// It changes nothing of the host's network. Dropping it kills whatever runs in the namespace.
#[derive(Debug)]
pub struct Connection {
    namespace: Namespace,
    tunnel: Tunnel,
    access: Access,
    files: TempDir,
}

impl Connection {
    /// Connects with the private key whose public half was in the request, and waits for the handshake.
    pub async fn open(allocation: &Allocation, key: &PrivateKey) -> Result<Self> {
        let no_machine = || Error::Answer("it does not describe a machine's tunnel and BMC".into());
        let access = allocation.access.clone().ok_or_else(no_machine)?;
        let endpoint = resolve(&allocation.endpoint).await?;
        let ours =
            inner_mtu(path_mtu(endpoint).map_err(Error::system(format!("find a route to {endpoint}")))?);
        let mtu = access.wire_guard.mtu.filter(|mtu| *mtu > 0).map_or(ours, |theirs| theirs.min(ours));
        let anywhere: SocketAddr = if endpoint.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let socket = UdpSocket::bind(anywhere).map_err(Error::system("open the tunnel's UDP socket"))?;

        let namespace = Namespace::create()?;
        let (tun, tap) = make_links(&namespace, &access, mtu).await?;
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
        tokio::select! {
            () = tunnel.established() => {}
            error = tunnel.failed() => return Err(error.into()),
            () = sleep(HANDSHAKE_TIMEOUT) => return Err(Error::NoHandshake { endpoint, waited: HANDSHAKE_TIMEOUT }),
        }
        Ok(Self { files: write_files(allocation, &access)?, namespace, tunnel, access })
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
        // No proxy can be reached from in there, and curl would send even the BMC's requests to one.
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

    /// Resolves if the tunnel stops for good. A silent machine is not that.
    pub async fn failed(&self) -> Error {
        self.tunnel.failed().await.into()
    }

    /// Ends every process in the namespace, daemons too: with SIGTERM, and after 3 s with SIGKILL.
    pub async fn close(self) {
        self.namespace.close(EXIT_GRACE).await;
    }
}

async fn resolve(endpoint: &Endpoint) -> Result<SocketAddr> {
    let found = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.wire_guard_udp_port)).await;
    let addresses =
        found.map_err(Error::system(format!("look up the machine's host {:?}", endpoint.host)))?;
    // A host port is far more often forwarded for IPv4.
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| Error::Answer("its host has no address".into()))
}

async fn make_links(namespace: &Namespace, access: &Access, mtu: u16) -> Result<(Device, Device)> {
    let (links, Access { wire_guard, vxlan, network, .. }) = (namespace.links()?, access);
    links.set_up("lo").await?;

    let tun = namespace.open_tun(&wire_guard.interface)?;
    links.disable_ipv6_autoconfiguration(tun.name()).await?;
    links.set_mtu(tun.name(), mtu.into()).await?;
    links.add_address(tun.name(), wire_guard.client_address.addr().into()).await?;
    links.set_up(tun.name()).await?;
    links.add_route(tun.name(), wire_guard.server_address.addr().into()).await?;

    let tap = namespace.open_tap(&vxlan.interface)?;
    let gateway = Ipv4Net::with_netmask(network.gateway_ipv4, network.subnet_mask)
        .map_err(|_| Error::Answer(format!("{} is not a subnet mask", network.subnet_mask)))?;
    links.add_address(tap.name(), gateway).await?;
    links.set_up(tap.name()).await?;
    Ok((tun, tap))
}

fn write_files(allocation: &Allocation, access: &Access) -> Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("playpen-").permissions(private).tempdir();
    let folder = folder.map_err(Error::file(env::temp_dir()))?;
    let answer = format!("{:#}\n", serde_json::json!(allocation));
    for (name, text) in [(ALLOC_FILE, &answer), (CA_FILE, &access.redfish.cert_pem)] {
        let path = folder.path().join(name);
        fs::write(&path, text).map_err(Error::file(&path))?;
    }
    Ok(folder)
}
