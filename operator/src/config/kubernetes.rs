//! The settings that only `playpen operator` has.

use std::{
    collections::BTreeMap,
    net::{Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use playpen_api::{Architecture, ByteSize, Invalid, host, names, pool::NOT_A_LABEL, runner::Accelerator};

use super::shared::{Config, PORT_FLAGS, require_name};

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
    /// Whether runner pods are privileged, and so need no device plugin. `None`: only those of a Pool that asks.
    pub privileged: Option<bool>,
    /// Whether Playpen's device plugin runs on the nodes. If not, pods mount the node's `/dev/net/tun`.
    pub device_plugin: bool,
    /// How many of a machine's processors count as one core in its pod's request.
    pub cpu_overcommit: u16,
    /// How many bytes of a machine's sparse disks count as one in its pod's request.
    pub disk_overcommit: u16,
    /// The architecture of the nodes that machines of an architecture run on, where it is not their own. Such
    /// machines are emulated, whether or not KVM is required.
    pub node_architectures: BTreeMap<Architecture, Architecture>,
    /// Whether runner pods may run on control-plane nodes.
    pub control_plane_tolerations: bool,
    /// The types of node address to give callers, the preferred one first.
    pub endpoint_address_types: Vec<String>,
    /// The image of a control plane, in which `{version}` stands for its version, such as `v1.34.3`.
    pub control_plane_image: String,
    /// The service account of control planes' pods. Its token is never mounted.
    pub control_plane_service_account_name: String,
    /// The most memory that a control plane's pod may use.
    pub control_plane_memory_limit: ByteSize,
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
            device_plugin: true,
            cpu_overcommit: 4,
            disk_overcommit: 4,
            node_architectures: BTreeMap::new(),
            control_plane_tolerations: false,
            endpoint_address_types: host::ADDRESS_TYPES.map(Into::into).into(),
            control_plane_image: concat!(
                "localhost/playpen-control-plane:",
                env!("CARGO_PKG_VERSION"),
                "-{version}"
            )
            .into(),
            control_plane_service_account_name: "playpen-control-plane".into(),
            control_plane_memory_limit: ByteSize::mib(2 << 10),
        }
    }
}

impl KubernetesConfig {
    const ADDRESS_TYPES: [&str; 5] = ["ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS", "Hostname"];

    /// What a control plane's pod requests: a little more than it uses when idle.
    pub(crate) const CONTROL_PLANE_MEMORY: ByteSize = ByteSize::mib(512);

    /// What `cpu_overcommit` and `disk_overcommit` may be.
    pub const OVERCOMMITS: RangeInclusive<u16> = 1..=100;

    const PULL_POLICIES: [&str; 3] = ["Always", "IfNotPresent", "Never"];

    /// Checks that an operator can run with these settings and those of `config`.
    pub fn validate(&self, config: &Config) -> Result<(), Invalid> {
        config.validate()?;
        require_name(&self.namespace, false, "--namespace")?;
        require_name(&self.service_name, false, "--service-name")?;
        require_name(&self.tls_secret_name, true, "--tls-secret-name")?;
        require_name(&self.service_account_name, true, "--runner-service-account-name")?;
        require_name(&self.control_plane_service_account_name, true, "--control-plane-service-account-name")?;
        for (resource_type, flag) in PORT_FLAGS {
            Invalid::unless(
                config.ports_of(resource_type).is_some(),
                &format!("{flag}-start"),
                "is needed on Kubernetes",
            )?;
        }
        for (image, flag) in
            [(&self.image, "--runner-image"), (&self.control_plane_image, "--control-plane-image")]
        {
            Invalid::unless(
                !image.is_empty() && !image.contains(char::is_whitespace),
                flag,
                "must be the name of an image",
            )?;
        }
        let tells_apart =
            config.control_planes.versions.len() < 2 || self.control_plane_image.contains("{version}");
        Invalid::unless(tells_apart, "--control-plane-image", "must hold {version}, as there are several")?;
        let suffices = self.control_plane_memory_limit >= Self::CONTROL_PLANE_MEMORY;
        Invalid::unless(
            suffices,
            "--control-plane-memory-limit",
            &format!("must be at least {}", Self::CONTROL_PLANE_MEMORY),
        )?;
        let known = Self::PULL_POLICIES.contains(&self.image_pull_policy.as_str());
        Invalid::unless(known, "--runner-image-pull-policy", "must be Always, IfNotPresent or Never")?;
        let types = &self.endpoint_address_types;
        let known =
            !types.is_empty() && types.iter().all(|name| Self::ADDRESS_TYPES.contains(&name.as_str()));
        Invalid::unless(
            known,
            "--endpoint-address-types",
            &format!("must list some of {}", Self::ADDRESS_TYPES.join(", ")),
        )?;
        let reaches_kvm = self.device_plugin || self.privileged == Some(true);
        let remedy = "cannot be false while KVM is required, since pods would not reach /dev/kvm; \
                      set --runner-accelerator=auto, or --runner-privileged";
        let needs_kvm = config.runner.accelerator() == Accelerator::Kvm;
        Invalid::unless(reaches_kvm || !needs_kvm, "--runner-device-plugin", remedy)?;
        let bounds = format!("must be from {} to {}", Self::OVERCOMMITS.start(), Self::OVERCOMMITS.end());
        Invalid::unless(
            Self::OVERCOMMITS.contains(&self.cpu_overcommit),
            "--runner-cpu-overcommit",
            &bounds,
        )?;
        Invalid::unless(
            Self::OVERCOMMITS.contains(&self.disk_overcommit),
            "--runner-disk-overcommit",
            &bounds,
        )?;

        let flag = "--runner-label-selector";
        Invalid::unless(!self.labels.is_empty(), flag, "needs at least one key=value term")?;
        self.labels.iter().try_for_each(|(key, value)| {
            let term = Invalid::quote(&format!("{key}={value}"));
            Invalid::unless(names::is_label(key, value), flag, &format!("{term} {NOT_A_LABEL}"))?;
            let is_ours = key.split_once('/').is_some_and(|(prefix, _)| prefix == playpen_api::GROUP);
            Invalid::unless(!is_ours, flag, "cannot use the operator's own labels")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn required_kvm_needs_the_device_plugin_or_privilege() {
        let mut config = Config::default();
        config.runner.set_accelerator(Accelerator::Kvm);
        let check = |device_plugin, privileged| {
            KubernetesConfig { device_plugin, privileged, ..Default::default() }.validate(&config)
        };
        assert_eq!(check(true, Some(false)), Ok(()));
        assert_eq!(check(false, Some(true)), Ok(()));
        assert!(check(false, None).unwrap_err().to_string().starts_with("--runner-device-plugin: "));
    }
}
