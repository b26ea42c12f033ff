//! The real operator: installing it, and reading its memory.

use std::{fs, process::Stdio};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Secret},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::process::Command;

use crate::{
    cluster::{NAMESPACE, eventually, kubeconfig},
    settings::AllocSettings,
    stand_ins::nodes,
};

const NAME: &str = "playpen-operator";

/// The largest replica's memory.
#[derive(Default)]
pub struct Memory {
    pub replicas: usize,
    pub resident_mib: f64,
    pub peak_mib: f64,
}

/// What the pool's runners are, and how many.
pub enum Fleet {
    StandIns(usize),
    Real(usize),
}

/// Installs or upgrades the chart, and waits until only new replicas run.
pub async fn install(settings: &AllocSettings, admin: &Client, fleet: Fleet) -> Result<()> {
    let mut helm = Command::new("helm");
    helm.args(["upgrade", "--install", "playpen"]).arg(&settings.chart);
    helm.arg("--kubeconfig").arg(kubeconfig(&settings.cluster, "admin"));
    helm.args(["--namespace", NAMESPACE, "--create-namespace", "--values"]).arg(&settings.values);
    let (Fleet::StandIns(warm) | Fleet::Real(warm)) = fleet;
    helm.arg(format!("--set=runner.amd64Count={warm}"));
    // Each kind of runner has its own kind of node.
    helm.arg(match fleet {
        Fleet::StandIns(_) => format!("--set=runner.amd64NodeArchitecture={}", nodes::ARCHITECTURE),
        Fleet::Real(_) => {
            format!("--set=runner.controlPlaneTolerations=true,runner.amd64NodeArchitecture={}", nodes::HOSTS)
        }
    });
    let status = helm.stdout(Stdio::null()).kill_on_drop(true).status().await.context("cannot run helm")?;
    ensure!(status.success(), "helm could not install the chart");

    eventually("the operator's replicas", async || {
        let deployment = Api::<Deployment>::namespaced(admin.clone(), NAMESPACE).get(NAME).await?;
        let wanted = deployment.spec.replicas;
        let status = deployment.status.unwrap_or_default();
        let present = i32::try_from(pods(admin).await?.len()).ok();
        let rolled_out = status.observed_generation == deployment.metadata.generation
            && [status.updated_replicas, status.ready_replicas, present] == [wanted; 3];
        ensure!(rolled_out, "{} are ready", status.ready_replicas.unwrap_or_default());
        Ok(())
    })
    .await
}

async fn pods(admin: &Client) -> Result<Vec<Pod>> {
    let selection = ListParams::default().labels(&format!("app.kubernetes.io/name={NAME}"));
    Ok(Api::namespaced(admin.clone(), NAMESPACE).list(&selection).await?.items)
}

/// The certificate of the authority whose clients runners obey.
pub async fn authority(admin: &Client) -> Result<String> {
    let secret = Api::<Secret>::namespaced(admin.clone(), NAMESPACE).get(&format!("{NAME}-tls")).await?;
    let certificate = secret.data.unwrap_or_default().remove("tls.crt");
    Ok(String::from_utf8(certificate.context("the operator's Secret has no tls.crt")?.0)?)
}

/// The cluster's processes show in this machine's `/proc`, in cgroups that are named after their pods.
pub async fn memory(admin: &Client) -> Result<Memory> {
    let mut memory = Memory::default();
    for pod in pods(admin).await? {
        let name = pod.name_any();
        let uid = pod.uid().context("a pod has no UID")?;
        let mut containers = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
        ensure!(containers.all(|container| container.restart_count == 0), "{name} has restarted");

        let status = fs::read_dir("/proc")?.flatten().find_map(|process| {
            let read = |file| fs::read_to_string(process.path().join(file)).ok();
            if read("comm")?.trim() == "playpen" && read("cgroup")?.contains(&uid) {
                read("status")
            } else {
                None
            }
        });
        let status = status.with_context(|| format!("cannot find the process of {name}"))?;
        memory.replicas += 1;
        memory.resident_mib = memory.resident_mib.max(mib(&status, "VmRSS:")?);
        memory.peak_mib = memory.peak_mib.max(mib(&status, "VmHWM:")?);
    }
    ensure!(memory.replicas > 0, "the operator has no pods");
    Ok(memory)
}

fn mib(status: &str, field: &str) -> Result<f64> {
    let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
    Ok(kib.with_context(|| format!("a process's status has no {field}"))?.parse::<f64>()? / 1024.0)
}
