//! Reads the parts of an alloc answer that a connection, a BMC and a WireGuard configuration share.

use std::net::IpAddr;

use playpen_api::ControlPlane;
use playpen_api::{
    Access, Allocation,
    lab::{BmcInfo, HardwareInfo, NetworkInfo},
    text,
};

use crate::{Error, Result};

/// The variable that names the file with the whole answer.
pub(crate) const ALLOC_VARIABLE: &str = "PLAYPEN_ALLOC";

pub(crate) fn pick<T>(machines: &[T], index: usize) -> Result<&T> {
    machines.get(index).ok_or_else(|| {
        Error::Option(match machines.len() {
            ..=1 => format!("there is no machine {index}: the claim has only machine 0"),
            count => format!("there is no machine {index}: the claim has machines 0 to {}", count - 1),
        })
    })
}

/// The index of the machine that `asked` names, by its name or by that index.
pub(crate) fn find_machine(names: &[String], asked: &str) -> Result<usize> {
    match asked.trim().parse() {
        Ok(index) => pick(names, index).map(|_| index),
        Err(_) => text::choose(asked, &Vec::from_iter(names.iter().map(String::as_str).zip(0..)))
            .map_err(|error| Error::Option(format!("the machine {error}"))),
    }
}

/// The answer that a command inside a lab's namespace is given.
pub(crate) fn of_environment() -> Result<Allocation> {
    let outside = || {
        let remedy =
            "run this inside `playpen run`, `connect` or `exec`, or name a lab that is up with --key";
        Error::Bmc(format!("there is no machine here: {remedy}"))
    };
    let path = std::env::var_os(ALLOC_VARIABLE).filter(|path| !path.is_empty()).ok_or_else(outside)?;
    let answer = serde_json::from_slice::<Allocation>(&std::fs::read(&path).map_err(Error::file(&path))?);
    let answer = answer.ok().filter(|answer| answer.access.is_some());
    answer.ok_or("it is not a machine's alloc answer").map_err(Error::file(&path))
}

pub(crate) fn machine_names(allocation: &Allocation) -> Vec<String> {
    allocation.all_hardware().into_iter().map(|machine| machine.name).collect()
}

pub(crate) fn machine_of(allocation: &Allocation) -> Result<&Access> {
    let none = || Error::Answer("it does not describe a machine's tunnel and BMC".into());
    allocation.access.as_ref().ok_or_else(none)
}

pub(crate) fn control_plane_of(answer: &Allocation) -> Result<&ControlPlane> {
    answer.control_plane.as_ref().ok_or_else(|| Error::Answer("it does not describe a control plane".into()))
}

/// The job's links: which cable ends in which, and which of those are ports of a switch.
#[derive(Debug)]
pub(crate) struct Wiring {
    /// Never empty.
    pub networks: Vec<NetworkInfo>,
    pub machines: Vec<HardwareInfo>,
    /// Whether there is only one cable, on the server's own network. That needs no switch, and has the network's name.
    pub is_direct: bool,
}

impl Wiring {
    /// Those that the guests, and the BMCs that are on a network, have.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let bmcs = self.machines.iter().filter_map(|machine| Some(machine.bmc.as_ref()?.address));
        bmcs.chain(
            self.machines.iter().flat_map(|machine| &machine.nics).flat_map(|nic| nic.addresses.clone()),
        )
    }

    pub fn of(allocation: &Allocation) -> Result<Self> {
        let Access { vxlan, network, .. } = machine_of(allocation)?;
        let networks = allocation.all_networks();
        let machines = allocation.all_hardware();
        if networks.is_empty() {
            return Err(Error::Answer(format!("{} is not a subnet mask", network.subnet_mask)));
        }
        let nics = || machines.iter().flat_map(|machine| &machine.nics);
        if let Some(nic) = nics().find(|nic| networks.iter().all(|network| network.name != nic.network)) {
            return Err(Error::Answer(format!("it has a NIC on {:?}, and no such network", nic.network)));
        }
        let is_direct = nics().count() == 1
            && machines.iter().all(|machine| machine.bmc.is_none())
            && matches!(&networks[..], [only] if only.name == vxlan.interface && !only.external);
        Ok(Self { networks, machines, is_direct })
    }

    /// The name of the link in which a NIC's cable ends.
    pub fn link(&self, machine: usize, nic: usize) -> String {
        match nic {
            _ if self.is_direct => self.networks[0].name.clone(),
            0 => format!("machine{machine}"),
            _ => format!("machine{machine}-{nic}"),
        }
    }

    /// The BMCs on a network, each with the index of its machine.
    pub fn bmcs<'a>(&'a self, network: &'a NetworkInfo) -> impl Iterator<Item = (usize, &'a BmcInfo)> {
        let places = self
            .machines
            .iter()
            .enumerate()
            .filter_map(|(index, machine)| Some((index, machine.bmc.as_ref()?)));
        places.filter(|(_, place)| place.network == network.name)
    }

    /// The links of the NICs on a network.
    pub fn ports(&self, network: &NetworkInfo) -> Vec<String> {
        let of_machine = |(index, machine): (usize, &HardwareInfo)| {
            let nics = machine.nics.iter().enumerate().filter(|(_, nic)| nic.network == network.name);
            Vec::from_iter(nics.map(|(nic, _)| self.link(index, nic)))
        };
        self.machines.iter().enumerate().flat_map(of_machine).collect()
    }
}
