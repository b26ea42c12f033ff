//! Reads what matters out of Kubernetes's pods, nodes and Pools.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Resource, ResourceExt};
use playpen_api::{
    host, labels,
    pool::{Pool, PoolSpec},
};
use playpen_protocol::CONTROL_PORT;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pods::unschedulable;
use crate::model::{Declaration, Kind, Meta, Node, Owner, Pinned, Pod, PodState, PublicIdentity};

/// Bounds text that comes from a kubelet or a container's log and goes into answers.
const MAX_REASON_CHARS: usize = 400;

/// `None` for a pod that the operator did not make, even if it has the runners' labels.
pub(super) fn pod(pod: core::Pod) -> Option<Pod> {
    let label = |key| pod.labels().get(key).cloned();
    let note = |key| pod.annotations().get(key).cloned();
    let kind = Kind::from_fields(
        label(labels::RESOURCE_TYPE).and_then(|name| name.parse().ok()).unwrap_or_default(),
        label(labels::ARCHITECTURE).and_then(|name| name.parse().ok()).unwrap_or_default(),
        label(labels::KUBERNETES_VERSION).and_then(|version| version.parse().ok()),
    )?;
    let pinned = || {
        Some(match kind {
            Kind::Machine { .. } => Pinned {
                certificate: note(labels::REDFISH_CERT_PEM)?,
                identity: PublicIdentity::Machine(note(labels::SERVER_WIREGUARD_PUBLIC_KEY)?.parse().ok()?),
            },
            Kind::ControlPlane { .. } => Pinned {
                certificate: note(labels::CONTROL_CERT_PEM)?,
                identity: PublicIdentity::ControlPlane {
                    kubeconfig: note(labels::CONTROL_PLANE_KUBECONFIG)?,
                    guest_server: note(labels::CONTROL_PLANE_GUEST_SERVER)?,
                },
            },
        })
    };
    let owner = |uid| Owner { name: note(labels::IDEMPOTENCY_KEY_HASH).unwrap_or_default(), uid };
    let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
    Some(Pod {
        meta: Meta::from_stored(&pod.metadata)?,
        pool: label(labels::POOL)?,
        kind,
        // An admission webhook may have rewritten the container's.
        image: note(labels::IMAGE),
        template: label(labels::TEMPLATE_HASH).unwrap_or_default(),
        host_port: label(labels::HOST_PORT).and_then(|port| port.parse().ok()),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        control_address: address.map(|ip| SocketAddr::new(ip, CONTROL_PORT)),
        state: match (&pod.metadata.deletion_timestamp, &pod.status) {
            (Some(_), _) => PodState::Terminating,
            (None, Some(status)) => match (state(status), &pod.spec) {
                (PodState::Unschedulable { reason, port_conflict }, Some(spec)) => PodState::Unschedulable {
                    reason: unschedulable::explain(&reason, spec, kind.resource_type()),
                    port_conflict,
                },
                (state, _) => state,
            },
            (None, None) => PodState::Starting(None),
        },
        pinned: pinned(),
        owner: note(labels::CLAIM_UID).map(owner),
    })
}

/// A reason and its message, as one short line.
fn sentence(reason: Option<&str>, message: Option<&str>) -> String {
    let text = [reason, message]
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(": ");
    playpen_api::text::one_line(text.trim().trim_end_matches('.'), MAX_REASON_CHARS)
}

