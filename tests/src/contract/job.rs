//! A lab that is up with a control plane, and the commands of its job.

use std::fs;

use serde_json::Value;

use crate::{Exit, Program, Shell, eventually, when};

const KEY: &str = "--key=job";

/// A lab that `playpen up` holds. Dropping it takes it down, also after a failure.
pub struct Job<'a>(&'a Shell);

impl<'a> Job<'a> {
    pub async fn up(shell: &'a Shell, options: &str) -> Self {
        let job = Self(shell);
        shell.script(&format!("playpen up {KEY} --lease 2h {options}")).await.success();
        job
    }

    /// Starts a script in its namespace, where kubectl leads to its control plane.
    pub fn start(&self, script: &str) -> Program {
        let script = format!("export KUBECONFIG=$PLAYPEN_KUBECONFIG\n{script}");
        self.0.start(&["playpen", "exec", KEY, "--", "bash", "-euo", "pipefail", "-c", &script])
    }

    pub async fn run(&self, script: &str) -> Exit {
        self.start(script).wait().await
    }

    /// Repeats a script until it succeeds, and gives its output.
    pub async fn until(&self, script: &str) -> String {
        eventually(script, async || when(self.run(script).await, |exit| exit.code == 0)).await.stdout
    }

    pub async fn apply(&self, object: Value) {
        fs::write(self.0.path("object.json"), object.to_string()).unwrap();
        self.run("kubectl apply --filename=object.json").await.success();
    }

    pub async fn down(self, options: &str) {
        self.0.script(&format!("playpen down {KEY} {options}")).await.success();
        std::mem::forget(self);
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        let report = "kubectl get nodes,pods,csr -A -o wide; kubectl get events -A | tail -n 20";
        let script = format!(
            r#"playpen exec {KEY} -- sh -c 'export KUBECONFIG=$PLAYPEN_KUBECONFIG; {report}'; playpen down {KEY}"#
        );
        // Its output is shown if the test has failed.
        self.0.start(&["timeout", "60", "sh", "-c", &script]).block();
    }
}
