//! The settings that `serve` and `operator` share. Their defaults and their checks are the library's.

mod machines;

use std::{net::SocketAddr, ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use playpen_api::{KubernetesVersion, pool::MAX_WARM};
use playpen_operator::{Config, ControlPlaneConfig, Quota};

pub use self::machines::Machines;
use crate::flags::values::{self, trimmed, variable, within};

const PORTS: RangeInclusive<u16> = 1..=u16::MAX;
const COUNTS: RangeInclusive<usize> = 0..=MAX_WARM as usize;

#[derive(Args)]
pub struct Pools {
    /// Where the HTTPS API listens [default: :8443; for serve, 127.0.0.1:8443]
    #[arg(long, env = variable("PLAYPEN_LISTEN_ADDR"), value_name = "ADDRESS")]
    #[arg(value_parser = values::listen_address)]
    listen_addr: Option<SocketAddr>,
    /// The namespace of runner pods and claims
    #[arg(long, env = variable("PLAYPEN_RUNNER_NAMESPACE"), value_name = "NAME")]
    #[arg(default_value_t = Config::default().runner_namespace)]
    runner_namespace: String,
    /// How long a claim lasts unless it asks otherwise. 0: for ever. PLAYPEN_TTL sets it too [default: 1h]
    #[arg(long, env = variable("PLAYPEN_PLAYPEN_TTL"), value_name = "TIME", value_parser = values::duration)]
    playpen_ttl: Option<Duration>,
    /// The longest that a claim or a renewal may ask for [default: as --playpen-ttl]
    #[arg(long, env = variable("PLAYPEN_MAX_TTL"), value_name = "TIME", value_parser = values::duration)]
    max_ttl: Option<Duration>,
    /// How many requests may wait in each pool's queue
    #[arg(long, env = variable("PLAYPEN_MAX_WAITING"), value_name = "N")]
    #[arg(default_value_t = Config::default().max_waiting, value_parser = within(COUNTS))]
    max_waiting: usize,
    /// How often to look around when no event calls for it [default: 30s]
    #[arg(long, env = variable("PLAYPEN_RECONCILE_INTERVAL"), value_name = "TIME")]
    #[arg(value_parser = values::duration)]
    reconcile_interval: Option<Duration>,
    /// How many amd64 machines to keep ready [default: 1; for serve, 0 unless the host is amd64]
    #[arg(long, env = variable("PLAYPEN_RUNNER_AMD64_COUNT"), value_name = "N", value_parser = within(COUNTS))]
    runner_amd64_count: Option<usize>,
    /// How many arm64 machines to keep ready [default: 1; for serve, 0 unless the host is arm64]
    #[arg(long, env = variable("PLAYPEN_RUNNER_ARM64_COUNT"), value_name = "N", value_parser = within(COUNTS))]
    runner_arm64_count: Option<usize>,
    /// The most machines of each architecture, claimed ones included [default: no limit]
    #[arg(long, env = variable("PLAYPEN_RUNNER_MAX_COUNT"), value_name = "N", value_parser = within(1..=i32::MAX as usize))]
    runner_max_count: Option<usize>,
    /// How long a machine or a control plane may take to become ready before it is replaced [default: 5m]
    #[arg(long, env = variable("PLAYPEN_RUNNER_START_TIMEOUT"), value_name = "TIME")]
    #[arg(value_parser = values::duration)]
    runner_start_timeout: Option<Duration>,
    /// The first of the host's UDP ports for tunnels [default: 52820; for serve, any free port]
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_HOST_PORT_START"), value_name = "PORT")]
    #[arg(value_parser = within(PORTS))]
    runner_wireguard_host_port_start: Option<u16>,
    /// The last of them [default: 52899]
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_HOST_PORT_END"), value_name = "PORT")]
    #[arg(value_parser = within(PORTS))]
    runner_wireguard_host_port_end: Option<u16>,
    #[command(flatten, next_help_heading = "Sharing")]
    sharing: Sharing,
    #[command(flatten, next_help_heading = "Machines")]
    machines: Machines,
    #[command(flatten, next_help_heading = "Control planes")]
    control_planes: ControlPlanes,
}

#[derive(Args)]
struct Sharing {
    /// The most machines held at once, such as user:alice=3,group:ci=20. user:*=N is for each other user
    #[arg(long, env = variable("PLAYPEN_QUOTAS"), value_name = "QUOTAS")]
    quotas: Vec<String>,
    /// Where GitHub's webhook and the issuer's documents are served, without TLS [default: nowhere]
    #[arg(long, env = variable("PLAYPEN_PUBLIC_LISTEN_ADDR"), value_name = "ADDRESS")]
    #[arg(value_parser = values::listen_address)]
    public_listen_addr: Option<SocketAddr>,
    /// Take GitHub's workflow_job events at /github, if they are signed with the secret in this file
    #[arg(long, env = variable("PLAYPEN_GITHUB_WEBHOOK_SECRET_FILE"), value_name = "FILE")]
    github_webhook_secret_file: Option<PathBuf>,
    /// Issue identity tokens under this URL, at which services reach the public listener
    #[arg(long, env = variable("PLAYPEN_IDENTITY_ISSUER"), value_name = "URL", value_parser = trimmed::<String>)]
    identity_issuer: Option<String>,
}

impl Sharing {
    fn apply(&self, config: &mut Config) -> Result<()> {
        config.quotas = Quota::parse_list(&self.quotas.join(",")).map_err(|error| error.at("--quotas"))?;
        config.public_listen_addr = self.public_listen_addr;
        config.github_webhook_secret_file = self.github_webhook_secret_file.clone();
        config.identity_issuer = self.identity_issuer.clone();
        Ok(())
    }
}

#[derive(Args)]
struct ControlPlanes {
    /// The versions of Kubernetes to lend, such as 1.34.3,1.33.4. Each has a pool
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_VERSIONS"), value_name = "VERSIONS", value_delimiter = ',')]
    control_plane_versions: Vec<KubernetesVersion>,
    /// How many of each version to keep ready. With 0, one starts when a request waits for it
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_COUNT"), value_name = "N", default_value = "0")]
    #[arg(value_parser = within(COUNTS))]
    control_plane_count: usize,
    /// The first of the host's TCP ports for API servers [default: 16443; for serve, any free port]
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_APISERVER_HOST_PORT_START"), value_name = "PORT")]
    #[arg(value_parser = within(PORTS))]
    control_plane_apiserver_host_port_start: Option<u16>,
    /// The last of them [default: 16499]
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_APISERVER_HOST_PORT_END"), value_name = "PORT")]
    #[arg(value_parser = within(PORTS))]
    control_plane_apiserver_host_port_end: Option<u16>,
}

impl ControlPlanes {
    fn apply(&self, config: &mut ControlPlaneConfig) {
        config.versions = self.control_plane_versions.iter().copied().collect();
        config.count = self.control_plane_count;
        let ends = (self.control_plane_apiserver_host_port_start, self.control_plane_apiserver_host_port_end);
        config.host_ports = ports(ends, ControlPlaneConfig::HOST_PORTS).or(config.host_ports.take());
    }
}

/// The range with these ends, if either is set.
fn ports(
    (start, end): (Option<u16>, Option<u16>),
    default: RangeInclusive<u16>,
) -> Option<RangeInclusive<u16>> {
    start.or(end).map(|_| start.unwrap_or(*default.start())..=end.unwrap_or(*default.end()))
}

impl Pools {
    /// The backend's defaults, with whatever was set.
    pub fn apply(&self, mut config: Config) -> Result<Config> {
        config.listen_addr = self.listen_addr.unwrap_or(config.listen_addr);
        config.runner_namespace = self.runner_namespace.clone();
        if let Some(ttl) = self.playpen_ttl.map_or_else(ttl_by_short_name, |ttl| Ok(Some(ttl)))? {
            config.ttl = (!ttl.is_zero()).then_some(ttl);
        }
        config.max_ttl = self.max_ttl;
        config.max_waiting = self.max_waiting;
        config.reconcile_interval = self.reconcile_interval.unwrap_or(config.reconcile_interval);
        config.amd64_count = self.runner_amd64_count.unwrap_or(config.amd64_count);
        config.arm64_count = self.runner_arm64_count.unwrap_or(config.arm64_count);
        config.start_timeout = self.runner_start_timeout.unwrap_or(config.start_timeout);
        config.max_count = self.runner_max_count;
        let ends = (self.runner_wireguard_host_port_start, self.runner_wireguard_host_port_end);
        config.host_ports = ports(ends, Config::HOST_PORTS).or(config.host_ports);
        self.sharing.apply(&mut config)?;
        self.control_planes.apply(&mut config.control_planes);
        self.machines.apply(&mut config.runner)?;
        Ok(config)
    }
}

/// The flag's own variable says "playpen" twice, which few would guess.
fn ttl_by_short_name() -> Result<Option<Duration>> {
    let text = std::env::var_os("PLAYPEN_TTL").filter(|text| !text.is_empty());
    text.map(|text| values::duration(&text.to_string_lossy())).transpose().context("PLAYPEN_TTL")
}
