//! Starts the four programs, and notices when one ends.

use std::future::pending;
use std::net::SocketAddrV4;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use playpen_api::lab::ControlPlaneSettings;
use playpen_protocol::control_plane::Spec;
use tokio::process::Command;

use super::addresses::{API_SERVER, ETCD, SCHEDULER};
use super::egress;
use super::logs::Logs;
use super::pki::FRONT_PROXY;
use super::programs::Programs;
use crate::error::RunnerError;
use crate::process::{LINE_BREAK, Process};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// Separated by white space. Files are in the work folder: see `pki.rs`.
    fn arguments(self, spec: &Spec, settings: &ControlPlaneSettings) -> String {
        let gateway = spec.gateway;
        // Until 1.31 it would serve the files of /var/log.
        let logs = if spec.version.is_at_least(1, 31) { "" } else { "--enable-logs-handler=false" };
        let pods = settings.pods();
        let services = settings.services();
        let gates =
            settings.feature_gates.iter().map(|(name, is_on)| format!(" --feature-gates={name}={is_on}"));
        let gates = String::from_iter(gates);
        let serve_on = |address: SocketAddrV4| {
            let ip = address.ip();
            let port = address.port();
            format!(
                "--bind-address={ip} --secure-port={port} --tls-cert-file=server.pem --tls-private-key-file=server.pem{gates}"
            )
        };
        match self {
            // Nothing here outlives a crash, so nothing needs to reach the disk. One member need not wait to be elected.
            Self::Etcd => format!(
                "--data-dir=etcd --listen-client-urls=http://{ETCD} --advertise-client-urls=http://{ETCD}
                --listen-peer-urls=http://127.0.0.1:2380 --unsafe-no-fsync --heartbeat-interval=20
                --election-timeout=100 --logger=zap --log-level=warn"
            ),
            // The runner says where the Service `kubernetes` leads, so that a new address needs no restart.
            Self::ApiServer => format!(
                "{} --advertise-address={gateway} --etcd-servers=http://{ETCD} --client-ca-file=ca.crt
                --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth
                --allow-privileged --service-cluster-ip-range={services} --profiling=false {logs}
                --service-account-issuer=https://kubernetes.default.svc.cluster.local
                --service-account-key-file=service-accounts.crt --service-account-signing-key-file=service-accounts.key
                --endpoint-reconciler-type=none --egress-selector-config-file={}
                --kubelet-client-certificate=kubelet-client.pem --kubelet-client-key=kubelet-client.pem
                --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
                --proxy-client-cert-file=front-proxy.pem --proxy-client-key-file=front-proxy.pem
                --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names={FRONT_PROXY}
                --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
                --requestheader-extra-headers-prefix=X-Remote-Extra-",
                serve_on(API_SERVER),
                egress::CONFIGURATION,
            ),
            Self::ControllerManager => format!(
                "--kubeconfig=kube-controller-manager.conf --secure-port=0 --leader-elect=false
                --controllers=*,bootstrapsigner,tokencleaner --use-service-account-credentials
                --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir=volume-plugins
                --root-ca-file=ca.crt --service-account-private-key-file=service-accounts.key
                --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key
                --allocate-node-cidrs --cluster-cidr={pods} --service-cluster-ip-range={services}{gates}"
            ),
            Self::Scheduler => {
                format!("{} --kubeconfig=kube-scheduler.conf --leader-elect=false --profiling=false", serve_on(SCHEDULER))
            }
        }
    }
}

pub(super) struct Supervisor {
    programs: Programs,
    spec: Spec,
    /// A pod has files of its own and shares its network. On one host it is the other way round.
    is_in_pod: bool,
    running: Vec<(Component, Process)>,
    logs: Arc<Logs>,
}

impl Supervisor {
    pub fn new(programs: Programs, spec: Spec, is_in_pod: bool, logs: Arc<Logs>) -> Self {
        Self { programs, spec, is_in_pod, running: Vec::new(), logs }
    }

