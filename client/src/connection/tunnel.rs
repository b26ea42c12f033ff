//! One machine's tunnel, and the links that it ends in.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use playpen_api::{Access, MachineInfo, PrivateKey};
use playpen_netlink::{Links, Namespace};
use playpen_tunnel::{Config, Tunnel, inner_mtu, path_mtu};
use tokio::time::sleep;

use super::options::ConnectOptions;
use crate::{Error, Result};

/// Time for seven tries, and for a node's host port to come into force.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(18);

#[derive(Debug)]
pub(super) struct MachineTunnel {
    pub access: Access,
    /// The name of the link that leads to the BMC.
    pub bmc_link: String,
    pub tunnel: Tunnel,
    endpoint: SocketAddr,
}

impl MachineTunnel {
    /// Starts the tunnel of the machine with this index. `cables` names a link for each NIC, and those are left down.
    pub async fn start(
        namespace: &Namespace,
        links: &Links,
        MachineInfo { endpoint, access, .. }: MachineInfo,
        index: usize,
        cables: &[String],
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

        let bmc_link = if index == 0 { wire_guard.interface.clone() } else { format!("bmc{index}") };
        let tun = namespace.open_tun(&bmc_link)?;
        links.disable_ipv6_autoconfiguration(tun.name()).await?;
        // A new namespace has the host's setting, by which the guest might reach its own BMC.
        links.disable_forwarding(tun.name()).await?;
        links.set_mtu(tun.name(), mtu.into()).await?;
        links.add_address(tun.name(), IpAddr::V4(wire_guard.client_address.addr()).into()).await?;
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
        let taps = cables.iter().map(|name| namespace.open_tap(name)).collect::<Result<_, _>>()?;
        let tunnel = Tunnel::start(config, socket, tun, taps)?;
        Ok(Self { access, bmc_link, tunnel, endpoint })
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
}
