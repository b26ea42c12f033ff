//! What a Pool says, and how it is doing.

use std::{collections::BTreeMap, path::Path};

use k8s_openapi::{
    api::core::v1::{Affinity, LocalObjectReference, Toleration, Volume, VolumeMount},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Autoscaling, rules};
use crate::{
    Architecture, ByteSize, KubernetesVersion, ResourceType,
    lab::NicModel,
    runner::{Accelerator, POD_WORK_DIR, RunnerSettings},
};

/// The most that a pool may keep warm.
pub const MAX_WARM: u32 = 100_000;

/// What a pool holds, how many, where, and for whom.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "fleet.playpen.unbounded-cloud.io",
    version = "v1alpha1",
    kind = "Pool",
    doc = "Machines, or control planes, that are kept ready for requests that name this pool.",
    namespaced,
    status = "PoolStatus",
    scale(spec_replicas_path = ".spec.warm", status_replicas_path = ".status.ready"),
    printcolumn = r#"{"name": "Warm", "type": "integer", "jsonPath": ".spec.warm"}"#,
    printcolumn = r#"{"name": "Target", "type": "integer", "jsonPath": ".status.target"}"#,
    printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.ready"}"#,
    printcolumn = r#"{"name": "Claimed", "type": "integer", "jsonPath": ".status.claimed"}"#,
    printcolumn = r#"{"name": "Waiting", "type": "integer", "jsonPath": ".status.waiting"}"#,
    printcolumn = r#"{"name": "Maximum", "type": "integer", "jsonPath": ".spec.maximum"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Note", "type": "string", "jsonPath": ".status.conditions[?(@.status==\"False\")].message"}"#
)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = rules::rules()))]
#[non_exhaustive]
pub struct PoolSpec {
    /// runner, for machines, or controlPlane. It cannot change.
    #[schemars(extend("enum" = ["runner", "controlPlane"]), with = "String")]
    pub resource_type: ResourceType,
    /// Defaults to amd64, and for control planes to --control-plane-node-architecture. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<Architecture>,
    /// The version of its control planes, such as 1.34.3. It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<KubernetesVersion>,
    /// The least number to keep ready. With 0, one starts when a request waits for it.
    #[schemars(with = "i32", range(min = 0, max = MAX_WARM))]
    pub warm: u32,
    /// The most that there may be, claimed ones included.
    #[schemars(with = "Option<i32>", range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maximum: Option<u32>,
    /// The image of its pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Secrets to pull that image with, in place of those of the pods' service account.
    #[schemars(schema_with = "objects")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// What each machine is made of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    /// How a machine's pod gets KVM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kvm: Option<Kvm>,
    /// The nodes that its pods may run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// More volumes, as in a pod.
    #[schemars(schema_with = "objects")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Volume>,
    /// Where they are mounted, as in a container. One at /var/lib/playpen holds the machine's disks.
    #[schemars(schema_with = "objects")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<VolumeMount>,
    /// Who may claim from it. Without this, every user may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<Audience>,
    /// When it keeps more than `warm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
}

impl Default for PoolSpec {
    /// One warm amd64 machine, as the flags describe it.
    fn default() -> Self {
        Self {
            resource_type: ResourceType::Runner,
            architecture: None,
            kubernetes_version: None,
            warm: 1,
            maximum: None,
            image: None,
            image_pull_secrets: Vec::new(),
            machine: None,
            kvm: None,
            placement: None,
            volumes: Vec::new(),
            volume_mounts: Vec::new(),
            access: None,
            autoscaling: None,
        }
    }
}

impl PoolSpec {
    /// The mount that takes the place of a pod's own work folder, if any.
    pub fn work_dir_mount(&self) -> Option<&VolumeMount> {
        self.volume_mounts.iter().find(|mount| Path::new(&mount.mount_path) == Path::new(POD_WORK_DIR))
    }

