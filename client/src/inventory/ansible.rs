//! An inventory for Ansible, whose variables are named as its Redfish or IPMI modules name their options.

use std::fmt::Write;

use serde_json::json;

use super::{Driver, Inventory, Machine};

impl Inventory {
    /// The group `playpen`, in YAML.
    pub fn for_ansible(&self) -> String {
        let mut text = "playpen:\n  hosts:\n".to_owned();
        for machine @ Machine { name, bmc, .. } in &self.machines {
            let _ = writeln!(text, "    {}:", json!(name));
            let host = [
                ("ansible_host", json!(machine.nics.iter().find_map(|nic| nic.address))),
                ("architecture", json!(machine.processor())),
                ("boot_mac", json!(machine.nics.first().map(|nic| nic.mac))),
            ];
            let login = match self.driver {
                Driver::Ipmi => vec![
                    ("ipmi_name", json!(bmc.address)),
                    ("ipmi_port", json!(bmc.ipmi_port)),
                    ("ipmi_user", json!(bmc.username)),
                    ("ipmi_password", json!(bmc.password)),
                ],
                Driver::Redfish | Driver::VirtualMedia => vec![
                    ("redfish_baseuri", json!(bmc.redfish_url.trim_start_matches("https://"))),
                    ("redfish_username", json!(bmc.username)),
                    ("redfish_password", json!(bmc.password)),
                    ("redfish_ca_path", json!(bmc.ca_file)),
                    ("redfish_validate_certs", json!(bmc.ca_file.is_some())),
                ],
            };
            for (variable, value) in host.into_iter().chain(login) {
                // Without the tag, Ansible may take a text for a template. With it, it takes "007" for a number.
                let tag = if value.as_str().is_some_and(|text| text.contains(['{', '#'])) {
                    "!unsafe "
                } else {
                    ""
                };
                if !value.is_null() {
                    let _ = writeln!(text, "      {variable}: {tag}{value}");
                }
            }
        }
        text
    }
}
