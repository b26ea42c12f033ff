//! The kinds of part, and the values that have a notation of their own.

use std::{borrow::Cow, fmt, str::FromStr};

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// The kinds of network card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NicModel {
    /// The fastest.
    #[default]
    Virtio,
    /// Intel's 82540EM.
    E1000,
    /// Intel's 82574L.
    E1000e,
}

impl NicModel {
    pub(super) const NAMES: [(&str, Self); 3] =
        [("virtio", Self::Virtio), ("e1000", Self::E1000), ("e1000e", Self::E1000e)];
}

/// How a disk is attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DiskBus {
    /// The fastest. Linux calls it /dev/vda.
    Virtio,
    /// /dev/sda.
    Scsi,
    /// /dev/sda, behind AHCI. Only amd64 machines have it.
    Sata,
    /// /dev/nvme0n1.
    Nvme,
}

impl DiskBus {
    pub(super) const NAMES: [(&str, Self); 4] =
        [("virtio", Self::Virtio), ("scsi", Self::Scsi), ("sata", Self::Sata), ("nvme", Self::Nvme)];
}

impl FromStr for DiskBus {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        crate::text::choose(text, &Self::NAMES)
    }
}

/// A disk's World Wide Name, which for NVMe is its EUI-64.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Wwn(pub u64);

impl FromStr for Wwn {
    type Err = Invalid;

    /// Takes it as `lsblk`, `/sys`, `/dev/disk/by-id` or a disk's label has it.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_ascii_lowercase().replace(':', "");
        let digits = ["wwn-0x", "0x", "naa.", "eui."].iter().find_map(|prefix| lower.strip_prefix(prefix));
        match <[u8; 8] as hex::FromHex>::from_hex(digits.unwrap_or(&lower)).map(u64::from_be_bytes) {
            Ok(number @ 1..) => Ok(Self(number)),
            _ => Err(Invalid::new(format!(
                "{} is not 16 hexadecimal digits other than zero, such as 0x5000c50015ea71ac",
                Invalid::quote(text)
            ))),
        }
    }
}

impl fmt::Display for Wwn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

crate::serde_as_text!(Wwn);

/// The subnets of a network: one of IPv4, one of IPv6, both, or none for a bare wire.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Subnets(pub Vec<IpNet>);

impl JsonSchema for Subnets {
    fn schema_name() -> Cow<'static, str> {
        "Subnets".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "maxItems": 2}]})
    }
}
