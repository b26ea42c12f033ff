//! The settings of a lab's control plane.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mistake::Mistake;
use crate::{Invalid, KubernetesVersion};

/// Bounds each of the two lists.
const MAX_ENTRIES: usize = 32;

/// A Kubernetes control plane. Every key is optional.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ControlPlaneSettings {
    /// Such as "1.34". By default, the server's newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub version: Option<String>,
    /// The network on which nodes reach it. By default, the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// Its address there. By default, the job's or, on a host's bridge, the subnet's 100th.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The addresses of pods, of which each node gets a /24. By default, 10.244.0.0/16. It costs a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub pod_subnet: Option<Ipv4Net>,
    /// The addresses of Services. By default, 10.96.0.0/12. It costs a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub service_subnet: Option<Ipv4Net>,
    /// Those of the API server, the controller manager and the scheduler. They cost a restart.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    /// More DNS names and IP addresses for the API server's certificate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificate_names: Vec<String>,
    /// Whether to run kube-proxy, CoreDNS and a pod network on the nodes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub addons: bool,
    /// Where nodes get the images of those, and kubeadm its own. By default, Kubernetes's registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_registry: Option<String>,
}

impl ControlPlaneSettings {
    /// With its default.
    pub fn pods(&self) -> Ipv4Net {
        self.pod_subnet.unwrap_or(Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16)).trunc()
    }

    /// With its default.
    pub fn services(&self) -> Ipv4Net {
        self.service_subnet.unwrap_or(Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 12)).trunc()
    }

    /// With its default.
    pub fn registry(&self) -> &str {
        self.image_registry.as_deref().unwrap_or("registry.k8s.io").trim_end_matches('/')
    }

    /// None that passes can add to a program's arguments, or name a file.
    pub fn check(&self) -> Result<(), Invalid> {
        Ok(self.mistakes()?)
    }

    pub(super) fn mistakes(&self) -> Result<(), Mistake> {
        let at = |key: &str| format!("controlPlane.{key}");
        self.version.iter().try_for_each(|version| check_version(version, &at("version")))?;
        let (pods, services) = (self.pods(), self.services());
        for (key, subnet, least, most) in [("podSubnet", pods, 8, 24), ("serviceSubnet", services, 12, 28)] {
            let first = subnet.network();
            let is_usable =
                !(first.is_loopback() || first.is_link_local() || matches!(first.octets()[0], 0 | 224..));
            let remedy = format!("must be from a /{least} to a /{most} of ordinary addresses");
            Mistake::unless(is_usable && (least..=most).contains(&subnet.prefix_len()), at(key), remedy)?;
        }
        let key = if self.pod_subnet.is_some() { "podSubnet" } else { "serviceSubnet" };
        let overlap = format!("pods have {pods} and Services {services}, which overlap");
        Mistake::unless(!pods.contains(&services) && !services.contains(&pods), at(key), overlap)?;

        let most = format!("may have at most {MAX_ENTRIES} entries");
        Mistake::unless(self.feature_gates.len() <= MAX_ENTRIES, at("featureGates"), &most)?;
        Mistake::unless(self.certificate_names.len() <= MAX_ENTRIES, at("certificateNames"), &most)?;
        let is_made_of = |text: &str, marks: &str, longest| {
            text.len() <= longest
                && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        for name in self.feature_gates.keys() {
            let remedy = format!(
                "{} is not a gate's name, which is up to 100 letters and digits",
                Invalid::quote(name)
            );
            Mistake::unless(is_made_of(name, "", 100), at("featureGates"), remedy)?;
        }
        for (index, name) in self.certificate_names.iter().enumerate() {
            let is_name = name.parse::<IpAddr>().is_ok()
                || is_made_of(name.strip_prefix("*.").unwrap_or(name), ".-", 253);
            let remedy = format!("{} is neither a DNS name nor an IP address", Invalid::quote(name));
            Mistake::unless(is_name, at(&format!("certificateNames[{index}]")), remedy)?;
        }
        let is_registry = is_made_of(self.registry(), ".-_:/", 200) && !self.registry().contains("//");
        Mistake::unless(
            is_registry,
            at("imageRegistry"),
            "must be such as mirror.example:5000/k8s, with no scheme",
        )
    }
}

pub(super) fn check_version(version: &str, path: &str) -> Result<(), Mistake> {
    let is_version =
        [version.into(), format!("{version}.0")].iter().any(|text| text.parse::<KubernetesVersion>().is_ok());
    let others = if path == "controlPlane" { ", true or false" } else { "" };
    let remedy = format!("{} is not a version such as 1.34 or 1.34.3{others}", Invalid::quote(version));
    Mistake::unless(is_version, path, remedy)
}

#[cfg(test)]
mod tests {
    use crate::lab::{ControlPlaneSpec, LabSpec};

    #[test]
    fn settings_are_read_as_people_type_them() {
        let text = "controlplane:\n  Version: 1.30\n  podSubnet: 10.5.0.1/16\n  featureGates: {A: on}\n  addons: yes\n";
        let Some(ControlPlaneSpec::Settings(settings)) =
            LabSpec::read(text.as_bytes()).unwrap().control_plane
        else {
            unreachable!()
        };
        assert_eq!(
            (settings.version.as_deref(), settings.pods().to_string()),
            (Some("1.30"), "10.5.0.0/16".into())
        );
        assert!(settings.addons && settings.feature_gates["A"]);
    }

    #[test]
    fn a_setting_that_could_become_an_argument_or_cannot_work_is_refused_by_name() {
        for (setting, words) in [
            ("featureGates: {'A=true --audit-log-path': true}", "featureGates"),
            ("featureGates: {A: maybe}", "neither true nor false"),
            ("certificateNames: [a, '../b']", "certificateNames[1]"),
            ("imageRegistry: 'https://a'", "no scheme"),
            ("podSubnet: 10.96.0.0/16", "overlap"),
            ("podSubnet: 'fd00::/64'", "IPv4 subnet"),
            ("serviceSubnet: 127.0.0.0/24", "ordinary addresses"),
            ("serviceSubnet: 11.0.0.0/8", "from a /12"),
            ("network: other", "other"),
            ("extraArgs: []", "unknown key"),
        ] {
            let text = format!("networks: [{{name: a}}]\ncontrolPlane: {{{setting}}}");
            let error = LabSpec::read(text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 2: controlPlane.") && error.contains(words), "{error}");
        }
    }
}