    /// The settings of this pool's machines, given those of the flags.
    pub fn runner_settings(&self, mut settings: RunnerSettings) -> RunnerSettings {
        if let Some(machine) = &self.machine {
            settings.cpus = machine.cpus.unwrap_or(settings.cpus);
            settings.memory = machine.memory.unwrap_or(settings.memory);
            settings.nic_model = machine.nic_model.unwrap_or(settings.nic_model);
            if let [first, others @ ..] = &machine.disks[..] {
                settings.disk_size = first.size;
                settings.extra_disks = others.iter().map(|disk| disk.size).collect();
            }
        }
        settings.set_accelerator(self.accelerator(settings.accelerator()));
        settings
    }

    /// The accelerator that `machine.accelerator` names, if any.
    pub fn named_accelerator(&self) -> Option<Accelerator> {
        self.machine.as_ref()?.accelerator
    }

    /// The one that it names, or else the one that `kvm.source` implies, or else that of the flags.
    fn accelerator(&self, of_flags: Accelerator) -> Accelerator {
        let implied = match self.kvm.as_ref().map(|kvm| kvm.source) {
            Some(KvmSource::HostDevice | KvmSource::DevicePlugin) => Accelerator::Kvm,
            Some(KvmSource::Optional) if of_flags == Accelerator::Kvm => Accelerator::Auto,
            Some(KvmSource::Optional) | None => of_flags,
        };
        self.named_accelerator().unwrap_or(implied)
    }
}

/// What a machine is made of.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Machine {
    /// Its processors.
    #[schemars(with = "Option<i32>", range(min = 1, max = 255))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u16>,
    /// Its memory, such as 4Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    /// Its sparse disks, up to 8. It boots from the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<Disk>,
    /// virtio, or on amd64 e1000 or e1000e.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nic_model: Option<NicModel>,
    /// auto, kvm or emulated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Accelerator>,
}

/// One disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Disk {
    /// Such as 20Gi.
    pub size: ByteSize,
}

/// How a pod gets KVM.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Kvm {
    /// hostDevice, devicePlugin or optional.
    pub source: KvmSource,
    /// With devicePlugin: another plugin's resource to request, such as devices.kubevirt.io/kvm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
}

/// The ways to get KVM.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum KvmSource {
    /// The host's own `/dev/kvm`, which only a privileged pod reaches.
    HostDevice,
    /// A device plugin, with no privilege: Playpen's own, unless `resource` names another's.
    DevicePlugin,
    /// KVM where the pod reaches it, and emulation elsewhere.
    Optional,
}

/// The nodes that a pool's pods may run on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Placement {
    /// Labels that they must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// As in a pod.
    #[schemars(schema_with = "objects")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// As in a pod.
    #[schemars(schema_with = "object")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// Their architecture. Machines of the other one are emulated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_architecture: Option<Architecture>,
}

/// The callers who may use a pool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Audience {
    /// Users, as Kubernetes names them: alice, system:serviceaccount:ci:default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
    /// Groups, any member of which may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

/// How a pool is doing. Only the operator writes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolStatus {
    /// The generation of the spec that this is about.
    #[serde(default)]
    pub observed_generation: i64,
    /// How many it keeps ready at present.
    #[serde(default)]
    pub target: i32,
    /// How many can be claimed now.
    #[serde(default)]
    pub ready: i32,
    /// How many belong to a claim.
    #[serde(default)]
    pub claimed: i32,
    /// Requests in its queue.
    #[serde(default)]
    pub waiting: i32,
    /// Valid, UpToDate and Ready.
    #[schemars(schema_with = "objects")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The last spec that was valid. The pool runs by it while a newer one is not.
    #[schemars(schema_with = "object")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Value>,
    /// The last spec that made a ready pod. Pods are made from it until a newer one has done so too.
    #[schemars(schema_with = "object")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven: Option<Value>,
}

/// The schemas of Kubernetes's own types run to thousands of lines. The operator checks such fields instead.
fn object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": object(generator)})
}
