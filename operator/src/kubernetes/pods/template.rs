//! What a runner's pod looks like, and how a claim changes it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Affinity, NodeSelectorRequirement},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use playpen_api::{
    Architecture, ByteSize, Invalid,
    host::Device,
    labels,
    runner::{POD_WORK_DIR, RunnerSettings},
};
use playpen_protocol::{
    CONTROL_PORT, POD_IP_VARIABLE, POD_UID_VARIABLE, PROBE_PORT, control_plane::API_SERVER_PORT,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::devices::Devices;
use crate::{
    KubernetesConfig,
    kubernetes::nodes::Nodes,
    model::{Claim, Kind, NewPod, Pinned, Pool, PublicIdentity},
    runners::RunnerSpecs,
};

/// What QEMU and the runner use beyond the machine's own memory.
const MEMORY_OVERHEAD: ByteSize = ByteSize::mib(256);

/// The user and the group of a control plane.
const NOBODY: u32 = 65532;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

pub(in crate::kubernetes) struct PodTemplate<'a> {
    pub cluster: &'a KubernetesConfig,
    pub specs: &'a RunnerSpecs,
    pub nodes: &'a Nodes,
}

/// What differs between the pods of machines and of control planes.
struct PodParts<'a> {
    node_architecture: Architecture,
    service_account: &'a str,
    spec: (&'static str, String),
    /// The one that callers reach.
    port: Value,
    resources: Value,
    security: Value,
    /// Each with its mount.
    volumes: Vec<(Value, Value)>,
}

