//! What a lab file says. The comments of the fields are the text of its JSON Schema.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::PathBuf,
};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    answer::Firmware,
    bios,
    values::{DiskBus, NicModel, Subnets, Wwn},
};
use crate::{Architecture, ByteSize, MacAddress, Quirk, Secret};

/// The most networks in one lab.
pub const MAX_NETWORKS: usize = 16;

/// The most NICs in one machine.
pub const MAX_NICS: usize = 8;

/// The largest MTU of a network.
pub const MAX_MTU: u16 = 9216;

/// The machines that a job needs, and the networks between them. An empty lab is one machine of the server's own shape.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(title = "Playpen lab")]
#[non_exhaustive]
pub struct LabSpec {
    /// Each is a broadcast domain of its own. Without any, the machines share one network.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NETWORKS))]
    pub networks: Vec<NetworkSpec>,
    /// Up to 16 machines in all. The job gets all of them, or none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub machines: Vec<MachineSpec>,
    /// A Kubernetes control plane too: a version such as "1.34", true for the server's newest, or its settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<ControlPlaneSpec>,
}

/// Whether a lab has a control plane, and which.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum ControlPlaneSpec {
    /// The server's newest, or none.
    Wanted(bool),
    /// Such as 1.34.3, or 1.34 for its newest patch.
    Version(#[schemars(extend("type" = ["string", "number"]))] String),
    /// A version, and more.
    Settings(Box<super::control_plane::ControlPlaneSettings>),
}

/// One network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NetworkSpec {
    /// At most 15 characters, as it names a bridge in the job's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// IPv4, IPv6, a list of both, or none for a bare wire. The job has the first address. Defaults to a free IPv4 subnet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet: Option<Subnets>,
    /// That of the job's end. Defaults to 1500.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 576, max = MAX_MTU))]
    pub mtu: Option<u16>,
    /// A Linux bridge of the caller's host to plug it into, which also gives its subnet and MTU. No server is told of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge: Option<String>,
    /// Whether somebody else has the gateway's address, as with a bridge. The subnet may then name it: 172.22.0.254/24.
    #[serde(skip_serializing_if = "is_default")]
    pub external: bool,
}

impl NetworkSpec {
    pub(super) fn is_external(&self) -> bool {
        self.external || self.bridge.is_some()
    }
}

/// One machine, or several of one shape.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct MachineSpec {
    /// With a count, node gives node-0, node-1 and so on. Defaults to machine0, machine1 and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// How many of this shape. Each MAC address and the UUID count up from one to the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16))]
    pub count: Option<u8>,
    /// Defaults to that of its pool, else to amd64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Architecture>,
    /// Defaults to the smallest pool that you may use and that it fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Its cores. Defaults to all that its pool has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 255))]
    pub cpus: Option<u16>,
    /// Such as 8Gi. Defaults to all that its pool has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    /// Defaults to one, on the first network.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_NICS))]
    pub nics: Option<Vec<NicSpec>>,
    /// Defaults to those of its pool. [] is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    pub disks: Option<Vec<DiskSpec>>,
    /// What SMBIOS and the BMC say that it is.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: IdentitySpec,
    /// BIOS attributes. Playpen's own take effect, and any other is stored and shown.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub bios: BTreeMap<String, bios::Value>,
    /// Whether it starts with Secure Boot on.
    #[serde(skip_serializing_if = "is_default")]
    pub secure_boot: bool,
    /// Its BMC's first user, and where else the BMC answers.
    #[serde(skip_serializing_if = "is_default")]
    pub bmc: BmcSpec,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One network card.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct NicSpec {
    /// The name of its network. Defaults to the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// Defaults to that of its pool, which is usually virtio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<NicModel>,
    /// Such as 52:54:00:12:34:00. Defaults to a random one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<MacAddress>,
}

/// One disk.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct DiskSpec {
    /// Such as 50Gi. Disks without one share what the others leave of their pool's space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<ByteSize>,
    /// Defaults to virtio, or to scsi for a disk that has a wwn or is not rotational.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bus: Option<DiskBus>,
    /// Such as 0x5000c50015ea71ac. SCSI and SATA default to a random one. Virtio has none, and Linux hides that of NVMe.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "integer"]))]
    pub wwn: Option<Wwn>,
    /// At most 20 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// 512 or 4096. Defaults to 512.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = [512, 4096]))]
    pub sector_size: Option<u16>,
    /// Whether it spins. A virtio disk always does, NVMe never, and the others not unless told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotational: Option<bool>,
    /// A raw or qcow2 file that it starts with, relative to the lab file. Defaults to a blank disk. No server is told of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<PathBuf>,
}

