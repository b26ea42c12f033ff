//! What a command in the namespace is told: variables, and the files that they name.

use std::{env, fs, path::Path, process::Command};

use playpen_api::{Access, Allocation};

use super::control_plane;
use crate::{Error, Result, ScratchFolder, answer::ALLOC_VARIABLE};

#[derive(Debug)]
pub(super) struct Environment {
    folder: ScratchFolder,
    /// Each variable with the name of its file.
    files: Vec<(&'static str, &'static str)>,
}

impl Environment {
    pub fn new() -> Result<Self> {
        let parent = env::temp_dir();
        Ok(Self { folder: ScratchFolder::new_in(&parent).map_err(Error::file(&parent))?, files: Vec::new() })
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

    pub fn apply(&self, command: &mut Command, machines: &[&Access]) {
        let Some(Access { vxlan, network, redfish, .. }) = machines.first() else { return };
        command
            .envs(self.files.iter().map(|(variable, name)| (variable, self.folder().join(name))))
            .env("PLAYPEN_INTERFACE", &vxlan.interface)
            .env("PLAYPEN_GATEWAY_IP", network.gateway_ipv4.to_string())
            .env("PLAYPEN_REDFISH_USERNAME", &redfish.username)
            .env("PLAYPEN_MACHINE_COUNT", machines.len().to_string());
        let each =
            |value: fn(&Access) -> String| machines.iter().map(|access| value(access)).collect::<Vec<_>>();
        let guests = each(|access| access.network.guest_ipv4.to_string());
        for (variable, values) in [
            ("PLAYPEN_GUEST_IP", &guests),
            ("PLAYPEN_GUEST_MAC", &each(|access| access.network.guest_mac.to_string())),
            ("PLAYPEN_REDFISH_URL", &each(|access| access.redfish.url.clone())),
            ("PLAYPEN_REDFISH_PASSWORD", &each(|access| access.redfish.password.expose().to_owned())),
        ] {
            command.env(variable, &values[0]).env(format!("{variable}S"), values.join(" "));
        }

        // No proxy can reach a machine, and curl would send even the BMC's requests to one.
        let is_set = |name: &str| env::var_os(name).or(env::var_os(name.to_uppercase())).is_some();
        let inherited = env::var("no_proxy").or_else(|_| env::var("NO_PROXY")).unwrap_or_default();
        if ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(is_set) && inherited != "*" {
            let bmcs = each(|access| access.wire_guard.server_address.addr().to_string());
            let hosts = [bmcs, guests, vec![network.gateway_ipv4.to_string(), inherited]].concat().join(",");
            command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.trim_end_matches(','))));
        }
    }
}
