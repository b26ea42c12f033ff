//! Nodes that the real scheduler fills, and that no machine stands behind.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{from_value, json};

use crate::alloc::HUGE;

/// Each has the 80 default host ports, so these hold the largest pool with room to spare.
const COUNT: u32 = (HUGE / 70) as u32;

/// How often each node renews its Lease, as a kubelet does.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// That of the real node, and the other one, which these say that they have.
pub const HOSTS: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };
pub const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") { "arm64" } else { "amd64" };

pub const PREFIX: &str = "stand-in-";

pub fn name(index: u32) -> String {
    format!("{PREFIX}{index}")
}

/// The nodes take the first addresses of `network`.
pub async fn create(admin: &Client, network: Ipv4Addr) -> Result<()> {
    let room = json!({"cpu": "256", "memory": "1Ti", "ephemeral-storage": "4Ti", "pods": "110"});
    let labels = json!({"kubernetes.io/arch": ARCHITECTURE, "kubernetes.io/os": "linux"});
    for index in 0..COUNT {
        let name = name(index);
        let now = Timestamp::now();
        let address = Ipv4Addr::from(network.to_bits() + 1 + index);
        let node: Node = from_value(json!({
            "metadata": {"name": name, "labels": labels},
            "status": {
                "capacity": room,
                "allocatable": room,
                "addresses": [{"type": "ExternalIP", "address": address}],
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}],
            },
        }))?;
        let created = Api::all(admin.clone()).create(&PostParams::default(), &node).await;
        created.with_context(|| format!("cannot create the node {name}"))?;
    }
    Ok(())
}

/// Keeps them Ready. It returns only with an error.
pub async fn keep_alive(admin: Client) -> Result<()> {
    let leases = Api::<Lease>::namespaced(admin, "kube-node-lease");
    let mut turns = tokio::time::interval(HEARTBEAT / COUNT);
    for name in (0..COUNT).cycle().map(name) {
        turns.tick().await;
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name},
            "spec": {"holderIdentity": name, "renewTime": format!("{:.6}", Timestamp::now())},
        }));
        let renewed = leases.patch(&name, &PatchParams::apply("bench"), &lease).await;
        renewed.with_context(|| format!("cannot renew the Lease of {name}"))?;
    }
    Ok(())
}