impl PodTemplate<'_> {
    /// Refuses a pool that is at odds with the flags.
    pub fn check(&self, pool: &Pool) -> Result<(), Invalid> {
        if let Kind::ControlPlane { .. } = pool.kind {
            return Ok(());
        }
        Devices::check(
            &pool.spec,
            self.specs.settings_of(pool).accelerator(),
            self.is_foreign(pool),
            self.cluster,
        )
    }

    fn is_foreign(&self, pool: &Pool) -> bool {
        self.node_architecture(pool) != pool.kind.architecture()
    }

    pub fn image(&self, pool: &Pool) -> String {
        pool.spec.image.clone().unwrap_or_else(|| match pool.kind {
            Kind::ControlPlane { version, .. } => {
                self.cluster.control_plane_image.replace("{version}", &version.to_string())
            }
            Kind::Machine { .. } => self.cluster.image.clone(),
        })
    }

    fn node_architecture(&self, pool: &Pool) -> Architecture {
        let own = pool.spec.placement.as_ref().and_then(|placement| placement.node_architecture);
        own.or(self.cluster.node_architectures.get(&pool.kind.architecture()).copied())
            .unwrap_or(pool.kind.architecture())
    }

    pub fn hash(&self, pool: &Pool) -> String {
        hex::encode(&Sha256::digest(json!([self.labels(pool), self.spec(pool, 0)]).to_string())[..8])
    }

    /// Those that do not come from the pool.
    fn labels(&self, pool: &Pool) -> BTreeMap<String, String> {
        match pool.kind {
            Kind::ControlPlane { .. } => {
                [("app.kubernetes.io/name".into(), "playpen-control-plane".into())].into()
            }
            Kind::Machine { .. } => self.cluster.labels.clone(),
        }
    }

    pub fn pod(&self, new: &NewPod, owner: &OwnerReference) -> Value {
        let pool = &new.pool;
        let port = new.host_port.unwrap_or_default();
        let (resource_type, architecture, version) = pool.kind.to_fields();
        let ours = [
            (labels::ALLOCATED, "false".into()),
            (labels::ARCHITECTURE, architecture.to_string()),
            (labels::RESOURCE_TYPE, resource_type.to_string()),
            (labels::HOST_PORT, port.to_string()),
            (labels::POOL, pool.name.clone()),
            (labels::TEMPLATE_HASH, pool.template.clone()),
        ];
        let version = version.map(|version| (labels::KUBERNETES_VERSION, version.to_string()));
        let mut pod_labels = self.labels(pool);
        pod_labels.extend(ours.into_iter().chain(version).map(|(key, value)| (key.to_owned(), value)));
        // `kubectl drain` will not evict a pod that has no controller.
        let controller = OwnerReference { controller: Some(true), ..owner.clone() };
        json!({
            "metadata": {
                "name": new.name,
                "labels": pod_labels,
                "annotations": {SAFE_TO_EVICT: "true", labels::IMAGE: pool.image},
                "ownerReferences": [controller],
            },
            "spec": self.preferring_kvm(self.spec(pool, port)),
        })
    }

    /// Steers a pod that can do without KVM to the nodes that have it. Those change, so this is not part of the hash.
    fn preferring_kvm(&self, mut spec: Value) -> Value {
        let limits = &spec["containers"][0]["resources"]["limits"];
        if limits.get(Device::KvmIfPresent.resource()).is_some()
            && let Some(term) = self.nodes.preference_for_kvm()
        {
            let terms =
                &mut spec["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
            *terms = terms.as_array().into_iter().flatten().cloned().chain([term]).collect();
        }
        spec
    }

    fn spec(&self, pool: &Pool, host_port: u16) -> Value {
        match pool.kind {
            Kind::ControlPlane { .. } => self.control_plane(pool, host_port),
            Kind::Machine { .. } => self.machine(pool, host_port),
        }
    }

    fn machine(&self, pool: &Pool, host_port: u16) -> Value {
        let cluster = self.cluster;
        let settings = self.specs.settings_of(pool);
        let is_foreign = self.is_foreign(pool);
        let devices = Devices::of(&pool.spec, settings.accelerator(), is_foreign, cluster);
        let mut resources = json!({"requests": self.requests(pool, &settings)});
        for resource in devices.resources {
            resources["limits"][resource] = "1".into();
        }
        let security = if devices.is_privileged {
            json!({"privileged": true, "readOnlyRootFilesystem": true})
        } else {
            unprivileged(json!({"drop": ["ALL"], "add": ["NET_ADMIN", "NET_BIND_SERVICE"]}))
        };
        let tun = (
            json!({"name": "tun", "hostPath": {"path": Device::Tun.path(), "type": "CharDevice"}}),
            json!({"name": "tun", "mountPath": Device::Tun.path()}),
        );
        self.assemble(pool, PodParts {
            node_architecture: self.node_architecture(pool),
            service_account: &cluster.service_account_name,
            spec: self.specs.variable(pool, is_foreign),
            port: json!({"name": "wireguard", "protocol": "UDP", "containerPort": settings.wireguard_listen_port, "hostPort": host_port}),
            resources,
            security,
            volumes: devices.mounts_tun.then_some(tun).into_iter().collect(),
        })
    }

    /// Memory is requested in full, since a node that runs out of it kills. A machine mostly leaves its processors idle
    /// and its disks empty.
    fn requests(&self, pool: &Pool, settings: &RunnerSettings) -> Value {
        let millicores = (u32::from(settings.cpus) * 1000).div_ceil(self.cluster.cpu_overcommit.into());
        let memory = ByteSize::mib(settings.memory.to_mib() + MEMORY_OVERHEAD.to_mib());
        let mut requests = json!({"cpu": format!("{millicores}m"), "memory": memory});
        if pool.spec.work_dir_mount().is_none() {
            let disks: u64 = settings.disks().map(ByteSize::to_mib).sum();
            requests["ephemeral-storage"] =
                json!(ByteSize::mib(disks.div_ceil(self.cluster.disk_overcommit.into())));
        }
        requests
    }

    fn control_plane(&self, pool: &Pool, host_port: u16) -> Value {
        let cluster = self.cluster;
        let mut security = unprivileged(json!({"drop": ["ALL"]}));
        security["runAsNonRoot"] = true.into();
        security["runAsUser"] = NOBODY.into();
        security["runAsGroup"] = NOBODY.into();
        self.assemble(
            pool,
            PodParts {
                node_architecture: pool.kind.architecture(),
                service_account: &cluster.control_plane_service_account_name,
                spec: self.specs.variable(pool, false),
                port: json!({"name": "apiserver", "containerPort": API_SERVER_PORT, "hostPort": host_port}),
                resources: json!({
                    "requests": {"cpu": "100m", "memory": KubernetesConfig::CONTROL_PLANE_MEMORY},
                    "limits": {"memory": cluster.control_plane_memory_limit},
                }),
                security,
                volumes: Vec::new(),
            },
        )
    }

    fn assemble(&self, pool: &Pool, pod: PodParts<'_>) -> Value {
        let cluster = self.cluster;
        let spec = &pool.spec;
        let placement = pool.spec.placement.clone().unwrap_or_default();
        let work_dir = spec.work_dir_mount().is_none().then(|| {
            (
                json!({"name": "machine", "emptyDir": {}}),
                json!({"name": "machine", "mountPath": POD_WORK_DIR}),
            )
        });
        let (mut volumes, mut mounts): (Vec<_>, Vec<_>) = work_dir.into_iter().chain(pod.volumes).unzip();
        volumes.extend(spec.volumes.iter().map(|volume| json!(volume)));
        mounts.extend(spec.volume_mounts.iter().map(|mount| json!(mount)));
        let tolerations: Vec<_> = ["control-plane", "master"]
            .iter()
            .filter(|_| cluster.control_plane_tolerations)
            .map(|role| json!({"key": format!("node-role.kubernetes.io/{role}"), "operator": "Exists", "effect": "NoSchedule"}))
            .chain(placement.tolerations.iter().map(|toleration| json!(toleration)))
            .collect();
        let mut node_selector = placement.node_selector;
        node_selector.insert("kubernetes.io/arch".into(), pod.node_architecture.to_string());
        node_selector.insert("kubernetes.io/os".into(), "linux".into());
        let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let probe = |period, failures| {
            let get = json!({"path": "/readyz", "port": PROBE_PORT});
            json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        json!({
            "restartPolicy": "Never",
            "serviceAccountName": pod.service_account,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 5,
            "nodeSelector": node_selector,
            "affinity": off_cordoned_nodes(placement.affinity.unwrap_or_default()),
            "imagePullSecrets": spec.image_pull_secrets,
            "tolerations": tolerations,
            "containers": [{
                "name": "runner",
                "image": self.image(pool),
                "imagePullPolicy": cluster.image_pull_policy,
                "command": ["playpen", "runner"],
                "env": [
                    // A kubelet expands $(NAME) in a value, and reads $$ as a plain dollar.
                    {"name": pod.spec.0, "value": pod.spec.1.replace('$', "$$")},
                    field(POD_UID_VARIABLE, "metadata.uid"),
                    field(POD_IP_VARIABLE, "status.podIP"),
                ],
                "ports": [
                    pod.port,
                    {"name": "control", "containerPort": CONTROL_PORT},
                    {"name": "probes", "containerPort": PROBE_PORT},
                ],
                // The first is brisk, so that a pool fills fast, and leaves giving up to the operator.
                "startupProbe": probe(1, 86_400),
                "readinessProbe": probe(5, 3),
                "resources": pod.resources,
                "securityContext": pod.security,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": mounts,
            }],
            "volumes": volumes,
        })
    }
}

/// A node need match only one term, so each gets the condition.
fn off_cordoned_nodes(mut affinity: Affinity) -> Affinity {
    let required = &mut affinity
        .node_affinity
        .get_or_insert_default()
        .required_during_scheduling_ignored_during_execution;
    let terms = &mut required.get_or_insert_default().node_selector_terms;
    terms.resize_with(terms.len().max(1), Default::default);
    let open = NodeSelectorRequirement {
        key: labels::CORDONED.into(),
        operator: "DoesNotExist".into(),
        values: None,
    };
    terms.iter_mut().for_each(|term| term.match_expressions.get_or_insert_default().push(open.clone()));
    affinity
}

fn unprivileged(capabilities: Value) -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": capabilities,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// The metadata that records a runner's identity.
pub(in crate::kubernetes) fn pinning(Pinned { certificate, identity }: &Pinned) -> Value {
    json!({"annotations": match identity {
        PublicIdentity::Machine(key) => json!({labels::REDFISH_CERT_PEM: certificate, labels::SERVER_WIREGUARD_PUBLIC_KEY: key}),
        PublicIdentity::ControlPlane { kubeconfig, guest_server } => json!({
            labels::CONTROL_CERT_PEM: certificate,
            labels::CONTROL_PLANE_KUBECONFIG: kubeconfig,
            labels::CONTROL_PLANE_GUEST_SERVER: guest_server,
        }),
    }})
}

/// The metadata that gives a pod to a claim. The same write tells autoscalers to leave it alone, and
/// brings it under the chart's disruption budget.
pub(in crate::kubernetes) fn claiming(claim: &Claim, now: jiff::Timestamp) -> Value {
    let spec = claim.spec.to_stored();
    json!({
        "labels": {labels::ALLOCATED: "true"},
        "annotations": {
            labels::IDEMPOTENCY_KEY_HASH: claim.meta.name,
            labels::CLAIM_UID: claim.meta.uid,
            labels::REQUEST_HASH: spec.request_hash(),
            labels::CLIENT_WIREGUARD_PUBLIC_KEY: spec.wire_guard_public_key,
            labels::CLAIMED_AT: format!("{now:.0}"),
            SAFE_TO_EVICT: "false",
            DO_NOT_DISRUPT: "true",
        },
    })
}
