//! The operator's settings. Errors name the flag of the same meaning.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use playpen_api::{Architecture, Invalid, runner::RunnerSettings};

/// The settings that both backends have.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Where the HTTPS API listens.
    pub listen_addr: SocketAddr,
    /// The namespace of runner pods and claims.
    pub runner_namespace: String,
    /// How long a claim lasts if its request does not say. `None`: for ever.
    pub ttl: Option<Duration>,
    /// The longest lifetime that a request may ask for. `None`: the same as `ttl`.
    pub max_ttl: Option<Duration>,
    /// How often the reconciler looks around when no event has woken it.
    pub reconcile_interval: Duration,
    /// How many requests may wait in one pool's queue.
    pub max_waiting: usize,
    /// How many amd64 machines to keep ready.
    pub amd64_count: usize,
    /// How many arm64 machines to keep ready.
    pub arm64_count: usize,
    /// How long a scheduled pod may take to become ready before it is replaced.
    pub start_timeout: Duration,
    /// The host's UDP ports for tunnels. `None`, which only one host allows: any free port.
    pub host_ports: Option<RangeInclusive<u16>>,
    /// The machines and their addresses.
    pub runner: RunnerSettings,
}

impl Default for Config {
    /// The defaults on Kubernetes.
    fn default() -> Self {
        Self {
            listen_addr: (Ipv6Addr::UNSPECIFIED, 8443).into(),
            runner_namespace: "playpen".into(),
            ttl: Some(Duration::from_secs(60 * 60)),
            max_ttl: None,
            reconcile_interval: Duration::from_secs(30),
            max_waiting: 256,
            amd64_count: 1,
            arm64_count: 1,
            start_timeout: Duration::from_secs(5 * 60),
            host_ports: Some(Self::HOST_PORTS),
            runner: RunnerSettings::default(),
        }
    }
}

fn require(holds: bool, flag: &str, remedy: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(remedy).at(flag)) }
}

/// Whether `name` is an RFC 1123 label or, with `dots`, a subdomain.
fn is_dns_name(name: &str, dots: bool) -> bool {
    let is_label = |label: &str| {
        let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        (1..=63).contains(&label.len()) && label.chars().all(inner) && label.trim_matches('-') == label
    };
    if dots { name.len() <= 253 && name.split('.').all(is_label) } else { is_label(name) }
}

/// Whether `text` is an IP address or a DNS name.
pub(crate) fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>()
        .map_or_else(|_| is_dns_name(&text.to_ascii_lowercase(), true), |ip| !ip.is_unspecified())
}

fn require_name(name: &str, dots: bool, flag: &str) -> Result<(), Invalid> {
    require(is_dns_name(name, dots), flag, "must be a Kubernetes name: lower-case letters, digits and '-'")
}

impl Config {
    /// The default range on Kubernetes. Flannel and Cilium use 518xx.
    pub const HOST_PORTS: RangeInclusive<u16> = 52820..=52899;

    /// The defaults on one host: loopback, any free ports, one machine of the host's architecture, and
    /// emulation where KVM does not work.
    pub fn local() -> Self {
        let host = Architecture::host().unwrap_or_default();
        let mut config = Self {
            listen_addr: (Ipv4Addr::LOCALHOST, 8443).into(),
            amd64_count: (host == Architecture::Amd64).into(),
            arm64_count: (host == Architecture::Arm64).into(),
            host_ports: None,
            ..Self::default()
        };
        config.runner.require_kvm = false;
        config
    }

    /// How many machines of this architecture to keep ready.
    pub fn count(&self, architecture: Architecture) -> usize {
        match architecture {
            Architecture::Amd64 => self.amd64_count,
            Architecture::Arm64 => self.arm64_count,
        }
    }

    pub(crate) fn longest_ttl(&self) -> Option<Duration> {
        self.max_ttl.or(self.ttl)
    }

    /// Checks that an operator can run with these settings.
    pub fn validate(&self) -> Result<(), Invalid> {
        let sane = Duration::from_secs(1)..=Duration::from_secs(u32::MAX.into());
        require_name(&self.runner_namespace, false, "--runner-namespace")?;
        require(
            self.ttl.is_none_or(|ttl| sane.contains(&ttl)),
            "--playpen-ttl",
            "must be 0, or from 1s to 100 years",
        )?;
        if let Some(max) = self.max_ttl {
            let covers_default = sane.contains(&max) && self.ttl.is_some_and(|ttl| ttl <= max);
            require(
                covers_default,
                "--max-ttl",
                "cannot be less than --playpen-ttl, where 0 means for ever",
            )?;
        }
        let brisk = Duration::from_millis(100)..=Duration::from_secs(24 * 60 * 60);
        require(
            brisk.contains(&self.reconcile_interval),
            "--reconcile-interval",
            "must be from 100ms to 24h",
        )?;
        require(sane.contains(&self.start_timeout), "--runner-start-timeout", "must be at least 1s")?;
        for architecture in Architecture::ALL {
            let flag = format!("--runner-{architecture}-count");
            require(self.count(architecture) <= 100_000, &flag, "must be at most 100000")?;
        }
        let ports_exist =
            self.host_ports.as_ref().is_none_or(|ports| *ports.start() > 0 && !ports.is_empty());
        let remedy = "must be from 1 to --runner-wireguard-host-port-end";
        require(ports_exist, "--runner-wireguard-host-port-start", remedy)?;
        self.runner.validate()
    }
}

