//! The settings that both backends have.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use playpen_api::{
    Architecture, Invalid, KubernetesVersion, ResourceType, TimeSpan, names, pool::MAX_WARM,
    runner::RunnerSettings,
};

use crate::{Quota, identity};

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
    /// The least time between two plans, so that a burst of changes costs one. No flag sets it.
    pub plan_spacing: Duration,
    /// Whether its only caller is the user who runs it, so that it may load saved memory which it has not signed. No
    /// flag sets it.
    pub is_private: bool,
    /// How many requests may wait in one pool's queue.
    pub max_waiting: usize,
    /// How many amd64 machines to keep ready.
    pub amd64_count: usize,
    /// How many arm64 machines to keep ready.
    pub arm64_count: usize,
    /// The most machines that each of those two pools may have, claimed ones included. `None`: no limit.
    pub max_count: Option<usize>,
    /// How long a scheduled pod may take to become ready before it is replaced.
    pub start_timeout: Duration,
    /// The host's UDP ports for tunnels. `None`, which only one host allows: any free port.
    pub host_ports: Option<RangeInclusive<u16>>,
    /// The machines and their addresses.
    pub runner: RunnerSettings,
    /// The control planes.
    pub control_planes: ControlPlaneConfig,
    /// How many machines users and groups may hold at once.
    pub quotas: Vec<Quota>,
    /// Where GitHub's webhook and the issuer's documents are served, without TLS. `None`: nowhere.
    pub public_listen_addr: Option<SocketAddr>,
    /// The file that holds the secret of GitHub's webhook. `None`: there is no webhook.
    pub github_webhook_secret_file: Option<PathBuf>,
    /// The URL at which services find the issuer of identity tokens. `None`: none are issued.
    pub identity_issuer: Option<String>,
}

/// The pools of control planes. Each field is the `--control-plane-…` setting of that meaning.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ControlPlaneConfig {
    /// Each has a pool.
    pub versions: BTreeSet<KubernetesVersion>,
    /// How many of each version to keep ready.
    pub count: usize,
    /// The architecture of the nodes that they run on. The default is this program's own.
    pub architecture: Architecture,
    /// The host's TCP ports for API servers. `None`, which only one host allows: any free port.
    pub host_ports: Option<RangeInclusive<u16>>,
}

impl ControlPlaneConfig {
    /// The default range on Kubernetes.
    pub const HOST_PORTS: RangeInclusive<u16> = 16443..=16499;
}

impl Default for ControlPlaneConfig {
    fn default() -> Self {
        let architecture = Architecture::host().unwrap_or_default();
        Self { versions: BTreeSet::new(), count: 0, architecture, host_ports: Some(Self::HOST_PORTS) }
    }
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
            plan_spacing: Duration::from_millis(25),
            is_private: false,
            max_waiting: 256,
            amd64_count: 1,
            arm64_count: 1,
            max_count: None,
            start_timeout: Duration::from_secs(5 * 60),
            host_ports: Some(Self::HOST_PORTS),
            runner: RunnerSettings::default(),
            control_planes: ControlPlaneConfig::default(),
            quotas: Vec::new(),
            public_listen_addr: None,
            github_webhook_secret_file: None,
            identity_issuer: None,
        }
    }
}

/// How the flags of each range of host ports begin.
pub(super) const PORT_FLAGS: [(ResourceType, &str); 2] = [
    (ResourceType::Runner, "--runner-wireguard-host-port"),
    (ResourceType::ControlPlane, "--control-plane-apiserver-host-port"),
];

pub(super) fn require_name(name: &str, dots: bool, flag: &str) -> Result<(), Invalid> {
    let is_name = if dots { names::is_dns_name(name) } else { names::is_dns_label(name) };
    let longest = if dots { 253 } else { 63 };
    Invalid::unless(
        is_name,
        flag,
        &format!("must be a Kubernetes name: 1 to {longest} lower-case letters, digits and '-'"),
    )
}

impl Config {
    /// The default range on Kubernetes. Flannel and Cilium use 518xx.
    pub const HOST_PORTS: RangeInclusive<u16> = 52820..=52899;

    /// The defaults on one host: loopback, any free ports, and one machine of the host's architecture.
    pub fn local() -> Self {
        let host = Architecture::host().unwrap_or_default();
        let mut config = Self {
            listen_addr: (Ipv4Addr::LOCALHOST, 8443).into(),
            amd64_count: (host == Architecture::Amd64).into(),
            arm64_count: (host == Architecture::Arm64).into(),
            host_ports: None,
            ..Self::default()
        };
        config.control_planes.host_ports = None;
        config
    }

