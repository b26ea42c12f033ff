//! `serve`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use playpen_api::Architecture;
use playpen_operator::{Config, LocalConfig, Operator};

use super::{settings::Pools, shutdown::serve_until_signal};
use crate::{
    flags::values::{self, trimmed, variable},
    process::{logging::Log, signals::Signals},
};

/// Lend machines from this host, with no cluster
///
/// It writes ca.crt, token and kubeconfig into its state folder, for curl, kubectl and playpen.
#[derive(Args)]
#[command(after_help = "Example:\n  playpen serve --state-dir state --runner-memory 1Gi")]
pub struct Serve {
    /// The folder for credentials, claims and disks [default: $XDG_STATE_HOME/playpen/server]
    #[arg(long, env = variable("PLAYPEN_STATE_DIR"), value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The address or name at which callers reach this host
    #[arg(long, env = variable("PLAYPEN_PUBLIC_ADDRESS"), value_name = "HOST", default_value = "127.0.0.1")]
    #[arg(value_parser = trimmed::<String>)]
    public_address: String,
    /// A YAML file of Pool resources, beside the built-in pools. It is read again when it changes
    #[arg(long = "pools", env = variable("PLAYPEN_POOLS"), value_name = "FILE")]
    pools_file: Option<PathBuf>,
    #[command(flatten)]
    pools: Pools,
}

impl Serve {
    pub async fn run(self, log: &Log) -> Result<()> {
        let mut signals = Signals::catch()?;
        let config = self.pools.apply(Config::local())?;
        let state_dir =
            self.state_dir.map_or_else(|| values::state_home().map(|home| home.join("server")), Ok)?;
        let mut host = local_config(state_dir.clone(), log)?;
        host.public_address = self.public_address;
        host.pools_file = self.pools_file;
        host.validate(&config)?;
        for architecture in
            Architecture::ALL.into_iter().filter(|architecture| config.count(*architecture) > 0)
        {
            playpen_runner::check_host(architecture)?;
        }
        for version in &config.control_planes.versions {
            playpen_runner::find_control_plane(Some(&version.to_string()))
                .context("--control-plane-versions")?;
        }
        let server = Operator::local(config, host)?.listen().await?;
        let kubeconfig = std::path::absolute(state_dir.join("kubeconfig"))?;
        tracing::info!(kubeconfig = %kubeconfig.display(), "set KUBECONFIG to this file to use this server");
        serve_until_signal(server, &mut signals).await
    }
}

/// Machines are children that run this same program.
pub fn local_config(state_dir: PathBuf, log: &Log) -> Result<LocalConfig> {
    let mut host = LocalConfig::new(state_dir, std::env::current_exe().context("cannot find this program")?);
    host.runner_arguments = log.arguments();
    Ok(host)
}
