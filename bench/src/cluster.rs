//! The way into the cluster of `hack/cluster`. No other kubeconfig is ever read.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::time::{Instant, sleep};

/// Where the chart is installed, and runner pods are.
pub const NAMESPACE: &str = "playpen";

/// The caller, who has no rights but those that the chart and the peers' Role give.
pub const USER: &str = "alice";

/// One whom the chart's values give a quota.
pub const LIMITED_USER: &str = "bob";

/// Bounds each wait for the cluster. Filling the largest pool on a busy machine takes longest.
pub const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub fn kubeconfig(state: &Path, user: &str) -> PathBuf {
    state.join(format!("{user}.kubeconfig"))
}

pub async fn connect(state: &Path, user: &str) -> Result<Client> {
    let path = kubeconfig(state, user);
    let file = Kubeconfig::read_from(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    // A refusal must fail the run, and not pass for a slow answer.
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// Repeats `attempt` until it succeeds, or fails with its last error.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(500)).await,
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}