/// What a server says that it is. Each text has at most 64 characters of printable ASCII.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct IdentitySpec {
    /// Its maker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manufacturer: Option<String>,
    /// Its product name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Defaults to a random one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// Defaults to a random one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub uuid: Option<Uuid>,
    /// Its stock keeping unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sku: Option<String>,
    /// Its owner's tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asset_tag: Option<String>,
}

/// The login of a BMC, and its place on a network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct BmcSpec {
    /// At most 16 characters. Defaults to the server's, which is usually admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// At most 20 characters. Defaults to a random one. The server never stores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Secret>,
    /// The name of a network on which it is a host too. Defaults to that of its address, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// Its address there, which counts up with a count. Defaults to a free one, from the 101st of the subnet on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The bad habits of real BMCs that it has. Defaults to none.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub quirks: BTreeSet<Quirk>,
}

/// What a pool lends to each machine, or the least that a machine needs of that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    /// First, as it is what most often makes one pool larger than another.
    pub memory_mib: u64,
    /// Cores.
    pub cpus: u16,
    /// Of all its disks together.
    pub disk: ByteSize,
}

impl Size {
    /// Whether a pool of this size has room for `needed`.
    pub fn holds(self, needed: Self) -> bool {
        self.cpus >= needed.cpus && self.memory_mib >= needed.memory_mib && self.disk >= needed.disk
    }
}

/// As in `2 cores, 4Gi of memory and 20Gi of disk`, without any that is zero.
impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [
            (self.cpus > 0).then(|| format!("{} core{}", self.cpus, if self.cpus == 1 { "" } else { "s" })),
            (self.memory_mib > 0).then(|| format!("{} of memory", ByteSize::mib(self.memory_mib))),
            (self.disk.0 > 0).then(|| format!("{} of disk", self.disk)),
        ];
        match &Vec::from_iter(parts.into_iter().flatten())[..] {
            [] => f.write_str("nothing"),
            [only] => f.write_str(only),
            [others @ .., last] => write!(f, "{} and {last}", others.join(", ")),
        }
    }
}

impl LabSpec {
    /// The JSON Schema of a lab file, for editors.
    pub fn schema() -> serde_json::Value {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>().to_value()
    }

    /// The entry of `machines` that each machine comes from, and its place among those of that entry.
    pub(super) fn members(&self) -> Vec<(usize, u8)> {
        let entries = self.machines.iter().enumerate();
        entries
            .flat_map(|(entry, spec)| (0..spec.count.unwrap_or(1)).map(move |copy| (entry, copy)))
            .collect()
    }

    /// The name of each machine, in order.
    pub fn machine_names(&self) -> Vec<String> {
        let name = |(index, (entry, copy)): (usize, (usize, u8))| match &self.machines[entry] {
            MachineSpec { name: None, .. } => format!("machine{index}"),
            MachineSpec { name: Some(name), count: None, .. } => name.clone(),
            MachineSpec { name: Some(name), .. } => format!("{name}-{copy}"),
        };
        match self.machines.is_empty() {
            true => vec!["machine0".into()],
            false => self.members().into_iter().enumerate().map(name).collect(),
        }
    }
}

impl MachineSpec {
    /// The least that its pool must lend. It is zero in what the machine leaves to the pool.
    pub fn needs(&self) -> Size {
        let active_cores = self.bios.get(bios::ACTIVE_CORES).and_then(bios::Value::as_integer);
        Size {
            cpus: self.cpus.or(active_cores.and_then(|cores| cores.try_into().ok())).unwrap_or(0),
            memory_mib: self.memory.map_or(0, ByteSize::to_mib),
            disk: self.disks.iter().flatten().map(|disk| disk.size.unwrap_or(ByteSize::mib(1))).sum(),
        }
    }

    /// How it is set to boot.
    pub fn firmware(&self) -> Firmware {
        match self.bios.get(bios::BOOT_MODE) {
            Some(mode) if mode.to_string() == "LegacyBios" => Firmware::Legacy,
            _ if self.secure_boot => Firmware::SecureBoot,
            _ => Firmware::Uefi,
        }
    }

    /// Whether it says how large any part of it is.
    pub fn has_sizes(&self) -> bool {
        self.needs().cpus > 0
            || self.memory.is_some()
            || self.disks.iter().flatten().any(|disk| disk.size.is_some())
    }
}

impl DiskSpec {
    /// The one that it names, or else the fastest that has what it asks for.
    pub fn effective_bus(&self) -> DiskBus {
        let needs_scsi = self.wwn.is_some() || self.rotational == Some(false);
        self.bus.unwrap_or(if needs_scsi { DiskBus::Scsi } else { DiskBus::Virtio })
    }
}
