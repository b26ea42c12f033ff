//! `operator`.

use std::net::SocketAddr;

use anyhow::Result;
use clap::{ArgAction, Args, builder::BoolishValueParser};
use playpen_api::{Architecture, ByteSize};
use playpen_client::Client;
use playpen_operator::{Config, KubernetesConfig, Operator};

use super::{settings::Pools, shutdown::serve_until_signal};
use crate::{
    flags::values::{self, trimmed, variable, within},
    process::signals::Signals,
};

fn defaults() -> KubernetesConfig {
    KubernetesConfig::default()
}

/// Lend machines from a Kubernetes cluster. The Helm chart runs this
#[derive(Args)]
#[command(after_help = "Example:\n  playpen operator --runner-amd64-count 4 --runner-arm64-count 0")]
pub struct InCluster {
    /// The namespace of the operator's Service, Secret and Lease
    #[arg(long, env = variable("PLAYPEN_NAMESPACE"), value_name = "NAME", default_value_t = defaults().namespace)]
    namespace: String,
    /// The Service through which the API server reaches the operator
    #[arg(long, env = variable("PLAYPEN_SERVICE_NAME"), value_name = "NAME")]
    #[arg(default_value_t = defaults().service_name)]
    service_name: String,
    /// The Secret in which the operator keeps its certificate authority
    #[arg(long, env = variable("PLAYPEN_TLS_SECRET_NAME"), value_name = "NAME")]
    #[arg(default_value_t = defaults().tls_secret_name)]
    tls_secret_name: String,
    /// Where /healthz, /readyz and /metrics are served without TLS
    #[arg(long, env = variable("PLAYPEN_PROBE_ADDR"), value_name = "ADDRESS")]
    #[arg(default_value_t = defaults().probe_addr, value_parser = values::listen_address)]
    probe_addr: SocketAddr,
    /// The types of node address to give callers, the preferred one first
    #[arg(long, env = variable("PLAYPEN_ENDPOINT_ADDRESS_TYPES"), value_name = "TYPES", value_delimiter = ',')]
    #[arg(default_values_t = defaults().endpoint_address_types, value_parser = trimmed::<String>)]
    endpoint_address_types: Vec<String>,
    /// The runner's image
    #[arg(long, env = variable("PLAYPEN_RUNNER_IMAGE"), value_name = "IMAGE", default_value_t = defaults().image)]
    runner_image: String,
    /// Always, IfNotPresent or Never
    #[arg(long, env = variable("PLAYPEN_RUNNER_IMAGE_PULL_POLICY"), value_name = "POLICY")]
    #[arg(default_value_t = defaults().image_pull_policy)]
    runner_image_pull_policy: String,
    /// key=value labels that every runner pod gets [default: app.kubernetes.io/name=playpen-runner]
    #[arg(long, env = variable("PLAYPEN_RUNNER_LABEL_SELECTOR"), value_name = "LABELS", value_delimiter = ',')]
    #[arg(value_parser = values::label)]
    runner_label_selector: Option<Vec<(String, String)>>,
    /// The service account of runner pods. Its token is never mounted
    #[arg(long, env = variable("PLAYPEN_RUNNER_SERVICE_ACCOUNT_NAME"), value_name = "NAME")]
    #[arg(default_value_t = defaults().service_account_name)]
    runner_service_account_name: String,
    /// Make runner pods privileged, in place of using the device plugin. false also forbids it to Pools
    #[arg(long, env = variable("PLAYPEN_RUNNER_PRIVILEGED"), value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    runner_privileged: Option<bool>,
    /// Whether `playpen device-plugin` runs on the nodes. If not, pods mount /dev/net/tun and get no KVM from it
    #[arg(long, env = variable("PLAYPEN_RUNNER_DEVICE_PLUGIN"), value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, default_value = "true", hide_possible_values = true)]
    runner_device_plugin: bool,
    /// A pod requests its machine's processors divided by this
    #[arg(long, env = variable("PLAYPEN_RUNNER_CPU_OVERCOMMIT"), value_name = "N")]
    #[arg(default_value_t = defaults().cpu_overcommit, value_parser = within(KubernetesConfig::OVERCOMMITS))]
    runner_cpu_overcommit: u16,
    /// A pod requests the size of its machine's sparse disks divided by this
    #[arg(long, env = variable("PLAYPEN_RUNNER_DISK_OVERCOMMIT"), value_name = "N")]
    #[arg(default_value_t = defaults().disk_overcommit, value_parser = within(KubernetesConfig::OVERCOMMITS))]
    runner_disk_overcommit: u16,
    /// The architecture of the nodes for amd64 machines. On arm64 they are emulated
    #[arg(long, env = variable("PLAYPEN_RUNNER_AMD64_NODE_ARCHITECTURE"), value_name = "ARCH")]
    #[arg(default_value_t = Architecture::Amd64)]
    runner_amd64_node_architecture: Architecture,
    /// The architecture of the nodes for arm64 machines. On amd64 they are emulated
    #[arg(long, env = variable("PLAYPEN_RUNNER_ARM64_NODE_ARCHITECTURE"), value_name = "ARCH")]
    #[arg(default_value_t = Architecture::Arm64)]
    runner_arm64_node_architecture: Architecture,
    /// Let runner pods run on control-plane nodes
    #[arg(long, env = variable("PLAYPEN_RUNNER_CONTROL_PLANE_TOLERATIONS"), value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, default_value = "false", hide_possible_values = true)]
    runner_control_plane_tolerations: bool,
    #[command(flatten)]
    pools: Pools,
    /// The image of a control plane, in which {version} stands for one such as v1.34.3
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_IMAGE"), value_name = "IMAGE")]
    #[arg(default_value_t = defaults().control_plane_image)]
    control_plane_image: String,
    /// The service account of control planes' pods. Its token is never mounted
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_SERVICE_ACCOUNT_NAME"), value_name = "NAME")]
    #[arg(default_value_t = defaults().control_plane_service_account_name)]
    control_plane_service_account_name: String,
    /// The architecture of the nodes for control planes, and of their images [default: the operator's own]
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_NODE_ARCHITECTURE"), value_name = "ARCH")]
    control_plane_node_architecture: Option<Architecture>,
    /// The most memory that a control plane's pod may use
    #[arg(long, env = variable("PLAYPEN_CONTROL_PLANE_MEMORY_LIMIT"), value_name = "SIZE")]
    #[arg(default_value_t = defaults().control_plane_memory_limit, value_parser = trimmed::<ByteSize>)]
    control_plane_memory_limit: ByteSize,
}

