//! Gives each machine of a lab its name, each network its subnets, and each NIC its addresses.

use std::{collections::HashMap, net::Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use uuid::Uuid;

use super::{
    answer::NetworkInfo,
    bmcs,
    mistake::Mistake,
    plan::{MachinePlan, NicPlan},
    spec::{LabSpec, MachineSpec, NetworkSpec, NicSpec},
    validation::{self, host},
};
use crate::{Invalid, MacAddress, runner::RunnerSettings};

/// How far into a subnet the first NIC is, where there is room for that.
const FIRST_NIC: u32 = 10;

/// A lab in which nothing is left to choose but what a runner draws at random or takes from its pool.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// Never empty.
    pub networks: Vec<NetworkInfo>,
    /// One for each machine, in order. Never empty.
    pub machines: Vec<MachinePlan>,
}

impl Layout {
    /// Checks a lab and lays it out, for a server with these settings. An error begins with the field.
    pub fn of(lab: &LabSpec, settings: &RunnerSettings) -> Result<Self, Invalid> {
        Ok(Self::plan(lab, settings, true)?)
    }

    /// With `those_of_the_server`, it also checks the lab against the server's tunnel subnets, link name and VNI.
    pub(super) fn plan(
        lab: &LabSpec,
        settings: &RunnerSettings,
        those_of_the_server: bool,
    ) -> Result<Self, Mistake> {
        validation::check(lab)?;
        let mut lab = lab.clone();
        if lab.networks.is_empty() {
            lab.networks.push(NetworkSpec::default());
        }
        if lab.machines.is_empty() {
            lab.machines.push(MachineSpec::default());
        }
        let places =
            (0..=u8::MAX).take(lab.members().len()).map_while(|index| settings.for_member(index).ok());
        let tunnels =
            Vec::from_iter(places.map(|member| IpNet::from(member.wireguard_server_address.trunc())));
        let networks =
            plan_networks(&lab.networks, settings, if those_of_the_server { &tunnels } else { &[] })?;
        let mut layout = Self { machines: plan_machines(&lab, &networks)?, networks };
        layout.give_addresses(settings)?;
        bmcs::place(&lab, &layout.networks, &mut layout.machines)?;
        if those_of_the_server {
            layout.check_links(settings)?;
        }
        Ok(layout)
    }

    fn give_addresses(&mut self, settings: &RunnerSettings) -> Result<(), Mistake> {
        let own = NetworkInfo::plain(settings.vxlan_interface.clone(), settings.gateway());
        for (index, network) in self.networks.iter().enumerate() {
            let nics = self.machines.iter_mut().flat_map(|machine| &mut machine.nics);
            let mut nics = Vec::from_iter(nics.filter(|nic| nic.network == network.name));
            let last = nics.len().saturating_sub(1) as u32;
            for gateway in &network.gateways {
                let usual = match own.gateways.contains(gateway) {
                    true => settings.guest_ipv4.to_bits() - settings.gateway().network().to_bits(),
                    false => FIRST_NIC,
                };
                let hosts = |first: u32| {
                    let hosts = (first..=first + last).map(|offset| host(*gateway, offset));
                    hosts.collect::<Option<Vec<_>>>().filter(|hosts| !hosts.contains(&gateway.addr()))
                };
                let hosts = hosts(usual).or_else(|| hosts(2)).ok_or_else(|| {
                    let lack = format!("{} has no room for the job and {} NICs", gateway.trunc(), last + 1);
                    Mistake::new(format!("networks[{index}].subnet"), lack)
                })?;
                nics.iter_mut().zip(hosts).for_each(|(nic, address)| nic.addresses.push(address));
            }
        }
        Ok(())
    }

    fn check_links(&self, settings: &RunnerSettings) -> Result<(), Mistake> {
        if let Some(index) =
            self.networks.iter().position(|network| network.name == settings.wireguard_interface)
        {
            return Err(Mistake::new(
                format!("networks[{index}].name"),
                "is the name of the tunnel's link; choose another",
            ));
        }
        let room = (1 << 24) - settings.vxlan_vni as usize;
        match self.machines.iter().find(|machine| machine.nics.len() > room) {
            Some(machine) => Err(Mistake::new(
                format!("{}.nics", machine.path()),
                format!("the server's --runner-vxlan-vni leaves room for only {room}"),
            )),
            None => Ok(()),
        }
    }
}

fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// The host that it names, or else its first.
fn gateway_of(subnet: &IpNet) -> Option<IpNet> {
    let address = if subnet.addr() == subnet.network() { host(*subnet, 1)? } else { subnet.addr() };
    IpNet::new(address, subnet.prefix_len()).ok()
}

