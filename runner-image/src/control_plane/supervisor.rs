//! Starts the four programs, and notices when one ends.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::process::Stdio;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::process::Command;

use super::addresses::{API_SERVER, ETCD, SCHEDULER, SERVICE_RANGE};
use super::egress;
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
    fn arguments(self, gateway: Ipv4Addr) -> String {
        let serve_on = |address: SocketAddrV4| {
            let ip = address.ip();
            let port = address.port();
            format!(
                "--bind-address={ip} --secure-port={port} --tls-cert-file=server.crt --tls-private-key-file=server.key"
            )
        };
        match self {
            // Nothing here outlives a crash, so nothing needs to reach the disk. One member need not wait to be elected.
            Self::Etcd => format!(
                "--data-dir=etcd --listen-client-urls=http://{ETCD} --advertise-client-urls=http://{ETCD}
                --listen-peer-urls=http://127.0.0.1:2380 --unsafe-no-fsync --heartbeat-interval=20
                --election-timeout=100 --logger=zap --log-level=warn"
            ),
            Self::ApiServer => format!(
                "{} --advertise-address={gateway} --etcd-servers=http://{ETCD} --client-ca-file=ca.crt
                --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth
                --allow-privileged --service-cluster-ip-range={SERVICE_RANGE} --profiling=false
                --service-account-issuer=https://kubernetes.default.svc.cluster.local
                --service-account-key-file=service-accounts.crt --service-account-signing-key-file=service-accounts.key
                --egress-selector-config-file={}",
                serve_on(API_SERVER),
                egress::CONFIGURATION,
            ),
            Self::ControllerManager => format!(
                "--kubeconfig=kube-controller-manager.conf --secure-port=0 --leader-elect=false
                --controllers=*,bootstrapsigner,tokencleaner --use-service-account-credentials
                --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir=volume-plugins
                --root-ca-file=ca.crt --service-account-private-key-file=service-accounts.key
                --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key
                --allocate-node-cidrs --cluster-cidr=10.244.0.0/16 --service-cluster-ip-range={SERVICE_RANGE}"
            ),
            Self::Scheduler => {
                format!("{} --kubeconfig=kube-scheduler.conf --leader-elect=false --profiling=false", serve_on(SCHEDULER))
            }
        }
    }
}

pub(super) struct Supervisor {
    programs: Programs,
    gateway: Ipv4Addr,
    /// A pod has files of its own and shares its network. On one host it is the other way round.
    is_in_pod: bool,
    running: Vec<(Component, Process)>,
}

impl Supervisor {
    pub fn new(programs: Programs, gateway: Ipv4Addr, is_in_pod: bool) -> Self {
        Self { programs, gateway, is_in_pod, running: Vec::new() }
    }

    pub fn start(&mut self, component: Component) -> Result<(), RunnerError> {
        let mut command = Command::new(match component {
            Component::Etcd => self.programs.etcd.clone(),
            _ => self.programs.folder.join(component.program()),
        });
        command
            .args(component.arguments(self.gateway).split_whitespace())
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        // They would find the parent cluster and its proxies in there.
        command.env_clear();
        if cfg!(target_arch = "aarch64") {
            // etcd 3.4 asks for this before it runs there.
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        if component == Component::ControllerManager {
            std::fs::create_dir("volume-plugins")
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
        let process = Process::start(command, Path::new(".")).map_err(RunnerError::io(operation))?;
        process.raise_oom_score();
        self.running.push((component, process));
        Ok(())
    }

    /// Resolves when a program ends.
    pub async fn ended(&mut self) -> RunnerError {
        let each = self
            .running
            .iter_mut()
            .enumerate()
            .map(async |(index, (_, process))| (index, process.wait().await));
        let first = each.collect::<FuturesUnordered<_>>().next().await;
        let Some((index, status)) = first else { return pending().await };
        let said_why = status.as_ref().is_ok_and(|status| status.code().is_some());
        let (component, mut process) = self.running.remove(index);
        let how = process.exit().await.unwrap_or_else(|| "cause unknown".into());
        let log = process.kill().await;
        // One that a signal ended has not said why.
        let last_line = log.rsplit(LINE_BREAK).next().filter(|_| said_why).map(|line| format!(": {line}"));
        RunnerError::ProgramEnded {
            program: component.program(),
            how,
            last_line: last_line.unwrap_or_default(),
        }
    }

    /// Runs `work`, unless a program ends first.
    pub async fn watching(
        &mut self,
        work: impl Future<Output = Result<(), RunnerError>>,
    ) -> Result<(), RunnerError> {
        tokio::select! {
            outcome = work => outcome,
            error = self.ended() => Err(error),
        }
    }

    /// Returns once all are gone, and so before their files go.
    pub async fn stop(self) {
        futures::future::join_all(self.running.into_iter().map(|(_, process)| process.kill())).await;
    }
}
