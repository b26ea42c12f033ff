//! What a command in the namespace is told: variables, and the files that they name.

use std::{env, fs, net::IpAddr, path::Path, process::Command};

use playpen_api::{Access, Allocation};

use super::control_plane;
use crate::{
    Error, Result, ScratchFolder,
    answer::{ALLOC_VARIABLE, Wiring},
};

/// Keeps the place in a list of a machine that has no such value.
const NONE: &str = "-";

#[derive(Debug)]
pub(super) struct Environment {
    folder: ScratchFolder,
    /// Each variable with the name of its file.
    files: Vec<(&'static str, &'static str)>,
    /// The address at which the namespace has a control plane.
    pub api_server: Option<IpAddr>,
}

impl Environment {
    pub fn new() -> Result<Self> {
        let parent = env::temp_dir();
        Ok(Self {
            folder: ScratchFolder::new_in(&parent).map_err(Error::file(&parent))?,
            files: Vec::new(),
            api_server: None,
        })
    }

    /// A private folder that lasts as long as this does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write_files(&mut self, machines: &Allocation, control_plane: Option<&Allocation>) -> Result<()> {
        self.write(ALLOC_VARIABLE, "alloc.json", &format!("{:#}\n", serde_json::json!(machines)))?;
        let certificates: Vec<_> =
            machines.all_machines().into_iter().map(|one| one.access.redfish.cert_pem).collect();
        self.write("PLAYPEN_REDFISH_CA", "redfish-ca.pem", &certificates.concat())?;
        match control_plane {
            Some(plane) => self.write("PLAYPEN_KUBECONFIG", "kubeconfig", &control_plane::kubeconfig(plane)?),
            None => Ok(()),
        }
    }

    fn write(&mut self, variable: &'static str, name: &'static str, text: &str) -> Result<()> {
        let path = self.folder().join(name);
        self.files.push((variable, name));
        fs::write(&path, text).map_err(Error::file(&path))
    }

    /// The guests' variables describe the first network.
    pub fn apply(&self, command: &mut Command, machines: &[&Access], wiring: &Wiring) {
        let network = &wiring.networks[0];
        let gateway = network.gateways.first().map(|gateway| gateway.addr().to_string());
        command
            .envs(self.files.iter().map(|(variable, name)| (variable, self.folder().join(name))))
            .env("PLAYPEN_INTERFACE", &network.name)
            .env("PLAYPEN_GATEWAY_IP", gateway.unwrap_or_default())
            .env("PLAYPEN_MACHINE_COUNT", machines.len().to_string());
        let each =
            |value: fn(&Access) -> String| Vec::from_iter(machines.iter().map(|access| Some(value(access))));
        let nics =
            wiring.machines.iter().map(|machine| machine.nics.iter().find(|nic| nic.network == network.name));
        for (variable, values) in [
            (
                "PLAYPEN_MACHINE_NAME",
                wiring.machines.iter().map(|machine| Some(machine.name.clone())).collect(),
            ),
            ("PLAYPEN_GUEST_IP", nics.clone().map(|nic| Some(nic?.address?.to_string())).collect()),
            ("PLAYPEN_GUEST_MAC", nics.map(|nic| Some(nic?.mac.to_string())).collect()),
            ("PLAYPEN_REDFISH_URL", each(|access| access.redfish.url.clone())),
            ("PLAYPEN_REDFISH_USERNAME", each(|access| access.redfish.username.clone())),
            ("PLAYPEN_REDFISH_PASSWORD", each(|access| access.redfish.password.expose().to_owned())),
        ] {
            let list = Vec::from_iter(values.iter().map(|value| value.as_deref().unwrap_or(NONE))).join(" ");
            command.env(variable, values[0].as_deref().unwrap_or_default()).env(format!("{variable}S"), list);
        }

        // No proxy can reach a machine, and curl would send even the BMC's requests to one.
        let is_set = |name: &str| env::var_os(name).or(env::var_os(name.to_uppercase())).is_some();
        let inherited = env::var("no_proxy").or_else(|_| env::var("NO_PROXY")).unwrap_or_default();
        if ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(is_set) && inherited != "*" {
            let bmcs = machines.iter().map(|access| access.wire_guard.server_address.addr().into());
            let guests = wiring
                .machines
                .iter()
                .flat_map(|machine| &machine.nics)
                .flat_map(|nic| nic.addresses.clone());
            let gateways =
                wiring.networks.iter().flat_map(|network| &network.gateways).map(|gateway| gateway.addr());
            let addresses = bmcs
                .chain(guests)
                .chain(gateways)
                .chain(self.api_server)
                .map(|address: IpAddr| address.to_string());
            let hosts = Vec::from_iter(addresses.chain([inherited])).join(",");
            command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.trim_end_matches(','))));
        }
    }
}
