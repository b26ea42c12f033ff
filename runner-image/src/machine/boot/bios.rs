//! The firmware's settings, and the attributes by which users know them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use playpen_api::lab::bios::{Kind, OWN, Value};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

/// A kind of device that can lead the boot order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootDevice {
    Hdd,
    Pxe,
    Cd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootMode {
    Uefi,
    LegacyBios,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum IpVersion {
    IPv4,
    IPv6,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Switch {
    Enabled,
    Disabled,
}

/// How a NIC gets its IPv4 address for HTTP boot. An address of 0.0.0.0 is none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Addressing {
    /// The rest is used only without it.
    pub dhcp: Switch,
    pub address: Ipv4Addr,
    pub mask: Ipv4Addr,
    pub gateway: Ipv4Addr,
    pub name_servers: [Ipv4Addr; 2],
}

impl Addressing {
    pub const FACTORY: Self = Self {
        dhcp: Switch::Enabled,
        address: Ipv4Addr::UNSPECIFIED,
        mask: Ipv4Addr::new(255, 255, 255, 0),
        gateway: Ipv4Addr::UNSPECIFIED,
        name_servers: [Ipv4Addr::UNSPECIFIED; 2],
    };

    pub fn is_static(&self) -> bool {
        self.dhcp == Switch::Disabled
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bios {
    pub boot_mode: BootMode,
    /// It follows the boot order, and a change to it changes that.
    pub first_boot_device: BootDevice,
    pub network_boot_protocol: IpVersion,
    pub tpm_state: Switch,
    pub active_cores: u16,
    /// One for each NIC. That of the first has attributes.
    pub addressing: Vec<Addressing>,
    /// The lab's own attributes, which nothing acts on.
    stored: BTreeMap<String, Value>,
}

impl Bios {
    /// For a machine with this many cores and NICs.
    pub fn factory(cores: u16, nics: usize) -> Self {
        Self {
            boot_mode: BootMode::Uefi,
            first_boot_device: BootDevice::Hdd,
            network_boot_protocol: IpVersion::IPv4,
            tpm_state: Switch::Enabled,
            active_cores: cores,
            addressing: vec![Addressing::FACTORY; nics],
            stored: BTreeMap::new(),
        }
    }

    /// What one of Playpen's own attributes may be, and what it does.
    pub fn describe(name: &str) -> Option<(Kind, &'static str)> {
        OWN.iter().find(|(own, ..)| *own == name).map(|(_, kind, help)| (*kind, *help))
    }

    /// Every attribute that it has.
    pub fn attributes(&self) -> BTreeMap<String, Value> {
        let mut own = json!({
            "BootMode": self.boot_mode,
            "FirstBootDevice": self.first_boot_device,
            "NetworkBootProtocol": self.network_boot_protocol,
            "TpmState": self.tpm_state,
            "ActiveCores": self.active_cores,
        });
        if let Some(first) = self.addressing.first() {
            own["Dhcpv4"] = json!(first.dhcp);
            own["Ipv4Address"] = json!(first.address);
            own["Ipv4SubnetMask"] = json!(first.mask);
            own["Ipv4Gateway"] = json!(first.gateway);
            own["Ipv4PrimaryDNS"] = json!(first.name_servers[0]);
            own["Ipv4SecondaryDNS"] = json!(first.name_servers[1]);
        }
        let mut attributes: BTreeMap<_, _> = serde_json::from_value(own).unwrap_or_default();
        attributes.extend(self.stored.clone());
        attributes
    }

    /// Sets an attribute. One of Playpen's own must have a value of its [`Kind`].
    pub fn set(&mut self, name: &str, value: &Value) {
        fn assign<T: DeserializeOwned>(setting: &mut T, value: &Value) {
            if let Ok(value) = serde_json::from_value(json!(value)) {
                *setting = value;
            }
        }
        match (name, self.addressing.first_mut()) {
            ("BootMode", _) => assign(&mut self.boot_mode, value),
            ("FirstBootDevice", _) => assign(&mut self.first_boot_device, value),
            ("NetworkBootProtocol", _) => assign(&mut self.network_boot_protocol, value),
            ("TpmState", _) => assign(&mut self.tpm_state, value),
            ("ActiveCores", _) => assign(&mut self.active_cores, value),
            ("Dhcpv4", Some(first)) => assign(&mut first.dhcp, value),
            ("Ipv4Address", Some(first)) => assign(&mut first.address, value),
            ("Ipv4SubnetMask", Some(first)) => assign(&mut first.mask, value),
            ("Ipv4Gateway", Some(first)) => assign(&mut first.gateway, value),
            ("Ipv4PrimaryDNS", Some(first)) => assign(&mut first.name_servers[0], value),
            ("Ipv4SecondaryDNS", Some(first)) => assign(&mut first.name_servers[1], value),
            _ => drop(self.stored.insert(name.into(), value.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_attribute_that_a_lab_may_set_takes_effect_and_reads_back() {
        for (name, kind, _) in OWN {
            let values = match kind {
                Kind::Choice(words) => words.iter().map(|word| Value::Text((*word).into())).collect(),
                Kind::Cores => vec![Value::Integer(3)],
                Kind::Address | Kind::Mask => vec![Value::Text("255.255.0.0".into())],
            };
            for value in values {
                let mut bios = Bios::factory(4, 1);
                bios.set(name, &value);
                assert_eq!((bios.attributes().remove(name), bios.stored.len()), (Some(value), 0), "{name}");
            }
        }
        assert_eq!(Bios::factory(4, 1).attributes().len(), OWN.len());
    }
}