impl InCluster {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::catch()?;
        let mut config = self.pools.apply(Config::default())?;
        let planes = &mut config.control_planes;
        planes.architecture = self.control_plane_node_architecture.unwrap_or(planes.architecture);
        let mut cluster = defaults();
        cluster.namespace = self.namespace;
        cluster.service_name = self.service_name;
        cluster.tls_secret_name = self.tls_secret_name;
        cluster.probe_addr = self.probe_addr;
        cluster.endpoint_address_types = self.endpoint_address_types;
        cluster.image = self.runner_image;
        cluster.image_pull_policy = self.runner_image_pull_policy;
        cluster.labels =
            self.runner_label_selector.map_or(cluster.labels, |terms| terms.into_iter().collect());
        cluster.service_account_name = self.runner_service_account_name;
        cluster.privileged = self.runner_privileged;
        cluster.device_plugin = self.runner_device_plugin;
        cluster.cpu_overcommit = self.runner_cpu_overcommit;
        cluster.disk_overcommit = self.runner_disk_overcommit;
        cluster.node_architectures = [
            (Architecture::Amd64, self.runner_amd64_node_architecture),
            (Architecture::Arm64, self.runner_arm64_node_architecture),
        ]
        .into();
        cluster.control_plane_tolerations = self.runner_control_plane_tolerations;
        cluster.control_plane_image = self.control_plane_image;
        cluster.control_plane_service_account_name = self.control_plane_service_account_name;
        cluster.control_plane_memory_limit = self.control_plane_memory_limit;
        cluster.validate(&config)?;

        let start = async {
            let operator = Operator::kubernetes(config, cluster, Client::infer().await?.kubernetes()).await?;
            anyhow::Ok(operator.listen().await?)
        };
        match signals.race(start).await {
            Ok(server) => serve_until_signal(server?, &mut signals).await,
            Err(_stopped) => Ok(()),
        }
    }
}
