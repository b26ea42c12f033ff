//! An answer as a configuration for stock WireGuard.

use playpen_api::{Access, Allocation, PrivateKey, names};

use crate::{
    ConnectOptions, Error, Result,
    answer::{gateway, machine_of},
    connection::endpoint::host_name,
};

/// A file for `wg-quick` that brings up the tunnel and the machine's cable. Without `key` it leaves that line to
/// fill in. Of `options`, it can express only the endpoint and the MTU.
pub fn wg_quick(
    allocation: &Allocation,
    key: Option<&PrivateKey>,
    options: &ConnectOptions,
) -> Result<String> {
    let has_ports =
        !options.forward.is_empty() || !options.publish.is_empty() || options.control_plane.is_some();
    if options.egress || options.pcap.is_some() || has_ports {
        return Err(Error::Option("wg-quick takes no option but the endpoint and the MTU".into()));
    }
    if allocation.machines.len() > 1 {
        return Err(Error::Option(
            "wg-quick carries one machine's cable; connect to several with Playpen".into(),
        ));
    }
    let Access { wire_guard, vxlan, network, .. } = machine_of(allocation)?;
    // wg-quick gives these lines to a shell, as root.
    let unfit = |what, text: &str| Error::Answer(format!("{text:?} cannot be {what}"));
    let link = Some(&vxlan.interface).filter(|name| names::is_plain(name));
    let link = link.ok_or_else(|| unfit("an interface's name", &vxlan.interface))?;
    let (host, port) = options.endpoint.apply(&allocation.endpoint);
    let host = match host_name(host).ok_or_else(|| unfit("a host", host))? {
        ipv6 if ipv6.contains(':') => format!("[{ipv6}]"),
        host => host.to_owned(),
    };

    let key = key.map_or("# PrivateKey = the one whose public key you sent".to_owned(), |key| {
        format!("PrivateKey = {}", key.to_secret().expose())
    });
    let mtu = options.checked_mtu()?.or(wire_guard.mtu).filter(|mtu| *mtu > 0);
    let mtu = mtu.map(|mtu| format!("MTU = {mtu}\n")).unwrap_or_default();
    Ok(format!(
        "[Interface]
{key}
Address = {address}
{mtu}# The machine's cable. With no device named, VXLAN takes full frames, and fragments them in the tunnel.
PostUp = ip link add name {link} mtu 1500 type vxlan id {vni} local {local} remote {remote} dstport {vxlan_port}
PostUp = ip address add {gateway} dev {link}
PostUp = ip link set dev {link} up
PreDown = ip link delete dev {link}

[Peer]
PublicKey = {peer}
Endpoint = {host}:{port}
AllowedIPs = {server}/32
PersistentKeepalive = 10",
        address = wire_guard.client_address,
        vni = vxlan.vni,
        local = vxlan.client_address,
        remote = vxlan.server_address,
        vxlan_port = vxlan.udp_port,
        gateway = gateway(network)?,
        peer = wire_guard.server_public_key,
        server = wire_guard.server_address.addr(),
    ))
}
