//! The answers to `GET /allocs` and `GET /capacity`. They hold no secret.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Architecture, GROUP, KubernetesVersion, ResourceType, VERSION,
    claim::{ClaimSpec, ClaimStatus},
};

/// A claim as its holder sees it, in the shape that `kubectl get allocs` expects.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Alloc {
    /// The API's group and version.
    pub api_version: String,
    /// `Alloc`.
    pub kind: String,
    /// The claim's name, UID, version and time of creation.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub metadata: ObjectMeta,
    /// What was asked for.
    pub spec: ClaimSpec,
    /// What has become of it.
    pub status: ClaimStatus,
}

impl Alloc {
    /// An item from its parts.
    pub fn new(metadata: ObjectMeta, spec: ClaimSpec, status: ClaimStatus) -> Self {
        Self { api_version: format!("{GROUP}/{VERSION}"), kind: "Alloc".into(), metadata, spec, status }
    }
}

/// The caller's claims.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AllocList {
    /// The API's group and version.
    pub api_version: String,
    /// `AllocList`.
    pub kind: String,
    /// The version from which a watch can go on.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub metadata: ListMeta,
    /// The claims, by name.
    pub items: Vec<Alloc>,
    /// Who asked, by the name that claims and quotas use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

impl AllocList {
    /// A list as it was at `version`.
    pub fn new(items: Vec<Alloc>, version: u64) -> Self {
        let metadata = ListMeta { resource_version: Some(version.to_string()), ..ListMeta::default() };
        Self {
            api_version: format!("{GROUP}/{VERSION}"),
            kind: "AllocList".into(),
            metadata,
            items,
            caller: None,
        }
    }
}

/// What there is to borrow.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Capacity {
    /// Every pool.
    pub pools: Vec<PoolCapacity>,
    /// On Kubernetes, the types of node address that callers are given, the preferred one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoint_address_types: Vec<String>,
}

/// One pool's pods, by state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PoolCapacity {
    /// The name by which a request asks for this pool.
    pub name: String,
    /// What it holds.
    pub resource_type: ResourceType,
    /// The architecture of its machines.
    pub architecture: Architecture,
    /// The version of its control planes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<KubernetesVersion>,
    /// How many machines it keeps ready at present.
    pub target: usize,
    /// The most that it may have, claimed ones included. Absent if there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maximum: Option<usize>,
    /// Pods that can be claimed now.
    pub ready: usize,
    /// Pods that are not ready yet.
    pub starting: usize,
    /// Pods that no node has room for.
    pub unschedulable: usize,
    /// Idle pods on cordoned nodes, which are not handed out.
    pub cordoned: usize,
    /// Pods that belong to a claim.
    pub claimed: usize,
    /// Pods that are about to be replaced.
    pub failed: usize,
    /// Pods that are being deleted.
    pub terminating: usize,
    /// Requests in its queue.
    pub waiting: usize,
    /// Why it has fewer ready machines than its target and its queue call for. Absent if it has enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The last failure to start a pod, unless one has started since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<String>,
    /// How many tries in a row have failed since a pod last started. Pods that fail together count as one.
    #[serde(skip_serializing_if = "is_zero")]
    pub failed_starts: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
