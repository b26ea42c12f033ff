//! The settings that `serve` and `operator` share. Their defaults and their checks are the library's.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, builder::BoolishValueParser};
use ipnet::Ipv4Net;
use playpen_api::{ByteSize, KubernetesVersion, MacPrefix, runner::RunnerSettings};
use playpen_operator::{Config, ControlPlaneConfig, Quota};

use crate::values::{self, trimmed, variable};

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
    #[arg(default_value_t = Config::default().max_waiting, value_parser = trimmed::<usize>)]
    max_waiting: usize,
    /// How often to look around when no event calls for it [default: 30s]
    #[arg(long, env = variable("PLAYPEN_RECONCILE_INTERVAL"), value_name = "TIME")]
    #[arg(value_parser = values::duration)]
    reconcile_interval: Option<Duration>,
    /// How many amd64 machines to keep ready [default: 1; for serve, 0 unless the host is amd64]
    #[arg(long, env = variable("PLAYPEN_RUNNER_AMD64_COUNT"), value_name = "N", value_parser = trimmed::<usize>)]
    runner_amd64_count: Option<usize>,
    /// How many arm64 machines to keep ready [default: 1; for serve, 0 unless the host is arm64]
    #[arg(long, env = variable("PLAYPEN_RUNNER_ARM64_COUNT"), value_name = "N", value_parser = trimmed::<usize>)]
    runner_arm64_count: Option<usize>,
    /// The most machines of each architecture, claimed ones included [default: no limit]
    #[arg(long, env = variable("PLAYPEN_RUNNER_MAX_COUNT"), value_name = "N", value_parser = trimmed::<usize>)]
    runner_max_count: Option<usize>,
    /// How long a machine or a control plane may take to become ready before it is replaced [default: 5m]
    #[arg(long, env = variable("PLAYPEN_RUNNER_START_TIMEOUT"), value_name = "TIME")]
    #[arg(value_parser = values::duration)]
    runner_start_timeout: Option<Duration>,
    /// The first of the host's UDP ports for tunnels [default: 52820; for serve, any free port]
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_HOST_PORT_START"), value_name = "PORT")]
    #[arg(value_parser = trimmed::<u16>)]
    runner_wireguard_host_port_start: Option<u16>,
    /// The last of them [default: 52899]
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_HOST_PORT_END"), value_name = "PORT")]
    #[arg(value_parser = trimmed::<u16>)]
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
    #[arg(long, env = variable("PLAYPEN_QUOTAS"), value_name = "QUOTAS", value_delimiter = ',')]
    quotas: Vec<Quota>,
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
    fn apply(&self, config: &mut Config) {
        config.quotas = self.quotas.clone();
        config.public_listen_addr = self.public_listen_addr;
        config.github_webhook_secret_file = self.github_webhook_secret_file.clone();
        config.identity_issuer = self.identity_issuer.clone();
    }
}

#[derive(Args)]
struct ControlPlanes {
    /// The versions of Kubernetes to lend, such as 1.34.3,1.33.4. Each has a pool
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_VERSIONS"), value_name = "VERSIONS", value_delimiter = ',')]
    control_plane_versions: Vec<KubernetesVersion>,
    /// How many of each version to keep ready. With 0, one starts when a request waits for it
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_COUNT"), value_name = "N", default_value = "0")]
    #[arg(value_parser = trimmed::<usize>)]
    control_plane_count: usize,
    /// The first of the host's TCP ports for API servers [default: 16443; for serve, any free port]
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_APISERVER_HOST_PORT_START"), value_name = "PORT")]
    #[arg(value_parser = trimmed::<u16>)]
    control_plane_apiserver_host_port_start: Option<u16>,
    /// The last of them [default: 16499]
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_APISERVER_HOST_PORT_END"), value_name = "PORT")]
    #[arg(value_parser = trimmed::<u16>)]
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
        self.sharing.apply(&mut config);
        self.control_planes.apply(&mut config.control_planes);
        self.machines.apply(&mut config.runner);
        Ok(config)
    }
}

/// The flag's own variable says "playpen" twice, which few would guess.
fn ttl_by_short_name() -> Result<Option<Duration>> {
    let text = std::env::var_os("PLAYPEN_TTL").filter(|text| !text.is_empty());
    text.map(|text| values::duration(&text.to_string_lossy())).transpose().context("PLAYPEN_TTL")
}

fn machine() -> RunnerSettings {
    RunnerSettings::default()
}

