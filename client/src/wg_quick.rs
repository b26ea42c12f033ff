//! An answer as a configuration for stock WireGuard.

use std::{collections::HashSet, fmt::Write};

use playpen_api::{Access, Allocation, MachineInfo, PrivateKey, lab::NetworkInfo, names};

use crate::{ConnectOptions, Error, Result, answer::Wiring, connection::endpoint::host_name};

/// The most that VXLAN carries in one IPv4 packet. A switch drops in silence what one of its ports is too narrow for.
const PORT_MTU: u16 = 65_485;

/// Every group of link-local frames, such as LLDP and LACP, that Linux lets a bridge forward.
const FORWARDED_GROUPS: &str = "0xfffd";

/// A file for `wg-quick` that brings up one tunnel to all the machines, and their networks. Without `key` it leaves
/// that line to fill in. Of `options`, it can express only the endpoint and the MTU.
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
    let wiring = Wiring::of(allocation)?;
    if !options.bridges.is_empty() || wiring.machines.iter().any(|machine| machine.bmc.is_some()) {
        return Err(Error::Option(
            "wg-quick cannot join a host's bridge or put a BMC on a network; use `playpen up`".into(),
        ));
    }
    let machines = allocation.all_machines();
    options.check_for(machines.len())?;
    let mut ports = HashSet::new();
    if !machines.iter().all(|machine| ports.insert(machine.access.vxlan.udp_port)) {
        return Err(Error::Option(
            "Linux cannot tell these machines' cables apart; claim them anew, or use Playpen".into(),
        ));
    }

    let key = key.map_or("# PrivateKey = the one whose public key you sent".to_owned(), |key| {
        format!("PrivateKey = {}", key.to_secret().expose())
    });
    let tunnels = || machines.iter().map(|machine| &machine.access.wire_guard);
    let addresses = Vec::from_iter(tunnels().map(|tunnel| tunnel.client_address.to_string())).join(", ");
    let theirs = tunnels().filter_map(|tunnel| tunnel.mtu).filter(|mtu| *mtu > 0).min();
    let mtu = options.checked_mtu()?.or(theirs).map(|mtu| format!("MTU = {mtu}\n")).unwrap_or_default();
    let links = links(&wiring, &machines)?;
    let peers: String = machines.iter().map(|machine| peer(machine, options)).collect::<Result<_>>()?;
    Ok(format!("[Interface]\n{key}\nAddress = {addresses}\n{mtu}{links}{peers}").trim_end().into())
}

/// wg-quick gives lines to a shell, as root.
fn unfit(what: &str, text: &str) -> Error {
    Error::Answer(format!("{text:?} cannot be {what}"))
}

fn links(wiring: &Wiring, machines: &[MachineInfo]) -> Result<String> {
    if let Some(network) = wiring.networks.iter().find(|network| !names::is_plain(&network.name)) {
        return Err(unfit("an interface's name", &network.name));
    }
    let mut up = Vec::new();
    let mut made = Vec::new();
    for (index, (machine, hardware)) in machines.iter().zip(&wiring.machines).enumerate() {
        let vxlan = &machine.access.vxlan;
        let ends = format!(
            "local {} remote {} dstport {}",
            vxlan.client_address, vxlan.server_address, vxlan.udp_port
        );
        let mtu = if wiring.is_direct { wiring.networks[0].mtu } else { PORT_MTU };
        for (nic, vni) in hardware.nics.iter().map(|nic| nic.vni).enumerate() {
            let link = wiring.link(index, nic);
            up.push(format!("link add name {link} mtu {mtu} type vxlan id {vni} {ends}"));
            made.push(link);
        }
    }
    for network @ NetworkInfo { name, gateways, mtu, .. } in &wiring.networks {
        if !wiring.is_direct {
            up.push(format!("link add name {name} type bridge mcast_snooping 0"));
            made.push(name.clone());
            for port in wiring.ports(network) {
                up.push(format!("link set dev {port} master {name} addrgenmode none"));
                up.push(format!(
                    "link set dev {port} up type bridge_slave group_fwd_mask {FORWARDED_GROUPS}"
                ));
            }
            up.push(format!("link set dev {name} mtu {mtu}"));
        }
        for gateway in gateways.iter().filter(|_| !network.external) {
            up.push(format!(
                "address add {gateway} dev {name}{}",
                if gateway.addr().is_ipv6() { " nodad" } else { "" }
            ));
        }
        up.push(format!("link set dev {name} up"));
    }

    let mut lines =
        "# The cables. With no device named, VXLAN takes full frames, and fragments them in the tunnel.\n"
            .to_owned();
    up.iter().for_each(|command| _ = writeln!(lines, "PostUp = ip {command}"));
    made.iter().for_each(|link| _ = writeln!(lines, "PreDown = ip link delete dev {link}"));
    Ok(lines)
}

fn peer(MachineInfo { endpoint, access, .. }: &MachineInfo, options: &ConnectOptions) -> Result<String> {
    let Access { wire_guard, .. } = access;
    let (host, port) = options.endpoint.apply(endpoint);
    let host = match host_name(host).ok_or_else(|| unfit("a host", host))? {
        ipv6 if ipv6.contains(':') => format!("[{ipv6}]"),
        host => host.to_owned(),
    };
    Ok(format!(
        "\n[Peer]\nPublicKey = {}\nEndpoint = {host}:{port}\nAllowedIPs = {}/32\nPersistentKeepalive = 10\n",
        wire_guard.server_public_key,
        wire_guard.server_address.addr(),
    ))
}
