//! The flags that `run` and `up` share: which lab, from which server, and how to connect to it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args, parser::ValueSource};
use playpen_client::{ControlPlaneVersion, LabOptions};

use super::{choice::Choice, tunnel::Tunnel};
use crate::{
    flags::{ServerFlags, values},
    servers::Machines,
};

#[derive(Args)]
pub struct Wanted {
    /// Start a private server and its machines on this host
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "pool"])]
    pub local: bool,
    #[command(flatten)]
    choice: Choice,
    /// Claim a Kubernetes control plane too [default: the server's newest version]
    ///
    /// Guests reach it at port 6443 of PLAYPEN_GATEWAY_IP, and PLAYPEN_KUBECONFIG names its administrator's kubeconfig.
    /// Its key is KEY/control-plane.
    #[arg(long, value_name = "VERSION", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    #[arg(value_parser = values::version)]
    control_plane: Option<ControlPlaneVersion>,
    /// The pool to take that control plane from
    #[arg(long, value_name = "POOL")]
    control_plane_pool: Option<String>,
    /// Run kube-proxy, CoreDNS and a pod network on its nodes, with images from this registry [default: Kubernetes's]
    #[arg(long, value_name = "REGISTRY", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    control_plane_addons: Option<String>,
    /// How long the claim outlives the program that holds it, if that is killed or cut off from the server
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = values::lifetime)]
    lease: u32,
    #[command(flatten)]
    pub tunnel: Tunnel,
    #[command(flatten)]
    pub server: ServerFlags,
    #[command(flatten, next_help_heading = "With --local")]
    pub machines: Machines,
}

impl Wanted {
    /// Its keys are random.
    pub fn options(&self, matches: &ArgMatches) -> Result<LabOptions> {
        if self.local {
            ensure!(self.choice.wait > 0, "--wait: cannot be 0 with --local, whose machine has to start");
        } else {
            refuse_machine_flags(matches)?;
        }
        let mut lab = self.choice.options()?;
        lab.control_plane = match (self.control_plane.clone(), lab.control_plane) {
            (None | Some(ControlPlaneVersion::Newest), Some(of_file)) => Some(of_file),
            (of_flag, _) => of_flag,
        };
        if let Some(registry) = self.control_plane_addons.as_deref().map(str::trim) {
            let settings = &mut lab.control_plane_settings;
            settings.addons = true;
            settings.image_registry =
                (!registry.is_empty()).then(|| registry.into()).or(settings.image_registry.take());
            settings.check().context("--control-plane-addons")?;
            lab.control_plane.get_or_insert_default();
        }
        ensure!(
            self.control_plane_pool.is_none() || lab.control_plane.is_some(),
            "--control-plane-pool needs --control-plane"
        );
        lab.control_plane_pool = self.control_plane_pool.clone();
        lab.connect = self.tunnel.options();
        lab.claim.lease = Duration::from_secs(self.lease.into());
        Ok(lab)
    }
}

/// The variables of the same meaning are let be: they may be meant for a server on this host.
fn refuse_machine_flags(matches: &ArgMatches) -> Result<()> {
    let Some((_, matches)) = matches.subcommand() else { return Ok(()) };
    for id in matches.ids().map(clap::Id::as_str).filter(|id| id.starts_with("runner_")) {
        ensure!(
            matches.value_source(id) != Some(ValueSource::CommandLine),
            "--{} needs --local: a server has its own settings",
            id.replace('_', "-")
        );
    }
    Ok(())
}