    pub fn start(
        &mut self,
        component: Component,
        settings: &ControlPlaneSettings,
    ) -> Result<(), RunnerError> {
        let mut command = Command::new(match component {
            Component::Etcd => self.programs.etcd.clone(),
            _ => self.programs.folder.join(component.program()),
        });
        command
            .args(component.arguments(&self.spec, settings).split_whitespace())
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        // They would find the parent cluster and its proxies in there.
        command.env_clear();
        if cfg!(target_arch = "aarch64") {
            // etcd 3.4 asks for this before it runs there.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        if component == Component::ControllerManager {
            std::fs::create_dir_all("volume-plugins")
                .map_err(RunnerError::io("make a folder for the controller manager"))?;
        }
        let mut operation = format!("start {}", component.program());
        if self.is_in_pod {
            // The holder says where a volume's storage server is, and the controller manager would dial it.
            operation += " on loopback alone, which needs Linux 5.9 and seccomp";
            playpen_netlink::keep_on_loopback(command.as_std_mut())
                .map_err(RunnerError::io(operation.clone()))?;
        } else if component == Component::ControllerManager {
            // It deletes the folder of a released hostPath volume, and the holder chooses the path.
            playpen_netlink::forbid_writing(command.as_std_mut());
            operation += " with all files read-only, which needs Linux 5.12 and the right to mount";
        }
        let logs = Arc::clone(&self.logs);
        let copy = move |output: &[u8]| logs.add(component.program(), output);
        let process = Process::start(command, Path::new("."), copy).map_err(RunnerError::io(operation))?;
        process.raise_oom_score();
        self.running.push((component, process));
        Ok(())
    }

    /// Resolves when a program ends. It is cancel-safe.
    pub async fn ended(&mut self) -> Ended {
        first_to_end(&mut self.running).await
    }

    /// Runs `work`, unless a program ends first.
    pub async fn watching(
        &mut self,
        work: impl Future<Output = Result<(), RunnerError>>,
    ) -> Result<(), RunnerError> {
        tokio::select! {
            outcome = work => outcome,
            ended = self.ended() => Err(ended.into_error().await),
        }
    }

    /// Ends all but `spared`. Returns once they are gone, and so before their files go.
    pub async fn stop(&mut self, spared: Option<Component>) {
        let ended = self.running.extract_if(.., |(component, _)| Some(*component) != spared);
        futures::future::join_all(ended.map(|(_, process)| process.kill())).await;
    }
}

async fn first_to_end(running: &mut Vec<(Component, Process)>) -> Ended {
    let each =
        running.iter_mut().enumerate().map(async |(index, (_, process))| (index, process.wait().await));
    let first = each.collect::<FuturesUnordered<_>>().next().await;
    let Some((index, status)) = first else { return pending().await };
    let (component, process) = running.remove(index);
    // One that a signal ended has not said why.
    Ended { component, process, said_why: status.is_ok_and(|status| status.code().is_some()) }
}

pub(super) struct Ended {
    component: Component,
    process: Process,
    said_why: bool,
}

impl Ended {
    pub async fn into_error(self) -> RunnerError {
        let Self { component, mut process, said_why } = self;
        let how = process.exit().await.unwrap_or_else(|| "cause unknown".into());
        let log = process.kill().await;
        let mut lines = log.rsplit(LINE_BREAK);
        let last_line = lines.clone().find(|line| line.starts_with("Error: ")).or_else(|| lines.next());
        let last_line = last_line.filter(|_| said_why).map(|line| format!(": {line}"));
        RunnerError::ProgramEnded {
            program: component.program(),
            how,
            last_line: last_line.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_program_that_ends_is_not_lost_to_a_wait_that_is_given_up() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 'Error: no disk' >&2; echo usage >&2; exit 3"]);
        let mut running = vec![(Component::Etcd, Process::start(command, Path::new("."), |_| {}).unwrap())];
        let ended = loop {
            match first_to_end(&mut running).now_or_never() {
                Some(ended) => break ended,
                None => assert_eq!(running.len(), 1),
            }
            tokio::task::yield_now().await;
        };
        let error = ended.into_error().await.to_string();
        assert!(error.contains("etcd ended") && error.contains("Error: no disk"), "{error}");
    }
}
