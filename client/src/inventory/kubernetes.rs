//! The resources of Metal3 and of Tinkerbell.

use base64::{Engine, prelude::BASE64_STANDARD};
use playpen_api::{
    IpmiInfo,
    lab::{DiskBus, DiskInfo, Firmware, NicInfo},
};
use serde_json::{Value, json};

use super::{Driver, Inventory, Machine};
use crate::Result;

/// A day, as Tinkerbell's examples have it.
const LEASE_SECONDS: u32 = 86_400;

fn resource(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn secret_name(machine: &Machine) -> String {
    format!("{}-bmc", machine.name)
}

fn secret(machine: &Machine) -> Value {
    let [username, password] =
        [&machine.bmc.username, machine.bmc.password.expose()].map(|text: &str| BASE64_STANDARD.encode(text));
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name(machine)},
        "type": "Opaque",
        "data": {"username": username, "password": password},
    })
}

impl Inventory {
    /// A Secret and a `BareMetalHost` for each machine. A host can name no certificate, so its BMC is not verified.
    pub fn for_metal3(&self) -> Result<Vec<Value>> {
        let mut resources = Vec::new();
        for machine @ Machine { bmc, .. } in &self.machines {
            let address = match self.driver {
                Driver::Redfish => format!("redfish+{}{}", bmc.redfish_url, bmc.system_path),
                Driver::VirtualMedia => {
                    format!("redfish-virtualmedia+{}{}", bmc.redfish_url, bmc.system_path)
                }
                Driver::Ipmi => format!("ipmi://{}:{}", bmc.host(), IpmiInfo::PORT),
            };
            let mut spec = json!({
                "online": true,
                "architecture": machine.processor(),
                "bootMACAddress": machine.boot_nic()?.mac,
                "bootMode": match machine.firmware {
                    Firmware::Uefi => "UEFI",
                    Firmware::SecureBoot => "UEFISecureBoot",
                    Firmware::Legacy => "legacy",
                },
                "bmc": {
                    "address": address,
                    "credentialsName": secret_name(machine),
                    "disableCertificateVerification": true,
                },
            });
            // Its default is /dev/sda, which the first disk need not be.
            if let Some(disk) = machine.disks.first() {
                spec["rootDeviceHints"] = match disk.wwn.filter(|_| disk.bus != DiskBus::Nvme) {
                    Some(wwn) => json!({"wwn": wwn}),
                    None => json!({"deviceName": device_names(&machine.disks)[0]}),
                };
            }
            resources.extend([
                secret(machine),
                resource("metal3.io/v1alpha1", "BareMetalHost", &machine.name, spec),
            ]);
        }
        Ok(resources)
    }

    /// A Secret, a BMC `Machine` and a `Hardware` for each machine. A `Machine` must name its Secret's `namespace`.
    pub fn for_tinkerbell(&self, namespace: &str) -> Result<Vec<Value>> {
        let mut resources = Vec::new();
        for machine @ Machine { name, bmc, .. } in &self.machines {
            let (host, options) = if self.driver == Driver::Ipmi {
                let options = json!({"port": IpmiInfo::PORT, "cipherSuite": "17"});
                (bmc.address.to_string(), json!({"preferredOrder": ["ipmitool"], "ipmitool": options}))
            } else {
                (bmc.host(), json!({"preferredOrder": ["gofish"], "redfish": {"port": 443}}))
            };
            let connection = json!({
                "host": host,
                "insecureTLS": true,
                "authSecretRef": {"name": secret_name(machine), "namespace": namespace},
                "providerOptions": options,
            });
            let hardware = json!({
                "bmcRef": {"apiGroup": "bmc.tinkerbell.org", "kind": "Machine", "name": name},
                "disks": Vec::from_iter(device_names(&machine.disks).into_iter().map(|device| json!({"device": device}))),
                "metadata": {"instance": {"hostname": name, "id": machine.boot_nic()?.mac}},
                "interfaces": Vec::from_iter(machine.nics.iter().map(|nic| self.interface(machine, nic))),
            });
            resources.extend([
                secret(machine),
                resource("bmc.tinkerbell.org/v1alpha1", "Machine", name, json!({"connection": connection})),
                resource("tinkerbell.org/v1alpha1", "Hardware", name, hardware),
            ]);
        }
        resources.iter_mut().for_each(|resource| resource["metadata"]["namespace"] = namespace.into());
        Ok(resources)
    }

    /// Only NICs on the first one's network boot. Tinkerbell's DHCP server has only IPv4.
    fn interface(&self, machine: &Machine, nic: &NicInfo) -> Value {
        let boots = nic.network == machine.nics[0].network;
        let mut interface = json!({
            "dhcp": {
                "arch": machine.processor(),
                "hostname": machine.name,
                "mac": nic.mac,
                "uefi": machine.firmware != Firmware::Legacy,
                "lease_time": LEASE_SECONDS,
            },
            "netboot": {"allowPXE": boots, "allowWorkflow": boots},
        });
        if let Some(gateway) = self.gateway_of(nic).filter(|gateway| gateway.addr().is_ipv4()) {
            interface["dhcp"]["ip"] = json!({"address": nic.address, "netmask": gateway.netmask(), "gateway": gateway.addr(), "family": 4});
        }
        interface
    }
}

/// What Linux calls each disk, if it finds those of one kind in the order of their slots.
fn device_names(disks: &[DiskInfo]) -> Vec<String> {
    let prefix = |disk: &DiskInfo| match disk.bus {
        DiskBus::Virtio => "vd",
        DiskBus::Scsi | DiskBus::Sata => "sd",
        DiskBus::Nvme => "nvme",
    };
    let name = |(index, disk): (usize, &DiskInfo)| {
        let place = disks[..index].iter().filter(|other| prefix(other) == prefix(disk)).count();
        match prefix(disk) {
            "nvme" => format!("/dev/nvme{place}n1"),
            prefix => format!("/dev/{prefix}{}", ('a'..='z').nth(place).unwrap_or('z')),
        }
    };
    disks.iter().enumerate().map(name).collect()
}
