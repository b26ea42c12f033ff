//! What a command in the namespace is told: variables, and the files that they name.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    process::Command,
};

use playpen_api::{Access, Allocation};
use playpen_netlink::Namespace;
use serde::{Deserialize, Serialize};

use super::control_plane::Placement;
use crate::{
    Error, Result, ScratchFolder,
    answer::{ALLOC_VARIABLE, Wiring},
    control_plane::{KUBECONFIG_VARIABLE, OWN_KUBECONFIG},
};

pub(crate) const CA_VARIABLE: &str = "PLAYPEN_REDFISH_CA";
pub(crate) const CA_FILE: &str = "redfish-ca.pem";
pub(super) const RESOLV_CONF: &str = "/etc/resolv.conf";

/// Keeps the place in a list of a machine that has no such value.
const NONE: &str = "-";

#[derive(Debug)]
pub(super) struct Environment {
    folder: ScratchFolder,
    /// Each variable with the name of its file.
    files: Vec<(&'static str, &'static str)>,
    /// The addresses at which the namespace has a control plane.
    pub api_server: Vec<IpAddr>,
}

impl Environment {
    pub fn new() -> Result<Self> {
        let parent = env::temp_dir();
        Ok(Self {
            folder: ScratchFolder::new_in(&parent).map_err(Error::file(&parent))?,
            files: Vec::new(),
            api_server: Vec::new(),
        })
    }

    /// A private folder that lasts as long as this does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write_files(&mut self, machines: &Allocation, control_plane: Option<&Placement>) -> Result<()> {
        self.write(ALLOC_VARIABLE, "alloc.json", &format!("{:#}\n", serde_json::json!(machines)))?;
        self.write(CA_VARIABLE, CA_FILE, &certificates(machines))?;
        let Some(Placement { api, kubeconfig, .. }) = control_plane else { return Ok(()) };
        if api.is_some() {
            let own = self.folder().join(OWN_KUBECONFIG);
            fs::write(&own, kubeconfig).map_err(Error::file(&own))?;
        }
        self.write(KUBECONFIG_VARIABLE, "kubeconfig", kubeconfig)
    }

    fn write(&mut self, variable: &'static str, name: &'static str, text: &str) -> Result<()> {
        let path = self.folder().join(name);
        self.files.push((variable, name));
        fs::write(&path, text).map_err(Error::file(&path))
    }

    /// The guests' variables describe the first network.
    pub fn briefing(&self, machines: &[&Access], wiring: &Wiring) -> Briefing {
        let network = &wiring.networks[0];
        let gateway = network.gateways.first().map(|gateway| gateway.addr().to_string());
        let mut briefing = Briefing::default();
        for (variable, name) in &self.files {
            briefing.set(variable, self.folder().join(name));
        }
        briefing.set("PLAYPEN_INTERFACE", &network.name);
        briefing.set("PLAYPEN_GATEWAY_IP", gateway.unwrap_or_default());
        briefing.set("PLAYPEN_MACHINE_COUNT", machines.len().to_string());
        let each =
            |value: fn(&Access) -> String| Vec::from_iter(machines.iter().map(|access| Some(value(access))));
        let nics =
            wiring.machines.iter().map(|machine| machine.nics.iter().find(|nic| nic.network == network.name));
        let addresses = each(|access| access.wire_guard.server_address.addr().to_string());
        for (variable, values) in [
            ("PLAYPEN_BMC_ADDRESS", addresses),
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
            briefing.set(variable, values[0].as_deref().unwrap_or_default());
            briefing.set(&format!("{variable}{}", if variable.ends_with('S') { "ES" } else { "S" }), list);
        }

        let bmcs = machines.iter().map(|access| access.wire_guard.server_address.addr().into());
        let gateways =
            wiring.networks.iter().flat_map(|network| &network.gateways).map(|gateway| gateway.addr());
        briefing.addresses =
            bmcs.chain(wiring.addresses()).chain(gateways).chain(self.api_server.clone()).collect();
        briefing
    }
}

/// All that a command needs beside the namespace itself. It holds passwords.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Briefing {
    variables: BTreeMap<String, OsString>,
    /// Those of the lab, which no proxy can reach. curl would send even the BMC's requests to one.
    addresses: Vec<IpAddr>,
    /// What stands in for the host's `resolv.conf`.
    pub resolv_conf: Option<PathBuf>,
}

impl std::fmt::Debug for Briefing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.variables.keys()).finish()
    }
}

impl Briefing {
    /// The variables of this process, which has been started in a lab's namespace.
    pub fn of_environment() -> Self {
        let variables = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        Self {
            variables: variables.filter(|(name, _)| name.starts_with("PLAYPEN_")).collect(),
            ..Self::default()
        }
    }

    pub fn set(&mut self, variable: &str, value: impl Into<OsString>) {
        self.variables.insert(variable.into(), value.into());
    }

    /// Empty, if it is not set.
    pub fn get(&self, variable: &str) -> &str {
        self.variables.get(variable).and_then(|value| value.to_str()).unwrap_or_default()
    }

    pub fn command(&self, namespace: &Namespace, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        namespace.enter(command.envs(&self.variables));
        if let Some(own) = &self.resolv_conf {
            playpen_netlink::replace_file(&mut command, Path::new(RESOLV_CONF), own);
        }
        let is_set = |name: &str| env::var_os(name).or(env::var_os(name.to_uppercase())).is_some();
        let inherited = env::var("no_proxy").or_else(|_| env::var("NO_PROXY")).unwrap_or_default();
        if ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(is_set) && inherited != "*" {
            let hosts =
                Vec::from_iter(self.addresses.iter().map(IpAddr::to_string).chain([inherited])).join(",");
            command.envs(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.trim_end_matches(','))));
        }
        command
    }
}

/// The certificate of every BMC, as one file.
pub(crate) fn certificates(machines: &Allocation) -> String {
    machines.all_machines().into_iter().map(|one| one.access.redfish.cert_pem).collect()
}
