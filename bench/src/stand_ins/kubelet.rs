//! Reports each runner pod of a stand-in node Ready, finishes deletions, and counts the pool.

use std::{collections::HashSet, net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher::{self, Event},
};
use playpen_api::labels;
use serde_json::json;
use tokio::sync::watch;

use super::{nodes, runners::Runners};

/// Selects runner pods.
pub const SELECTOR: &str = "app.kubernetes.io/name=playpen-runner";

/// Bounds the writes in flight.
const MAX_WRITES: usize = 16;

/// The runner pods, by name.
#[derive(Default)]
pub struct Census {
    pub all: HashSet<String>,
    /// Those that the operator has pinned, and nobody has claimed.
    pub warm: HashSet<String>,
}

impl Census {
    fn record(&mut self, pod: &Pod) {
        let warm = pod.metadata.deletion_timestamp.is_none()
            && pod.annotations().contains_key(labels::SERVER_WIREGUARD_PUBLIC_KEY)
            && !pod.annotations().contains_key(labels::CLAIM_UID);
        self.all.insert(pod.name_any());
        if warm {
            self.warm.insert(pod.name_any());
        } else {
            self.warm.remove(&pod.name_any());
        }
    }

    fn forget(&mut self, pod: &Pod) {
        self.all.remove(&pod.name_any());
        self.warm.remove(&pod.name_any());
    }
}

/// Returns only with an error.
pub async fn run(pods: Api<Pod>, runners: Arc<Runners>, census: watch::Sender<Census>) -> Result<()> {
    let changed = watcher::watcher(pods.clone(), watcher::Config::default().labels(SELECTOR)).map(|event| {
        match event.context("the watch of runner pods failed")? {
            Event::Apply(pod) | Event::InitApply(pod) => {
                census.send_modify(|census| census.record(&pod));
                return Ok(Some(pod));
            }
            Event::Delete(pod) => census.send_modify(|census| census.forget(&pod)),
            Event::Init => census.send_modify(|census| *census = Census::default()),
            Event::InitDone => {}
        }
        Ok(None)
    });
    let pods = &pods;
    let runners = &runners;
    changed
        .try_for_each_concurrent(MAX_WRITES, |pod| async move {
            match pod {
                Some(pod) => advance(pods, runners, &pod).await,
                None => Ok(()),
            }
        })
        .await
}

async fn advance(pods: &Api<Pod>, runners: &Runners, pod: &Pod) -> Result<()> {
    let name = pod.name_any();
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
    if node.is_none_or(|node| !node.starts_with(nodes::PREFIX)) {
        return Ok(());
    }
    let started = pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
    let written = match pod.metadata.deletion_grace_period_seconds {
        Some(1..) => pods.delete(&name, &DeleteParams::default().grace_period(0)).await.map(drop),
        None if !started => report_ready(pods, &name, runners.start(pod.uid().unwrap_or_default())?).await,
        _ => Ok(()),
    };
    match written {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        written => written.with_context(|| format!("cannot act as the kubelet of {name}")),
    }
}

pub async fn report_ready(pods: &Api<Pod>, name: &str, address: Ipv4Addr) -> kube::Result<()> {
    let now = jiff::Timestamp::now();
    let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let status = json!({"status": {
        "phase": "Running",
        "startTime": now,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": conditions,
        "containerStatuses": [{
            "name": "runner", "image": "none", "imageID": "none", "restartCount": 0,
            "ready": true, "started": true, "state": {"running": {"startedAt": now}},
        }],
    }});
    pods.patch_status(name, &PatchParams::default(), &Patch::Strategic(status)).await.map(drop)
}