#[derive(Args)]
pub struct Machines {
    /// Refuse to emulate where KVM does not work [default: true on Kubernetes, else false]
    #[arg(long, env = variable("PLAYPEN_RUNNER_REQUIRE_KVM"), value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    runner_require_kvm: Option<bool>,
    /// The machine's processors
    #[arg(long, env = variable("PLAYPEN_RUNNER_CPUS"), value_name = "N")]
    #[arg(default_value_t = machine().cpus, value_parser = trimmed::<u16>)]
    runner_cpus: u16,
    /// The machine's memory
    #[arg(long, env = variable("PLAYPEN_RUNNER_MEMORY"), value_name = "SIZE")]
    #[arg(default_value_t = machine().memory, value_parser = trimmed::<ByteSize>)]
    runner_memory: ByteSize,
    /// The size of the machine's sparse disk
    #[arg(long, env = variable("PLAYPEN_RUNNER_DISK_SIZE"), value_name = "SIZE")]
    #[arg(default_value_t = machine().disk_size, value_parser = trimmed::<ByteSize>)]
    runner_disk_size: ByteSize,
    /// The largest image that its BMC fetches as virtual media
    #[arg(long, env = variable("PLAYPEN_RUNNER_MEDIA_LIMIT"), value_name = "SIZE")]
    #[arg(default_value_t = machine().media_limit, value_parser = trimmed::<ByteSize>)]
    runner_media_limit: ByteSize,
    /// The name of the WireGuard link
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_INTERFACE"), value_name = "NAME")]
    #[arg(default_value_t = machine().wireguard_interface, value_parser = trimmed::<String>)]
    runner_wireguard_interface: String,
    /// The BMC's address on that link, and the link's subnet
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_SERVER_ADDRESS"), value_name = "CIDR")]
    #[arg(default_value_t = machine().wireguard_server_address, value_parser = trimmed::<Ipv4Net>)]
    runner_wireguard_server_address: Ipv4Net,
    /// The caller's address on that link
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_CLIENT_ADDRESS"), value_name = "CIDR")]
    #[arg(default_value_t = machine().wireguard_client_address, value_parser = trimmed::<Ipv4Net>)]
    runner_wireguard_client_address: Ipv4Net,
    /// The tunnel's UDP port inside a pod
    #[arg(long, env = variable("PLAYPEN_RUNNER_WIREGUARD_LISTEN_PORT"), value_name = "PORT")]
    #[arg(default_value_t = machine().wireguard_listen_port, value_parser = trimmed::<u16>)]
    runner_wireguard_listen_port: u16,
    /// The name of the link that carries the machine's frames
    #[arg(long, env = variable("PLAYPEN_RUNNER_VXLAN_INTERFACE"), value_name = "NAME")]
    #[arg(default_value_t = machine().vxlan_interface, value_parser = trimmed::<String>)]
    runner_vxlan_interface: String,
    /// Its VXLAN network identifier
    #[arg(long, env = variable("PLAYPEN_RUNNER_VXLAN_VNI"), value_name = "N")]
    #[arg(default_value_t = machine().vxlan_vni, value_parser = trimmed::<u32>)]
    runner_vxlan_vni: u32,
    /// Its UDP port inside the tunnel
    #[arg(long, env = variable("PLAYPEN_RUNNER_VXLAN_PORT"), value_name = "PORT")]
    #[arg(default_value_t = machine().vxlan_port, value_parser = trimmed::<u16>)]
    runner_vxlan_port: u16,
    /// The first three bytes of each machine's MAC address
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_MAC"), value_name = "PREFIX")]
    #[arg(default_value_t = machine().guest_mac, value_parser = trimmed::<MacPrefix>)]
    runner_guest_mac: MacPrefix,
    /// The address that the caller should lease to the machine
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_IPV4"), value_name = "IP")]
    #[arg(default_value_t = machine().guest_ipv4, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_ipv4: Ipv4Addr,
    /// The mask of the machine's subnet
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_SUBNET_MASK"), value_name = "MASK")]
    #[arg(default_value_t = machine().guest_subnet_mask, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_subnet_mask: Ipv4Addr,
    /// The caller's address on the machine's link
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_GATEWAY"), value_name = "IP")]
    #[arg(default_value_t = machine().guest_gateway, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_gateway: Ipv4Addr,
    /// The BMC's user
    #[arg(long, env = variable("PLAYPEN_RUNNER_REDFISH_USERNAME"), value_name = "NAME")]
    #[arg(default_value_t = machine().redfish_username, value_parser = trimmed::<String>)]
    runner_redfish_username: String,
    /// The machine's id under /redfish/v1/Systems
    #[arg(long, env = variable("PLAYPEN_RUNNER_REDFISH_DEVICE_ID"), value_name = "ID")]
    #[arg(default_value_t = machine().redfish_device_id, value_parser = trimmed::<String>)]
    runner_redfish_device_id: String,
    /// The name servers that the caller should offer the machine
    #[arg(long, env = variable("PLAYPEN_RUNNER_GUEST_DNS"), value_name = "IPS", value_delimiter = ',')]
    #[arg(default_values_t = machine().guest_dns, value_parser = trimmed::<Ipv4Addr>)]
    runner_guest_dns: Vec<Ipv4Addr>,
}

impl Machines {
    pub fn apply(&self, settings: &mut RunnerSettings) {
        settings.require_kvm = self.runner_require_kvm.unwrap_or(settings.require_kvm);
        settings.cpus = self.runner_cpus;
        settings.memory = self.runner_memory;
        settings.disk_size = self.runner_disk_size;
        settings.media_limit = self.runner_media_limit;
        settings.wireguard_interface = self.runner_wireguard_interface.clone();
        settings.wireguard_server_address = self.runner_wireguard_server_address;
        settings.wireguard_client_address = self.runner_wireguard_client_address;
        settings.wireguard_listen_port = self.runner_wireguard_listen_port;
        settings.vxlan_interface = self.runner_vxlan_interface.clone();
        settings.vxlan_vni = self.runner_vxlan_vni;
        settings.vxlan_port = self.runner_vxlan_port;
        settings.guest_mac = self.runner_guest_mac;
        settings.guest_ipv4 = self.runner_guest_ipv4;
        settings.guest_subnet_mask = self.runner_guest_subnet_mask;
        settings.guest_gateway = self.runner_guest_gateway;
        settings.redfish_username = self.runner_redfish_username.clone();
        settings.redfish_device_id = self.runner_redfish_device_id.clone();
        settings.guest_dns = self.runner_guest_dns.clone();
    }
}
