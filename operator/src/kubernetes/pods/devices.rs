//! How a machine's pod gets `/dev/net/tun` and `/dev/kvm`.

use playpen_api::{
    Invalid,
    host::Device,
    pool::{KvmSource, PoolSpec},
    runner::Accelerator,
};

use crate::KubernetesConfig;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Devices<'a> {
    pub is_privileged: bool,
    /// Whether it mounts the node's `/dev/net/tun`, for want of a plugin that gives it.
    pub mounts_tun: bool,
    /// What it requests of device plugins.
    pub resources: Vec<&'a str>,
}

impl<'a> Devices<'a> {
    /// `is_foreign` says that the nodes have another architecture than the machines.
    pub fn of(
        spec: &'a PoolSpec,
        accelerator: Accelerator,
        is_foreign: bool,
        cluster: &KubernetesConfig,
    ) -> Self {
        let is_privileged = !is_foreign
            && match source(spec) {
                Some(KvmSource::HostDevice) => true,
                Some(KvmSource::DevicePlugin) => false,
                _ => cluster.privileged == Some(true),
            };
        let uses_plugin = cluster.device_plugin && !is_privileged;
        let own_kvm = match accelerator {
            _ if is_foreign || !uses_plugin => None,
            Accelerator::Auto => Some(Device::KvmIfPresent.resource()),
            Accelerator::Kvm => Some(Device::Kvm.resource()),
            Accelerator::Emulated => None,
        };
        let kvm = spec.kvm.as_ref().and_then(|kvm| kvm.resource.as_deref()).or(own_kvm);
        let tun = uses_plugin.then_some(Device::Tun.resource());
        Self { is_privileged, mounts_tun: !uses_plugin, resources: tun.into_iter().chain(kvm).collect() }
    }

    /// Refuses a pool that asks for KVM in a way that the flags rule out.
    pub fn check(
        spec: &PoolSpec,
        accelerator: Accelerator,
        is_foreign: bool,
        cluster: &KubernetesConfig,
    ) -> Result<(), Invalid> {
        let elsewhere = "since the flags put these machines on nodes of another architecture";
        let is_possible = !is_foreign || source(spec).is_none_or(|source| source == KvmSource::Optional);
        Invalid::unless(is_possible, "spec.kvm.source", &format!("must be optional, {elsewhere}"))?;
        let is_possible = !is_foreign || spec.named_accelerator() != Some(Accelerator::Kvm);
        Invalid::unless(is_possible, "spec.machine.accelerator", &format!("must be auto, {elsewhere}"))?;

        let is_allowed = source(spec) != Some(KvmSource::HostDevice) || cluster.privileged != Some(false);
        let remedy =
            "hostDevice needs a privileged pod, which --runner-privileged=false forbids; use devicePlugin";
        Invalid::unless(is_allowed, "spec.kvm.source", remedy)?;

        let devices = Devices::of(spec, accelerator, is_foreign, cluster);
        let wants_kvm = accelerator == Accelerator::Kvm || source(spec) == Some(KvmSource::DevicePlugin);
        let has_a_way = devices.is_privileged || !devices.resources.is_empty();
        let remedy =
            "with --runner-device-plugin=false, KVM needs source hostDevice, or another plugin's resource";
        Invalid::unless(is_foreign || !wants_kvm || has_a_way, "spec.kvm", remedy)
    }
}

fn source(spec: &PoolSpec) -> Option<KvmSource> {
    spec.kvm.as_ref().map(|kvm| kvm.source)
}

#[cfg(test)]
mod tests {
    use playpen_api::runner::RunnerSettings;
    use serde_json::{Value, json};

    use super::*;

    /// What the pod of such a pool gets, in a word each.
    fn devices(spec: &Value, is_foreign: bool, cluster: &KubernetesConfig) -> Result<String, Invalid> {
        let spec = PoolSpec::read(spec.clone())?;
        let accelerator = spec.runner_settings(RunnerSettings::default()).accelerator();
        Devices::check(&spec, accelerator, is_foreign, cluster)?;
        let Devices { is_privileged, mounts_tun, resources } =
            Devices::of(&spec, accelerator, is_foreign, cluster);
        let resources = resources.iter().map(|name| name.trim_start_matches("playpen.unbounded-cloud.io/"));
        let words = is_privileged.then_some("privileged").into_iter().chain(mounts_tun.then_some("mount"));
        Ok(Vec::from_iter(words.chain(resources)).join(" "))
    }

    fn named(accelerator: &str) -> Value {
        json!({"machine": {"accelerator": accelerator}})
    }

    fn from(source: &str) -> Value {
        json!({"kvm": {"source": source}})
    }

    #[test]
    fn a_pod_is_privileged_only_where_that_was_asked_for() {
        let plain = KubernetesConfig::default();
        let privileged = KubernetesConfig { privileged: Some(true), ..plain.clone() };
        let no_plugin = KubernetesConfig { device_plugin: false, ..plain.clone() };
        let other = json!({"kvm": {"source": "devicePlugin", "resource": "example.com/kvm"}});
        for (spec, cluster, expected) in [
            (json!({}), &plain, "tun kvm-if-present"),
            (named("kvm"), &plain, "tun kvm"),
            (named("emulated"), &plain, "tun"),
            (from("optional"), &plain, "tun kvm-if-present"),
            (from("devicePlugin"), &plain, "tun kvm"),
            (from("hostDevice"), &plain, "privileged mount"),
            (other.clone(), &plain, "tun example.com/kvm"),
            (json!({}), &privileged, "privileged mount"),
            (other.clone(), &privileged, "tun example.com/kvm"),
            (json!({}), &no_plugin, "mount"),
            (other, &no_plugin, "mount example.com/kvm"),
        ] {
            assert_eq!(devices(&spec, false, cluster).unwrap(), expected, "{spec}");
        }
        assert_eq!(devices(&json!({}), true, &privileged).unwrap(), "tun");
    }

    #[test]
    fn a_pool_that_could_never_get_kvm_is_refused() {
        let plain = KubernetesConfig::default();
        let forbidding = KubernetesConfig { privileged: Some(false), ..plain.clone() };
        let no_plugin = KubernetesConfig { device_plugin: false, ..plain.clone() };
        for (spec, is_foreign, cluster, expected) in [
            (named("kvm"), true, &plain, "spec.machine.accelerator: must be auto"),
            (from("devicePlugin"), true, &plain, "spec.kvm.source: must be optional"),
            (from("hostDevice"), false, &forbidding, "--runner-privileged=false"),
            (named("kvm"), false, &no_plugin, "--runner-device-plugin=false"),
        ] {
            let error = devices(&spec, is_foreign, cluster).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
