//! A lab's machines, in the forms that provisioners load. Start at [`Inventory`].

mod ansible;
mod ironic;
mod kubernetes;

use std::{
    env,
    net::IpAddr,
    path::{Path, PathBuf},
};

use ipnet::IpNet;
use playpen_api::{
    Allocation, Architecture, IpmiInfo, MacAddress, MachineInfo, Secret,
    lab::{DiskInfo, Firmware, HardwareInfo, NetworkInfo, NicInfo},
    urls,
};
use serde::Serialize;

use crate::{Error, Result, answer, connection::environment::CA_VARIABLE};

/// A lab's networks and machines, with the passwords of their BMCs. As JSON, it is `playpen inventory -o json`.
#[derive(Debug, Clone, Serialize)]
pub struct Inventory {
    networks: Vec<NetworkInfo>,
    machines: Vec<Machine>,
    #[serde(skip)]
    driver: Driver,
}

/// How a tool is to drive the machines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Driver {
    Redfish,
    VirtualMedia,
    Ipmi,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Machine {
    name: String,
    architecture: Architecture,
    cpus: u16,
    memory_bytes: u64,
    firmware: Firmware,
    nics: Vec<NicInfo>,
    disks: Vec<DiskInfo>,
    bmc: Bmc,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Bmc {
    /// On its network if it has one, and else in the tunnel.
    address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mac: Option<MacAddress>,
    #[serde(rename = "redfishURL")]
    redfish_url: String,
    system_path: String,
    /// At the same address.
    #[serde(skip_serializing_if = "Option::is_none")]
    ipmi_port: Option<u16>,
    username: String,
    password: Secret,
    /// `None` if the tool is not to verify the BMC.
    ca_file: Option<String>,
}

impl Bmc {
    /// As a URL has it.
    fn host(&self) -> String {
        if self.address.is_ipv6() { format!("[{}]", self.address) } else { self.address.to_string() }
    }
}

impl Inventory {
    /// That of an answer, whose BMCs' certificates are in `ca_file`.
    pub fn of(allocation: &Allocation, ca_file: &Path) -> Self {
        let machines = allocation.all_machines().into_iter().zip(allocation.all_hardware());
        let machines = machines.map(|(machine, hardware)| Machine::of(machine, hardware)).collect();
        Self { networks: allocation.all_networks(), machines, driver: Driver::Redfish }
            .with_ca_file(Some(ca_file))
    }

    /// That of the lab in whose namespace this process was started, as by `playpen run`.
    pub fn from_environment() -> Result<Self> {
        let ca_file = PathBuf::from(env::var_os(CA_VARIABLE).unwrap_or_default());
        Ok(Self::of(&answer::of_environment()?, &ca_file))
    }

    /// Names another place for the certificates, such as where a container has them. With `None`, nothing is verified.
    pub fn with_ca_file(mut self, path: Option<&Path>) -> Self {
        for machine in &mut self.machines {
            machine.bmc.ca_file = path.map(|path| path.to_string_lossy().into());
        }
        self
    }

    /// Has Ironic and Metal3 boot the machines from virtual media, and not from the network.
    pub fn with_virtual_media(self) -> Self {
        Self { driver: Driver::VirtualMedia, ..self }
    }

    /// Has each tool use IPMI, and not Redfish. It fails if a BMC has none.
    pub fn with_ipmi(self) -> Result<Self> {
        match self.machines.iter().find(|machine| machine.bmc.ipmi_port.is_none()) {
            Some(Machine { name, .. }) => Err(Error::Option(format!(
                "the BMC of {name} has no IPMI: its server is older, or its user's name has more than {} characters",
                IpmiInfo::MAX_NAME_BYTES
            ))),
            None => Ok(Self { driver: Driver::Ipmi, ..self }),
        }
    }

    /// The subnet of a NIC's address, with the gateway's address.
    fn gateway_of(&self, nic: &NicInfo) -> Option<IpNet> {
        let network = self.networks.iter().find(|network| network.name == nic.network)?;
        network.gateways.iter().find(|gateway| nic.address.is_some_and(|own| gateway.contains(&own))).copied()
    }
}

impl Machine {
    fn of(MachineInfo { pod, access, .. }: MachineInfo, hardware: HardwareInfo) -> Self {
        let HardwareInfo { name, cpus, memory_bytes, nics, disks, firmware, bmc: place, ipmi, .. } = hardware;
        let redfish = access.redfish;
        let bmc = Bmc {
            address: place
                .as_ref()
                .map_or(access.wire_guard.server_address.addr().into(), |place| place.address),
            redfish_url: place.as_ref().map_or(redfish.url, |place| {
                urls::server_url(&place.address.to_string(), 443).trim_end_matches(":443").into()
            }),
            mac: place.as_ref().map(|place| place.mac),
            network: place.map(|place| place.network),
            system_path: format!("/redfish/v1/Systems/{}", redfish.device_id),
            ipmi_port: ipmi.map(|ipmi| ipmi.port),
            username: redfish.username,
            password: redfish.password,
            ca_file: None,
        };
        Self { name, architecture: pod.architecture, cpus, memory_bytes, firmware, nics, disks, bmc }
    }

    /// As `uname -m` has it.
    fn processor(&self) -> &'static str {
        match self.architecture {
            Architecture::Amd64 => "x86_64",
            Architecture::Arm64 => "aarch64",
        }
    }

    fn boot_nic(&self) -> Result<&NicInfo> {
        self.nics.first().ok_or_else(|| {
            Error::Option(format!("{} has no NIC, by which this tool would know it", self.name))
        })
    }
}