    /// How many machines of this architecture to keep ready.
    pub fn count(&self, architecture: Architecture) -> usize {
        match architecture {
            Architecture::Amd64 => self.amd64_count,
            Architecture::Arm64 => self.arm64_count,
        }
    }

    /// The host ports for pods of this type.
    pub(crate) fn ports_of(&self, resource_type: ResourceType) -> Option<&RangeInclusive<u16>> {
        match resource_type {
            ResourceType::ControlPlane => self.control_planes.host_ports.as_ref(),
            _ => self.host_ports.as_ref(),
        }
    }

    /// Checks that an operator can run with these settings.
    pub fn validate(&self) -> Result<(), Invalid> {
        let sane = Duration::from_secs(1)..=Duration::from_secs(u32::MAX.into());
        require_name(&self.runner_namespace, false, "--runner-namespace")?;
        Invalid::unless(
            self.ttl.is_none_or(|ttl| sane.contains(&ttl)),
            "--playpen-ttl",
            "must be 0, or from 1s to 49710d",
        )?;
        if let Some(max) = self.max_ttl {
            let remedy = match self.ttl {
                Some(ttl) => format!("must be from {}, which is --playpen-ttl, to 49710d", TimeSpan(ttl)),
                None => {
                    "cannot be set while --playpen-ttl is 0, which means for ever; give that a length too"
                        .into()
                }
            };
            Invalid::unless(
                sane.contains(&max) && self.ttl.is_some_and(|ttl| ttl <= max),
                "--max-ttl",
                &remedy,
            )?;
        }
        let brisk = Duration::from_millis(100)..=Duration::from_secs(24 * 60 * 60);
        Invalid::unless(
            brisk.contains(&self.reconcile_interval),
            "--reconcile-interval",
            "must be from 100ms to 24h",
        )?;
        Invalid::unless(
            sane.contains(&self.start_timeout),
            "--runner-start-timeout",
            "must be from 1s to 49710d",
        )?;
        for architecture in Architecture::ALL {
            let flag = format!("--runner-{architecture}-count");
            Invalid::unless(
                self.count(architecture) <= MAX_WARM as usize,
                &flag,
                &format!("must be at most {MAX_WARM}"),
            )?;
        }
        let least = self.amd64_count.max(self.arm64_count).max(1);
        let remedy =
            format!("must be at least {least}, to cover --runner-amd64-count and --runner-arm64-count");
        Invalid::unless(self.max_count.is_none_or(|most| most >= least), "--runner-max-count", &remedy)?;
        let planes = &self.control_planes;
        Invalid::unless(
            planes.count <= MAX_WARM as usize,
            "--control-plane-count",
            &format!("must be at most {MAX_WARM}"),
        )?;
        let remedy = "must name a version, such as 1.34.3, unless --control-plane-count is 0";
        Invalid::unless(
            planes.count == 0 || !planes.versions.is_empty(),
            "--control-plane-versions",
            remedy,
        )?;
        for (resource_type, flag) in PORT_FLAGS {
            let exist =
                self.ports_of(resource_type).is_none_or(|ports| *ports.start() > 0 && !ports.is_empty());
            let end = self.ports_of(resource_type).map_or(u16::MAX, |ports| *ports.end());
            let remedy = format!("must be from 1 to {end}, unless {flag}-end is raised");
            Invalid::unless(exist, &format!("{flag}-start"), &remedy)?;
        }
        Quota::check_distinct(&self.quotas).map_err(|error| error.at("--quotas"))?;
        self.validate_public()?;
        self.runner.validate()
    }

    fn validate_public(&self) -> Result<(), Invalid> {
        let webhook = self.github_webhook_secret_file.is_some();
        let issuer = self.identity_issuer.is_some();
        let listens = self.public_listen_addr.is_some();
        let remedy = "needs --public-listen-addr";
        Invalid::unless(listens || !webhook, "--github-webhook-secret-file", remedy)?;
        Invalid::unless(listens || !issuer, "--identity-issuer", remedy)?;
        let remedy = "has nothing to serve; set --github-webhook-secret-file or --identity-issuer";
        Invalid::unless(!listens || webhook || issuer, "--public-listen-addr", remedy)?;
        let remedy = "must be a URL such as https://playpen.example.com, with at most a plain path";
        Invalid::unless(
            self.identity_issuer.iter().all(|url| identity::path_of(url).is_some()),
            "--identity-issuer",
            remedy,
        )
    }
}
