//! What the answer to an alloc says of a lab's networks and of each machine's hardware.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{DiskBus, NicModel, Wwn};
use crate::{Invalid, IpmiInfo, MacAddress, text};

/// One network of a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NetworkInfo {
    /// The name of the job's link on it.
    pub name: String,
    /// The job's addresses there, each with its prefix, and IPv4 first. A bare wire has none.
    #[schemars(with = "Vec<String>")]
    pub gateways: Vec<IpNet>,
    /// That of the job's link.
    pub mtu: u16,
    /// Whether the gateway is somebody else, so that the job has no address there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub external: bool,
}

impl NetworkInfo {
    /// Ethernet's.
    pub const USUAL_MTU: u16 = 1500;

    /// The one network of a claim that has named none.
    pub fn plain(name: String, gateway: Ipv4Net) -> Self {
        Self { name, gateways: vec![gateway.into()], mtu: Self::USUAL_MTU, external: false }
    }

    /// The index of the one with this name, or of the first.
    pub fn find(networks: &[Self], name: Option<&str>) -> Result<usize, Invalid> {
        let names = Vec::from_iter(networks.iter().map(|network| network.name.as_str()).zip(0..));
        name.map_or(Ok(0), |name| text::choose(name, &names))
    }
}

/// What a machine is made of.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HardwareInfo {
    /// What the lab calls it, or machine0, machine1 and so on.
    pub name: String,
    /// Its cores.
    pub cpus: u16,
    /// Its memory.
    pub memory_bytes: u64,
    /// Its NICs, in the order of their PCI slots.
    pub nics: Vec<NicInfo>,
    /// Its disks, in the order of their PCI slots.
    pub disks: Vec<DiskInfo>,
    /// How it was set to boot when it was made.
    #[serde(default)]
    pub firmware: Firmware,
    /// Its BMC's place on one of the networks, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<BmcInfo>,
    /// Its BMC's IPMI. Absent if the server's name for the BMC's user is too long for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipmi: Option<IpmiInfo>,
}

/// How a machine boots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Firmware {
    /// UEFI, without Secure Boot.
    #[default]
    Uefi,
    /// UEFI, with it.
    SecureBoot,
    /// A legacy BIOS.
    Legacy,
}

/// A BMC as a host on a network. The claim's holder puts it there, and carries its traffic through the tunnel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BmcInfo {
    /// The name of the network.
    pub network: String,
    /// Its certificate names this.
    pub address: IpAddr,
    /// That of the address's subnet.
    pub prefix_length: u8,
    /// No NIC of the machine has it.
    pub mac: MacAddress,
}

impl BmcInfo {
    /// Such a BMC dials every server through this TCP port of its holder's address in the tunnel. It sends the line
    /// `HOST PORT`, and is answered with an empty line or with the reason for a failure.
    pub const DIAL_PORT: u16 = 62623;

    /// A place from its parts.
    pub fn new(network: String, address: IpNet, mac: MacAddress) -> Self {
        Self { network, address: address.addr(), prefix_length: address.prefix_len(), mac }
    }

    /// Its address with its prefix, unless the two do not go together.
    pub fn subnet(&self) -> Option<IpNet> {
        IpNet::new(self.address, self.prefix_length).ok()
    }
}

impl HardwareInfo {
    /// The index of the NIC that `text` names: by that index, or by the name of its network.
    pub fn find_nic(&self, text: &str) -> Result<usize, Invalid> {
        let name = &self.name;
        let last =
            self.nics.len().checked_sub(1).ok_or_else(|| Invalid::new(format!("{name} has no NIC")))?;
        if let Ok(index) = text.trim().parse() {
            let lack = || {
                Invalid::new(format!("{name} has no NIC {index}: they count from 0, and its last is {last}"))
            };
            return (index <= last).then_some(index).ok_or_else(lack);
        }
        let names = Vec::from_iter(self.nics.iter().map(|nic| (nic.network.as_str(), &nic.network)));
        let network =
            text::choose(text, &names).map_err(|error| error.at(&format!("the networks of {name}")))?;
        match Vec::from_iter((0..=last).filter(|index| self.nics[*index].network == *network))[..] {
            [only] => Ok(only),
            ref several => Err(Invalid::new(format!(
                "{name} has the NICs {several:?} on {network}; name one by its number"
            ))),
        }
    }
}

/// One NIC.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NicInfo {
    /// The name of its network.
    pub network: String,
    /// The kind of card.
    pub model: NicModel,
    /// Its own address.
    pub mac: MacAddress,
    /// The VXLAN network identifier of its cable, in its machine's tunnel.
    pub vni: u32,
    /// The address to lease to it: IPv4 if its network has that. Absent on a bare wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// That address, and that of IPv6 if its network has both.
    pub addresses: Vec<IpAddr>,
}

impl NicInfo {
    /// A NIC from its parts.
    pub fn new(network: String, model: NicModel, mac: MacAddress, vni: u32, addresses: Vec<IpAddr>) -> Self {
        Self { network, model, mac, vni, address: addresses.first().copied(), addresses }
    }
}

/// One disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DiskInfo {
    /// A whole number of sectors.
    pub size_bytes: u64,
    /// How it is attached.
    pub bus: DiskBus,
    /// A virtio disk has none, and an NVMe disk only if its lab gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wwn: Option<Wwn>,
    /// Its serial number.
    pub serial: String,
    /// In bytes.
    pub sector_size: u16,
    /// Whether a guest takes it for one that spins.
    pub rotational: bool,
}

impl DiskInfo {
    /// A disk with the smallest sectors and no WWN, which spins only if every disk on its bus does.
    pub fn new(size_bytes: u64, bus: DiskBus, serial: String) -> Self {
        Self { size_bytes, bus, wwn: None, serial, sector_size: 512, rotational: bus == DiskBus::Virtio }
    }
}