fn plan_networks(
    specs: &[NetworkSpec],
    settings: &RunnerSettings,
    tunnels: &[IpNet],
) -> Result<Vec<NetworkInfo>, Mistake> {
    let mut taken = Vec::from_iter(tunnels.iter().map(|subnet| (*subnet, "the tunnel's".to_owned())));
    // The job has no address on an external network, so nothing there can clash with another.
    for (index, spec) in specs.iter().enumerate().filter(|(_, spec)| !spec.is_external()) {
        for subnet in spec.subnet.iter().flat_map(|subnets| &subnets.0).map(IpNet::trunc) {
            if let Some((other, whose)) = taken.iter().find(|(other, _)| overlap(other, &subnet)) {
                let clash = format!("{subnet} overlaps {other}, which is {whose}");
                return Err(Mistake::new(format!("networks[{index}].subnet"), clash));
            }
            taken.push((subnet, format!("that of networks[{index}]")));
        }
    }

    // The server's own subnet, and then those of its size that follow it.
    let own = settings.gateway();
    let next = |gateway: &Ipv4Net| {
        let address = gateway.broadcast().to_bits().checked_add(2)?;
        Some(Ipv4Net::new_assert(Ipv4Addr::from_bits(address), own.prefix_len()))
    };
    let mut free = std::iter::successors(Some(own), next)
        .take_while(|gateway| !gateway.addr().is_multicast())
        .map(IpNet::from)
        .filter(|gateway| !taken.iter().any(|(other, _)| overlap(other, gateway)));

    let mut networks: Vec<NetworkInfo> = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let unnamed =
            || if index == 0 { settings.vxlan_interface.clone() } else { format!("network{index}") };
        let name = spec.name.clone().unwrap_or_else(unnamed);
        let is_own = networks.iter().all(|other| !other.name.eq_ignore_ascii_case(&name));
        Mistake::unless(
            is_own,
            format!("networks[{index}].name"),
            format!("{name:?} is the name of another network"),
        )?;
        let mut gateways: Vec<IpNet> = match &spec.subnet {
            Some(subnets) => subnets.0.iter().filter_map(gateway_of).collect(),
            None if spec.is_external() => Vec::new(),
            None => vec![
                free.next().ok_or_else(|| Mistake::new(format!("networks[{index}]"), "needs a subnet"))?,
            ],
        };
        gateways.sort();
        networks.push(NetworkInfo {
            name,
            gateways,
            mtu: spec.mtu.unwrap_or(NetworkInfo::USUAL_MTU),
            external: spec.is_external(),
        });
    }
    Ok(networks)
}

fn plan_machines(lab: &LabSpec, networks: &[NetworkInfo]) -> Result<Vec<MachinePlan>, Mistake> {
    let mut machines: Vec<MachinePlan> = Vec::new();
    let mut macs = HashMap::new();
    for ((entry, copy), name) in lab.members().into_iter().zip(lab.machine_names()) {
        let mut spec = MachineSpec { name: None, count: None, ..lab.machines[entry].clone() };
        let at = |field: &str| format!("machines[{entry}].{field}");
        let is_own = machines.iter().all(|other| other.name != name);
        Mistake::unless(is_own, at("name"), format!("{name:?} is the name of another machine"))?;

        let uuid = &mut spec.identity.uuid;
        *uuid = uuid.map(|first| Uuid::from_u128(first.as_u128().saturating_add(copy.into())));
        if let Some(other) = machines.iter().find(|other| uuid.is_some() && other.spec.identity.uuid == *uuid)
        {
            return Err(Mistake::new(
                at("identity.uuid"),
                format!("{name} would have that of {}", other.name),
            ));
        }

        let mut nics = Vec::new();
        for (index, nic) in
            spec.nics.take().unwrap_or_else(|| vec![NicSpec::default()]).into_iter().enumerate()
        {
            let mac = nic.mac.map(|first| count_up(first, copy));
            if let Some((mac, other)) =
                mac.and_then(|mac| Some((mac, macs.insert(mac, (name.clone(), index))?)))
            {
                let clash =
                    format!("NIC {index} of {name} would have {mac}, as NIC {} of {} does", other.1, other.0);
                return Err(Mistake::new(at(&format!("nics[{index}].mac")), clash));
            }
            let network = NetworkInfo::find(networks, nic.network.as_deref())
                .map(|index| networks[index].name.clone())
                .map_err(|problem| Mistake::new(at(&format!("nics[{index}].network")), problem))?;
            nics.push(NicPlan { network, model: nic.model, mac, addresses: Vec::new() });
        }
        machines.push(MachinePlan { name, entry, spec, nics, bmc: None });
    }
    Ok(machines)
}

/// Only the last five bytes count, so that the address stays one card's.
fn count_up(first: MacAddress, steps: u8) -> MacAddress {
    let [kind, b, c, d, e, f] = first.0;
    let [.., b, c, d, e, f] = (u64::from_be_bytes([0, 0, 0, b, c, d, e, f]) + u64::from(steps)).to_be_bytes();
    MacAddress([kind, b, c, d, e, f])
}