fn state(status: &core::PodStatus) -> PodState {
    let container = status.container_statuses.iter().flatten().find(|container| container.name == "runner");
    let container = container.and_then(|container| container.state.as_ref());
    let condition = |name| status.conditions.iter().flatten().find(|condition| condition.type_ == name);
    let over = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));

    // The pod's own reason, such as an eviction, explains its container's.
    if over && status.reason.is_some() {
        return PodState::Failed(sentence(status.reason.as_deref(), status.message.as_deref()));
    }
    if let Some(ended) = container.and_then(|state| state.terminated.as_ref()) {
        let how = format!(
            "the runner ended ({}, code {})",
            ended.reason.as_deref().unwrap_or("Error"),
            ended.exit_code
        );
        // The message is the end of the log, or with code 128 the reason why the runtime could not start it.
        // A runner that a signal ended has not said why.
        let last_words = ended
            .message
            .as_deref()
            .filter(|_| ended.exit_code <= 128)
            .and_then(|log| log.trim().lines().last());
        return PodState::Failed(sentence(Some(&how), last_words));
    }
    if over {
        return PodState::Failed("the pod ended".into());
    }
    if let Some(refused) = condition("PodScheduled").filter(|c| c.reason.as_deref() == Some("Unschedulable"))
    {
        let message = refused.message.as_deref().unwrap_or_default();
        // What follows is the scheduler's account of why it evicted nobody, which helps no caller.
        let cause = message
            .split(" no new claims to deallocate")
            .next()
            .and_then(|text| text.split(" preemption:").next());
        return PodState::Unschedulable {
            reason: sentence(None, cause),
            port_conflict: message.contains("free ports"),
        };
    }
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return PodState::Ready;
    }
    let waiting = container.and_then(|state| state.waiting.as_ref());
    let stuck = waiting.filter(|waiting| {
        !matches!(waiting.reason.as_deref(), Some("ContainerCreating" | "PodInitializing"))
    });
    PodState::Starting(stuck.map(|waiting| sentence(waiting.reason.as_deref(), waiting.message.as_deref())))
}

pub(super) fn node(node: core::Node, address_types: &[String]) -> Option<Node> {
    Some(Node {
        address: host::address(&node, address_types),
        down_since: host::down_since(&node),
        is_cordoned: host::is_cordoned(&node) || host::is_unschedulable(&node),
        name: node.metadata.name?,
    })
}

/// A Pool that is not parsed yet. One bad spec would otherwise fail the list of them all.
#[derive(Debug, Clone, Serialize, Deserialize, Resource)]
#[resource(inherit = Pool)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredPool {
    #[serde(default)]
    pub api_version: String,
    #[serde(default)]
    pub kind: String,
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

pub(super) fn declaration(stored: StoredPool) -> Option<Declaration> {
    Some(Declaration {
        meta: Meta::from_stored(&stored.metadata)?,
        generation: stored.metadata.generation.unwrap_or_default(),
        spec: PoolSpec::read(stored.spec),
        status: serde_json::from_value(stored.status).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn runner(state: Value) -> Value {
        json!([{"name": "runner", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}])
    }

    #[test]
    fn a_pod_that_cannot_serve_says_why() {
        let failed = |reason: &str| PodState::Failed(reason.into());
        let unschedulable = json!([{
            "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
            "message": "0/1 nodes are available: 1 node(s) didn't have free ports. preemption: none.",
        }]);
        for (status, expected) in [
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "Low\non disk."}),
                failed("Evicted: Low on disk"),
            ),
            (
                json!({"containerStatuses": runner(json!({"terminated": {"exitCode": 1, "message": "a\nno KVM\n"}}))}),
                failed("the runner ended (Error, code 1): no KVM"),
            ),
            (
                json!({"containerStatuses": runner(json!({"waiting": {"reason": "ErrImagePull", "message": "404"}}))}),
                PodState::Starting(Some("ErrImagePull: 404".into())),
            ),
            (
                json!({"containerStatuses": runner(json!({"waiting": {"reason": "ContainerCreating"}}))}),
                PodState::Starting(None),
            ),
            (
                json!({"conditions": unschedulable}),
                PodState::Unschedulable {
                    reason: "0/1 nodes are available: 1 node(s) didn't have free ports".into(),
                    port_conflict: true,
                },
            ),
        ] {
            assert_eq!(state(&from_value(status).unwrap()), expected);
        }
    }
}