/// The settings of the Kubernetes backend.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KubernetesConfig {
    /// The namespace of the operator's Service, Secret and Lease.
    pub namespace: String,
    /// The Service through which the API server reaches the operator. The Lease has the same name.
    pub service_name: String,
    /// The Secret in which the operator keeps its certificate authority.
    pub tls_secret_name: String,
    /// Where `/healthz`, `/readyz` and `/metrics` are served without TLS.
    pub probe_addr: SocketAddr,
    /// The runner's image.
    pub image: String,
    /// `Always`, `IfNotPresent` or `Never`.
    pub image_pull_policy: String,
    /// Labels that every runner pod gets.
    pub labels: BTreeMap<String, String>,
    /// The service account of runner pods. Its token is never mounted.
    pub service_account_name: String,
    /// Whether runner pods are privileged, which is how they reach `/dev/kvm`. `None`: if KVM is required.
    pub privileged: Option<bool>,
    /// The architecture of the nodes that machines of an architecture run on, where it is not their own. Such
    /// machines are emulated, whether or not KVM is required.
    pub node_architectures: BTreeMap<Architecture, Architecture>,
    /// Whether runner pods may run on control-plane nodes.
    pub control_plane_tolerations: bool,
    /// The types of node address to give callers, the preferred one first.
    pub endpoint_address_types: Vec<String>,
}

impl Default for KubernetesConfig {
    fn default() -> Self {
        Self {
            namespace: "playpen".into(),
            service_name: "playpen-operator".into(),
            tls_secret_name: "playpen-operator-tls".into(),
            probe_addr: (Ipv6Addr::UNSPECIFIED, 8080).into(),
            image: concat!("localhost/playpen-runner:", env!("CARGO_PKG_VERSION")).into(),
            image_pull_policy: "IfNotPresent".into(),
            labels: [("app.kubernetes.io/name".into(), "playpen-runner".into())].into(),
            service_account_name: "playpen-runner".into(),
            privileged: None,
            node_architectures: BTreeMap::new(),
            control_plane_tolerations: false,
            endpoint_address_types: vec!["ExternalIP".into(), "InternalIP".into()],
        }
    }
}

fn is_label_part(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || "-_.".contains(c))
}

impl KubernetesConfig {
    const ADDRESS_TYPES: [&str; 5] = ["ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS", "Hostname"];

    const PULL_POLICIES: [&str; 3] = ["Always", "IfNotPresent", "Never"];

    /// Checks that an operator can run with these settings and those of `config`.
    pub fn validate(&self, config: &Config) -> Result<(), Invalid> {
        config.validate()?;
        require_name(&self.namespace, false, "--namespace")?;
        require_name(&self.service_name, false, "--service-name")?;
        require_name(&self.tls_secret_name, true, "--tls-secret-name")?;
        require_name(&self.service_account_name, true, "--runner-service-account-name")?;
        require(
            config.host_ports.is_some(),
            "--runner-wireguard-host-port-start",
            "is needed on Kubernetes",
        )?;
        let one_word = !self.image.is_empty() && !self.image.contains(char::is_whitespace);
        require(one_word, "--runner-image", "must be the name of an image")?;
        let known = Self::PULL_POLICIES.contains(&self.image_pull_policy.as_str());
        require(known, "--runner-image-pull-policy", "must be Always, IfNotPresent or Never")?;
        let types = &self.endpoint_address_types;
        let known =
            !types.is_empty() && types.iter().all(|name| Self::ADDRESS_TYPES.contains(&name.as_str()));
        require(
            known,
            "--endpoint-address-types",
            &format!("must list some of {}", Self::ADDRESS_TYPES.join(", ")),
        )?;
        let reaches_kvm = self.privileged != Some(false) || !config.runner.require_kvm;
        let remedy =
            "a pod that is not privileged cannot reach /dev/kvm; also set --runner-require-kvm=false";
        require(reaches_kvm, "--runner-privileged", remedy)?;

        let flag = "--runner-label-selector";
        require(!self.labels.is_empty(), flag, "needs at least one key=value term")?;
        self.labels.iter().try_for_each(|(key, value)| {
            let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
            let valid = is_dns_name(prefix, true)
                && is_label_part(name)
                && (value.is_empty() || is_label_part(value));
            require(valid, flag, &format!("{} is not a label", Invalid::quote(&format!("{key}={value}"))))?;
            require(prefix != playpen_api::GROUP, flag, "cannot use the operator's own labels")
        })
    }
}

/// The settings of the backend for one host.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalConfig {
    /// The folder for credentials, claims and the machines' disks.
    pub state_dir: PathBuf,
    /// The address or name at which callers reach this host.
    pub public_address: String,
    /// The `playpen` program, which is started as `playpen runner` for each machine.
    pub program: PathBuf,
    /// More arguments for `playpen runner`, such as how to log.
    pub runner_arguments: Vec<String>,
}

impl LocalConfig {
    /// For callers on this host.
    pub fn new(state_dir: impl Into<PathBuf>, program: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            public_address: "127.0.0.1".into(),
            program: program.into(),
            runner_arguments: Vec::new(),
        }
    }

    /// Checks that an operator can run with these settings and those of `config`.
    pub fn validate(&self, config: &Config) -> Result<(), Invalid> {
        config.validate()?;
        let remedy = "must be an IP address or a DNS name that callers can reach, without a port";
        require(is_host(&self.public_address), "--public-address", remedy)
    }
}
