//! Gives each BMC that is to be on a network its address there.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

use super::{
    answer::NetworkInfo,
    mistake::Mistake,
    plan::MachinePlan,
    spec::{BmcSpec, LabSpec},
    validation::host,
};

/// How far into a subnet the first BMC is, where there is room for that.
const FIRST_BMC: u32 = 101;

/// More than a lab can have of NICs and BMCs together.
const SEARCHED: u32 = 256;

/// By the index of a network and an address on it: who has that.
type Owners = HashMap<(usize, IpAddr), String>;

/// The NICs must have their addresses.
pub(super) fn place(
    lab: &LabSpec,
    networks: &[NetworkInfo],
    machines: &mut [MachinePlan],
) -> Result<(), Mistake> {
    let mut owners = owners(networks, machines);
    let mut machines = Vec::from_iter(machines.iter_mut().zip(lab.members()));
    // Those that name an address choose first.
    machines.sort_by_key(|(machine, _)| machine.spec.bmc.address.is_none());
    for (machine, (entry, copy)) in machines {
        let refuse =
            |key: &str, problem: String| Mistake::new(format!("machines[{entry}].bmc.{key}"), problem);
        let Some(index) =
            network_of(&machine.spec.bmc, networks).map_err(|problem| refuse("network", problem))?
        else {
            continue;
        };
        let NetworkInfo { name, gateways, .. } = &networks[index];
        let Some(first) = gateways.first() else {
            // The bridge will give a subnet.
            if lab.networks[index].bridge.is_some() && lab.networks[index].subnet.is_none() {
                continue;
            }
            return Err(refuse(
                "network",
                format!("{name} has no subnet for the BMC's address; give it one"),
            ));
        };
        let address = match machine.spec.bmc.address {
            Some(given) => {
                within(gateways, count_up(given, copy)).map_err(|problem| refuse("address", problem))?
            }
            None => free_address(*first, |address| !owners.contains_key(&(index, address)))
                .ok_or_else(|| refuse("network", format!("{} has no address left for it", first.trunc())))?,
        };
        if let Some(owner) = owners.insert((index, address.addr()), format!("the BMC of {}", machine.name)) {
            return Err(refuse("address", format!("{} is that of {owner}; choose another", address.addr())));
        }
        machine.bmc = Some((name.clone(), address));
    }
    Ok(())
}

fn owners(networks: &[NetworkInfo], machines: &[MachinePlan]) -> Owners {
    let mut owners = Owners::new();
    for (index, network) in networks.iter().enumerate() {
        owners.extend(network.gateways.iter().map(|gateway| ((index, gateway.addr()), "the gateway".into())));
        for machine in machines {
            let nics = machine.nics.iter().filter(|nic| nic.network == network.name);
            let owned = |address: &IpAddr| ((index, *address), format!("a NIC of {}", machine.name));
            owners.extend(nics.flat_map(|nic| &nic.addresses).map(owned));
        }
    }
    owners
}

/// The one that it names, or else the one that has its address.
fn network_of(bmc: &BmcSpec, networks: &[NetworkInfo]) -> Result<Option<usize>, String> {
    if let Some(name) = &bmc.network {
        return NetworkInfo::find(networks, Some(name)).map(Some).map_err(|error| error.to_string());
    }
    let Some(address) = bmc.address else { return Ok(None) };
    let has_it = |network: &NetworkInfo| network.gateways.iter().any(|gateway| gateway.contains(&address));
    let may_get_it = |network: &NetworkInfo| network.external && network.gateways.is_empty();
    let found = networks.iter().position(has_it).or(networks.iter().position(may_get_it));
    found.map(Some).ok_or_else(|| format!("no network's subnet has {address}"))
}

fn within(gateways: &[IpNet], address: IpAddr) -> Result<IpNet, String> {
    let subnet = gateways.iter().find(|subnet| subnet.network() < address && address < subnet.broadcast());
    subnet.map(|subnet| IpNet::new_assert(address, subnet.prefix_len())).ok_or_else(|| {
        let subnets = Vec::from_iter(gateways.iter().map(|gateway| gateway.trunc().to_string()));
        format!("{address} is not a host of {}", subnets.join(" or "))
    })
}

fn free_address(subnet: IpNet, is_free: impl Fn(IpAddr) -> bool) -> Option<IpNet> {
    let mut hosts = (FIRST_BMC..SEARCHED).chain(1..FIRST_BMC).filter_map(|offset| host(subnet, offset));
    hosts.find(|address| is_free(*address)).map(|address| IpNet::new_assert(address, subnet.prefix_len()))
}

fn count_up(first: IpAddr, steps: u8) -> IpAddr {
    match first {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits().saturating_add(steps.into())).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().saturating_add(steps.into())).into(),
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        lab::{LabSpec, Layout},
        runner::RunnerSettings,
    };

    fn addresses(networks: &str, machines: &str) -> Result<String, String> {
        let lab = LabSpec::read(format!("{{networks: [{networks}], machines: [{machines}]}}").as_bytes());
        let layout = lab
            .and_then(|lab| Layout::of(&lab, &RunnerSettings::default()))
            .map_err(|error| error.to_string())?;
        let places = layout.machines.iter().filter_map(|machine| machine.bmc.as_ref());
        Ok(Vec::from_iter(places.map(|(network, address)| format!("{network} {address}"))).join(", "))
    }

    #[test]
    fn a_bmc_gets_the_address_that_it_names_or_a_free_one() {
        let two = "{name: a, subnet: 10.1.0.0/24}, {name: b, subnet: ['fd00::/64', 10.2.0.0/29]}";
        for (networks, machines, expected) in [
            (
                two,
                "{bmc: {network: a}}, {count: 2, bmc: {address: 10.1.0.101}}",
                "a 10.1.0.103/24, a 10.1.0.101/24, a 10.1.0.102/24",
            ),
            (
                two,
                "{bmc: {address: 'fd00::65'}}, {nics: [{network: b}], bmc: {network: B}}, {}",
                "b fd00::65/64, b 10.2.0.3/29",
            ),
            (
                "{name: podman, subnet: 10.88.0.1/16, external: true}",
                "{bmc: {network: podman}}",
                "podman 10.88.0.101/16",
            ),
            ("{name: a, bridge: br0}", "{bmc: {address: 10.9.9.9}}", ""),
        ] {
            assert_eq!(addresses(networks, machines).as_deref(), Ok(expected), "{machines}");
        }
    }

    #[test]
    fn an_address_that_is_taken_or_elsewhere_is_refused() {
        let networks = "{name: a, subnet: 10.1.0.254/24, external: true}, {name: bare, subnet: none}";
        for (bmc, expected) in [
            ("address: 10.1.0.254", "address: 10.1.0.254 is that of the gateway"),
            ("address: 10.1.0.9", "address: 10.1.0.10 is that of a NIC of machine0"),
            ("address: 10.1.0.0", "address: 10.1.0.0 is not a host of 10.1.0.0/24"),
            ("address: 10.1.0.7/24", "is not an IP address without a prefix"),
            ("address: 10.5.0.7", "network: no network's subnet has 10.5.0.7"),
            ("network: bare", "network: bare has no subnet"),
        ] {
            let error = addresses(networks, &format!("{{count: 2, bmc: {{{bmc}}}}}")).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
