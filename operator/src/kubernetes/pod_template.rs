//! What a runner's pod looks like, and how a claim changes it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use playpen_api::{
    Architecture, ByteSize, ResourceType, labels,
    runner::{CONTROL_PORT, POD_IP_VARIABLE, POD_UID_VARIABLE, POD_WORK_DIR, PROBE_PORT, SPEC_VARIABLE},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    KubernetesConfig,
    backend::NewPod,
    model::{Claim, Pinned},
    runners::Runners,
};

/// What QEMU and the runner use beyond the machine's own memory.
const MEMORY_OVERHEAD: ByteSize = ByteSize::mib(256);

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub(super) struct PodTemplate<'a> {
    pub cluster: &'a KubernetesConfig,
    pub runners: &'a Runners,
}

impl PodTemplate<'_> {
    /// Changes whenever a pod made now would differ from an earlier one.
    pub fn hash(&self, architecture: Architecture) -> String {
        hex::encode(
            &Sha256::digest(json!([self.cluster.labels, self.spec(architecture, 0)]).to_string())[..8],
        )
    }

    pub fn pod(&self, new: &NewPod, owner: &OwnerReference) -> Value {
        let port = new.host_port.unwrap_or_default();
        let mut pod_labels = self.cluster.labels.clone();
        pod_labels.extend(
            [
                (labels::ALLOCATED, "false".into()),
                (labels::ARCHITECTURE, new.pool.architecture.to_string()),
                (labels::RESOURCE_TYPE, ResourceType::Runner.to_string()),
                (labels::HOST_PORT, port.to_string()),
                (labels::POOL, new.pool.name.clone()),
                (labels::TEMPLATE_HASH, new.pool.template.clone()),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        );
        // `kubectl drain` will not evict a pod that has no controller.
        let controller = OwnerReference { controller: Some(true), ..owner.clone() };
        json!({
            "metadata": {
                "name": new.name,
                "labels": pod_labels,
                "annotations": {SAFE_TO_EVICT: "true"},
                "ownerReferences": [controller],
            },
            "spec": self.spec(new.pool.architecture, port),
        })
    }

    fn spec(&self, architecture: Architecture, host_port: u16) -> Value {
        let (cluster, settings) = (self.cluster, &self.runners.settings);
        let node_architecture = *cluster.node_architectures.get(&architecture).unwrap_or(&architecture);
        let is_foreign = node_architecture != architecture;
        let security = if !is_foreign && cluster.privileged.unwrap_or(settings.require_kvm) {
            json!({"privileged": true, "readOnlyRootFilesystem": true})
        } else {
            json!({
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_BIND_SERVICE"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            })
        };
        let tolerations: Vec<_> = ["control-plane", "master"]
            .iter()
            .filter(|_| cluster.control_plane_tolerations)
            .map(|role| json!({"key": format!("node-role.kubernetes.io/{role}"), "operator": "Exists", "effect": "NoSchedule"}))
            .collect();
        let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let probe = |period, failures| {
            let get = json!({"path": "/readyz", "port": PROBE_PORT});
            json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        json!({
            "restartPolicy": "Never",
            "serviceAccountName": cluster.service_account_name,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 5,
            "nodeSelector": {"kubernetes.io/arch": node_architecture, "kubernetes.io/os": "linux"},
            "tolerations": tolerations,
            "containers": [{
                "name": "runner",
                "image": cluster.image,
                "imagePullPolicy": cluster.image_pull_policy,
                "command": ["playpen", "runner"],
                "env": [
                    // A kubelet expands $(NAME) in a value, and reads $$ as a plain dollar.
                    {"name": SPEC_VARIABLE, "value": self.runners.spec(architecture, is_foreign).replace('$', "$$")},
                    field(POD_UID_VARIABLE, "metadata.uid"),
                    field(POD_IP_VARIABLE, "status.podIP"),
                ],
                "ports": [
                    {"name": "wireguard", "protocol": "UDP", "containerPort": settings.wireguard_listen_port, "hostPort": host_port},
                    {"name": "control", "containerPort": CONTROL_PORT},
                    {"name": "probes", "containerPort": PROBE_PORT},
                ],
                // The first is brisk, so that a pool fills fast, and leaves giving up to the operator.
                "startupProbe": probe(1, 86_400),
                "readinessProbe": probe(5, 3),
                "resources": {"requests": {
                    "cpu": settings.cpus.to_string(),
                    "memory": ByteSize::mib(settings.memory.to_mib() + MEMORY_OVERHEAD.to_mib()),
                    "ephemeral-storage": settings.disk_size,
                }},
                "securityContext": security,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [{"name": "machine", "mountPath": POD_WORK_DIR}, {"name": "tun", "mountPath": "/dev/net/tun"}],
            }],
            "volumes": [
                {"name": "machine", "emptyDir": {}},
                {"name": "tun", "hostPath": {"path": "/dev/net/tun", "type": "CharDevice"}},
            ],
        })
    }
}

/// The metadata that records a runner's identity.
pub(super) fn pinning(pinned: &Pinned) -> Value {
    json!({"annotations": {
        labels::SERVER_WIREGUARD_PUBLIC_KEY: pinned.public_key,
        labels::REDFISH_CERT_PEM: pinned.certificate,
    }})
}

/// The metadata that gives a pod to a claim. The same write tells autoscalers to leave it alone, and
/// brings it under the chart's disruption budget.
pub(super) fn claiming(claim: &Claim, now: jiff::Timestamp) -> Value {
    json!({
        "labels": {labels::ALLOCATED: "true"},
        "annotations": {
            labels::IDEMPOTENCY_KEY_HASH: claim.meta.name,
            labels::CLAIM_UID: claim.meta.uid,
            labels::REQUEST_HASH: claim.spec.request_hash(),
            labels::CLIENT_WIREGUARD_PUBLIC_KEY: claim.spec.wire_guard_public_key,
            labels::CLAIMED_AT: format!("{now:.0}"),
            SAFE_TO_EVICT: "false",
            DO_NOT_DISRUPT: "true",
        },
    })
}
