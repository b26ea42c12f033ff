//! The nodes that machines run on.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use playpen_api::{Invalid, host, labels, names};
use serde::Serialize;
use serde_json::json;

use crate::{Client, Error, Result};

/// The hosts of a cluster.
pub struct Hosts {
    pub(super) client: Client,
    pub(super) nodes: Api<Node>,
}

/// A node, as Playpen sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Host {
    /// The node's name.
    pub name: String,
    /// Its processor architecture.
    pub architecture: String,
    /// What callers are told to reach it at. Without one, none of its machines is handed out.
    pub address: Option<String>,
    /// Whether its kubelet reports that it is ready.
    pub ready: bool,
    /// Its other conditions that hold, such as `DiskPressure`.
    pub problems: Vec<String>,
    /// Whether [`Hosts::cordon`] holds for it.
    pub cordoned: bool,
    /// Whether `kubectl cordon` holds for it.
    pub unschedulable: bool,
    /// Its machines and control planes that belong to no claim.
    pub idle: usize,
    /// Those that do.
    pub claimed: usize,
}

impl Client {
    /// The cluster's hosts. `playpen serve` has none.
    pub async fn hosts(&self) -> Result<Hosts> {
        if !self.is_kubernetes().await? {
            let message = format!("hosts are a cluster's nodes, and {} is `playpen serve`", self.server());
            return Err(Error::Administration(message));
        }
        Ok(Hosts { client: self.clone(), nodes: Api::all(self.kubernetes()) })
    }
}

pub(super) fn is_idle(pod: &Pod) -> bool {
    !pod.annotations().contains_key(labels::CLAIM_UID)
}

/// The name goes into a path and a selector.
pub(super) fn check_name(name: &str) -> Result<()> {
    let wrong = || Error::Administration(format!("{} is not the name of a node", Invalid::quote(name)));
    names::is_dns_name(name).then_some(()).ok_or_else(wrong)
}

impl Hosts {
    /// Every node, by name.
    pub async fn list(&self) -> Result<Vec<Host>> {
        let nodes = self.client.ask("list the nodes", self.nodes.list(&ListParams::default())).await?;
        let pods = self.pods(None).await?;
        // Hosts need looking after most when the operator is down.
        let capacity = self.client.clone().with_patience(Duration::ZERO).capacity().await;
        let types =
            capacity.ok().map(|capacity| capacity.endpoint_address_types).filter(|types| !types.is_empty());
        let types = types.unwrap_or_else(|| host::ADDRESS_TYPES.map(Into::into).into());
        Ok(nodes.iter().map(|node| describe(node, &pods, &types)).collect())
    }

    /// Stops placing and handing out machines there. Claims go on, and other workloads are not affected.
    pub async fn cordon(&self, name: &str) -> Result<()> {
        self.label(name, "cordon", Some("true")).await.map(drop)
    }

    /// Undoes [`cordon`](Self::cordon). Returns false if `kubectl cordon` still keeps machines away.
    pub async fn uncordon(&self, name: &str) -> Result<bool> {
        Ok(!host::is_unschedulable(&self.label(name, "uncordon", None).await?))
    }

    async fn label(&self, name: &str, verb: &str, value: Option<&str>) -> Result<Node> {
        check_name(name)?;
        let patch = Patch::Merge(json!({"metadata": {"labels": {labels::CORDONED: value}}}));
        self.client
            .ask(&format!("{verb} the node"), self.nodes.patch(name, &PatchParams::default(), &patch))
            .await
    }

    /// The operator's pods that are not being deleted, on one node or on all.
    pub(super) async fn pods(&self, node: Option<&str>) -> Result<Vec<Pod>> {
        let mut selection = ListParams::default().labels(labels::POOL);
        selection.field_selector = node.map(|name| format!("spec.nodeName={name}"));
        let pods = self
            .client
            .ask("list the pods", Api::<Pod>::all(self.client.kubernetes()).list(&selection))
            .await?;
        Ok(pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect())
    }
}

fn describe(node: &Node, pods: &[Pod], address_types: &[String]) -> Host {
    let name = node.name_any();
    let own = pods
        .iter()
        .filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_ref() == Some(&name)));
    let (idle, claimed): (Vec<_>, Vec<_>) = own.partition(|pod| is_idle(pod));
    let conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let is_problem = |name: &String| name.ends_with("Pressure") || name == "NetworkUnavailable";
    Host {
        architecture: node.labels().get("kubernetes.io/arch").cloned().unwrap_or_default(),
        address: host::address(node, address_types),
        ready: host::down_since(node).is_none(),
        problems: conditions
            .filter(|one| one.status == "True")
            .map(|one| one.type_.clone())
            .filter(is_problem)
            .collect(),
        cordoned: host::is_cordoned(node),
        unschedulable: host::is_unschedulable(node),
        idle: idle.len(),
        claimed: claimed.len(),
        name,
    }
}
