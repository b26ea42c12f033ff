//! The pods that take the bare PATCHes: copies of a runner pod that the operator does not watch.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::{
        core::v1::Pod,
        rbac::v1::{Role, RoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::{from_value, json};

use crate::{
    cluster::{NAMESPACE, USER},
    stand_ins::{kubelet, nodes},
};

pub fn name(client: usize) -> String {
    format!("peer-{client}")
}

/// Makes one for each client, so that their writes never conflict, and lets the caller patch them.
pub async fn create(admin: &Client, clients: usize, address: Ipv4Addr) -> Result<()> {
    let pods = Api::<Pod>::namespaced(admin.clone(), NAMESPACE);
    let post = PostParams::default();
    let listed = pods.list(&ListParams::default().labels(kubelet::SELECTOR).limit(1)).await?;
    let mut model = listed.items.into_iter().next().context("there is no runner pod to copy")?;
    model.labels_mut().insert("app.kubernetes.io/name".into(), "peer".into());
    model.labels_mut().remove(playpen_api::labels::POOL);
    let mut spec = model.spec.context("a runner pod has no spec")?;
    spec.node_name = Some(nodes::name(0));
    for port in spec.containers.iter_mut().flat_map(|container| &mut container.ports).flatten() {
        port.host_port = None;
    }
    let names: Vec<_> = (0..clients).map(name).collect();
    for name in &names {
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: model.metadata.labels.clone(),
            annotations: model.metadata.annotations.clone(),
            ..ObjectMeta::default()
        };
        pods.create(&post, &Pod { metadata, spec: Some(spec.clone()), status: None }).await?;
        kubelet::report_ready(&pods, name, address).await?;
    }

    let role: Role = from_value(json!({
        "metadata": {"name": "peers"},
        "rules": [{"apiGroups": [""], "resources": ["pods"], "resourceNames": names, "verbs": ["patch"]}],
    }))?;
    let binding: RoleBinding = from_value(json!({
        "metadata": {"name": "peers"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "peers"},
        "subjects": [{"kind": "User", "name": USER}],
    }))?;
    Api::namespaced(admin.clone(), NAMESPACE).create(&post, &role).await?;
    Api::namespaced(admin.clone(), NAMESPACE).create(&post, &binding).await?;
    Ok(())
}
