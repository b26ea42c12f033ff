//! The file of `baremetal create`.

use playpen_api::lab::Firmware;
use serde_json::{Value, json};

use super::{Driver, Inventory, Machine};

impl Inventory {
    /// Ironic's nodes, each with its ports. Only those on the first NIC's network are for PXE.
    pub fn for_ironic(&self) -> Value {
        json!({"nodes": Vec::from_iter(self.machines.iter().map(|machine| node(machine, self.driver)))})
    }
}

fn node(machine: &Machine, driver: Driver) -> Value {
    let Machine { name, cpus, memory_bytes, firmware, nics, disks, bmc, .. } = machine;
    let ports =
        nics.iter().map(|nic| json!({"address": nic.mac, "pxe_enabled": nic.network == nics[0].network}));
    let mut node = json!({
        "name": name,
        "driver": "redfish",
        "driver_info": {
            "redfish_address": bmc.redfish_url,
            "redfish_system_id": bmc.system_path,
            "redfish_username": bmc.username,
            "redfish_password": bmc.password,
            "redfish_verify_ca": bmc.ca_file.as_deref().map_or(false.into(), Value::from),
        },
        "properties": {
            "cpu_arch": machine.processor(),
            "cpus": cpus,
            "memory_mb": memory_bytes >> 20,
            "local_gb": disks.first().map_or(0, |disk| disk.size_bytes >> 30),
            "capabilities": match firmware {
                Firmware::Uefi => "boot_mode:uefi",
                Firmware::SecureBoot => "boot_mode:uefi,secure_boot:true",
                Firmware::Legacy => "boot_mode:bios",
            },
        },
        "ports": Vec::from_iter(ports),
    });
    match driver {
        // Ironic's own default holds, which may be ipxe or pxe.
        Driver::Redfish => {}
        Driver::VirtualMedia => node["boot_interface"] = "redfish-virtual-media".into(),
        Driver::Ipmi => {
            node["driver"] = "ipmi".into();
            node["driver_info"] = json!({
                "ipmi_address": bmc.address,
                "ipmi_port": bmc.ipmi_port,
                "ipmi_username": bmc.username,
                "ipmi_password": bmc.password,
            });
        }
    }
    node
}
