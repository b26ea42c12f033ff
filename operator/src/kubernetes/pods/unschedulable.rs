//! Says what an unschedulable pod asks for that the nodes lack. The scheduler names the resource, but not how much.

use k8s_openapi::api::core::v1::PodSpec;
use playpen_api::{ResourceType, host::Device};

/// Each resource of a machine's pod, and how to make it ask for less.
const REMEDIES: [(&str, &str); 3] = [
    ("cpu", "lower --runner-cpus or the Pool's machine.cpus, or raise --runner-cpu-overcommit"),
    ("memory", "lower --runner-memory or the Pool's machine.memory"),
    (
        "ephemeral-storage",
        "lower --runner-disk-size or the Pool's machine.disks, or raise --runner-disk-overcommit",
    ),
];

/// The scheduler's `verdict`, and after it a clause for each thing that does not fit.
pub(in crate::kubernetes) fn explain(verdict: &str, pod: &PodSpec, resource_type: ResourceType) -> String {
    let lacks = |resource: &str| {
        verdict.split(", ").any(|cause| cause.ends_with(&format!("Insufficient {resource}")))
    };
    let requests =
        pod.containers.first().and_then(|container| container.resources.as_ref()?.requests.as_ref());
    let mut clauses = vec![verdict.to_owned()];
    for (resource, remedy) in REMEDIES.into_iter().filter(|(resource, _)| lacks(resource)) {
        clauses.extend(requests.and_then(|requests| requests.get(resource)).map(|amount| {
            let remedy =
                if resource_type == ResourceType::Runner { format!(", or {remedy}") } else { String::new() };
            format!("a pod requests {} of {resource}: add a node with that much free{remedy}", amount.0)
        }));
    }
    if lacks(Device::Tun.resource()) {
        clauses.push(
            "a node offers no /dev/net/tun: see the pods of the DaemonSet playpen-device-plugin".into(),
        );
    } else if lacks(Device::Kvm.resource()) {
        clauses.push(
            "a node offers no /dev/kvm: add one that has it, or emulate with --runner-accelerator=auto or the Pool's \
             machine.accelerator"
                .into(),
        );
    }
    if let Some(selector) = pod.node_selector.as_ref().filter(|_| verdict.contains("node affinity/selector"))
    {
        let labels = Vec::from_iter(selector.iter().map(|(key, value)| format!("{key}={value}")));
        clauses.push(format!("a node must have {}, and not be cordoned", labels.join(",")));
    }
    clauses.join("; ")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn what_does_not_fit_is_named_with_its_amount_and_its_setting() {
        let requests = json!({"cpu": "500m", "memory": "4352Mi", "ephemeral-storage": "5Gi"});
        let pod = json!({
            "containers": [{"name": "runner", "resources": {"requests": requests}}],
            "nodeSelector": {"kubernetes.io/arch": "arm64"},
        });
        let pod = from_value(pod).unwrap();
        let [tun, kvm, _] = Device::ALL.map(|device| format!("1 Insufficient {}", device.resource()));
        for (causes, said, unsaid) in [
            (
                "1 Insufficient cpu, 2 Insufficient memory",
                &["500m of cpu", "4352Mi", "--runner-memory"][..],
                "5Gi",
            ),
            ("1 Insufficient ephemeral-storage", &["5Gi", "--runner-disk-overcommit"], "cpu"),
            (&kvm, &["no /dev/kvm", "--runner-accelerator=auto"], "DaemonSet"),
            (&format!("{kvm}, {tun}"), &["DaemonSet playpen-device-plugin"], "no /dev/kvm"),
            (
                "1 node(s) didn't match Pod's node affinity/selector",
                &["kubernetes.io/arch=arm64"],
                "requests",
            ),
        ] {
            let text = explain(&format!("0/2 nodes are available: {causes}"), &pod, ResourceType::Runner);
            assert!(said.iter().all(|words| text.contains(words)) && !text.contains(unsaid), "{text}");
        }
    }
}
