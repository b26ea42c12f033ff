//! One child runner, from its start to its end.

use std::{
    fs::DirBuilder, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf, process::Stdio,
    time::Duration,
};

use playpen_protocol::{LOCAL_VARIABLE, LocalLaunch, LocalReport, POD_UID_VARIABLE};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

/// How long a runner has to exit before it is killed.
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Bounds what a runner reports.
const MAX_REPORT_BYTES: u64 = 16 * 1024;

pub(super) struct Process {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The name and the value of the variable.
    pub spec: (&'static str, String),
    pub pod_uid: String,
    pub launch: LocalLaunch,
}

pub(super) enum Progress {
    Ready { tunnel_port: u16, control_address: SocketAddr },
    Failed(String),
}

impl Process {
    /// Runs the runner until `stop`, and returns once it and its files are gone.
    pub async fn supervise(self, stop: CancellationToken, report: impl Fn(Progress)) {
        match self.spawn() {
            Ok(mut child) => {
                // A runner exits when this closes, so it ends with the server even after SIGKILL.
                let lifeline = child.stdin.take();
                if let Some(reason) = stop.run_until_cancelled(follow(&mut child, &report)).await {
                    report(Progress::Failed(reason));
                }
                drop(lifeline);
                if timeout(EXIT_GRACE, child.wait()).await.is_err() {
                    let _ = child.kill().await;
                }
            }
            Err(error) => {
                report(Progress::Failed(format!("cannot start {}: {error}", self.program.display())))
            }
        }
        // A runner that was killed has not removed it.
        let _ = tokio::fs::remove_dir_all(&self.launch.work_dir).await;
        stop.cancelled().await;
    }

    fn spawn(&self) -> std::io::Result<Child> {
        DirBuilder::new().mode(0o700).create(&self.launch.work_dir)?;
        Command::new(&self.program)
            .arg("runner")
            .args(&self.arguments)
            .env(self.spec.0, &self.spec.1)
            .env(POD_UID_VARIABLE, &self.pod_uid)
            .env(LOCAL_VARIABLE, serde_json::to_string(&self.launch)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C goes to a terminal's whole group, and machines must outlive the cleanup that follows.
            .process_group(0)
            .spawn()
    }
}

/// Reports the runner's start, and returns why it ended.
async fn follow(child: &mut Child, report: &impl Fn(Progress)) -> String {
    if let Some(stdout) = child.stdout.as_mut() {
        let mut lines = BufReader::new(stdout.take(MAX_REPORT_BYTES)).lines();
        // If nothing more can be read, the exit status says why.
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok(LocalReport::Ready { tunnel_port, control_address }) => {
                    report(Progress::Ready { tunnel_port, control_address })
                }
                Ok(LocalReport::Failed(reason)) => return reason,
                _ => {}
            }
        }
    }
    match child.wait().await {
        Ok(status) => format!("the runner ended ({status})"),
        Err(error) => format!("cannot wait for the runner: {error}"),
    }
}
