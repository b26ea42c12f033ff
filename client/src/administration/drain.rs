//! Empties a host, and removes it.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use playpen_api::{administration::RevokeRequest, claim::Claim};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::hosts::{Hosts, check_name, is_idle};
use crate::{Error, Result, retry::Retry};

/// How often a drain looks again.
const PERIOD: Duration = Duration::from_secs(2);

/// How to drain. The default moves the idle machines, and does not wait.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrainOptions {
    /// How long to wait for claims to end by themselves.
    pub timeout: Duration,
    /// Whether to end those that are left after that. Their holders get a 410 that says why.
    pub force: bool,
}

/// What a drain has done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Drained {
    /// Idle machines that were deleted, for their pools to start elsewhere.
    pub moved: usize,
    /// Claims that ended by themselves.
    pub finished: usize,
    /// Claims that it ended.
    pub forced: usize,
    /// Claims that are still live.
    pub remaining: usize,
}

impl Hosts {
    /// Cordons the host, moves its idle machines, and waits for its claims. `progress` is shown each look that finds one.
    pub async fn drain(
        &self,
        name: &str,
        options: &DrainOptions,
        mut progress: impl FnMut(&Drained),
    ) -> Result<Drained> {
        self.cordon(name).await?;
        let start = Instant::now();
        let mut drained = Drained::default();
        let mut seen = BTreeSet::new();
        let mut retry = Retry::default();
        let mut revoked = BTreeSet::new();
        loop {
            let (is_clear, claims) = match self.look(name, &mut drained).await {
                Ok(found) => found,
                Err(error) => {
                    self.client.pause(&mut retry, error).await?;
                    continue;
                }
            };
            seen.extend(claims.iter().map(ResourceExt::uid));
            drained.remaining = claims.len();
            retry = Retry::default();
            drained.finished = seen.len().saturating_sub(claims.len() + drained.forced);
            let left = options.timeout.saturating_sub(start.elapsed());
            if left.is_zero() && options.force && !claims.is_empty() {
                for claim in claims {
                    if !revoked.insert(claim.uid()) {
                        let name = claim.name_any();
                        let namespace = claim.namespace().unwrap_or_default();
                        return Err(Error::Administration(format!(
                            "the operator does not know claim {name} in namespace {namespace}; delete it with kubectl"
                        )));
                    }
                    let reason = Some(format!("host {name} was drained"));
                    self.client.revoke(&RevokeRequest::new(claim.name_any(), claim.uid(), reason)).await?;
                    drained.forced += 1;
                }
            } else if is_clear && (claims.is_empty() || left.is_zero()) {
                return Ok(drained);
            } else if is_clear {
                progress(&drained);
                sleep(PERIOD.min(left)).await;
            } else {
                sleep(PERIOD / 10).await;
            }
        }
    }

    /// Deletes the node and its idle machines, unless it has a live claim.
    pub async fn remove(&self, name: &str) -> Result<()> {
        check_name(name)?;
        let refuse = |count| {
            let remedy = format!("`playpen hosts drain {name}` waits for them, or ends them with --force");
            Err(Error::Administration(format!("host {name} has {count} live claim(s); {remedy}")))
        };
        if let count @ 1.. = self.claims(name).await?.len() {
            return refuse(count);
        }
        // One may have been made meanwhile.
        if let count @ 1.. = self.drain(name, &Default::default(), |_| {}).await?.remaining {
            return refuse(count);
        }
        self.client.ask("delete the node", self.nodes.delete(name, &DeleteParams::default())).await.map(drop)
    }

    /// Deletes the idle pods, and then lists the claims. So a request that wins the race for a pod is seen. The flag
    /// is false if a pod had changed, and may still be idle.
    async fn look(&self, name: &str, drained: &mut Drained) -> Result<(bool, Vec<Claim>)> {
        let mut is_clear = true;
        for pod in self.pods(Some(name)).await?.into_iter().filter(is_idle) {
            let pods = Api::<Pod>::namespaced(self.client.kubernetes(), &pod.namespace().unwrap_or_default());
            let unchanged = Preconditions { uid: pod.uid(), resource_version: pod.resource_version() };
            let parameters = DeleteParams::default().preconditions(unchanged);
            match self.client.ask("delete an idle pod", pods.delete(&pod.name_any(), &parameters)).await {
                Ok(_) => drained.moved += 1,
                Err(error) if matches!(error.code(), Some(404 | 409)) => is_clear = false,
                Err(error) => return Err(error),
            }
        }
        Ok((is_clear, self.claims(name).await?))
    }

    /// The live claims that have a machine on the node.
    async fn claims(&self, node: &str) -> Result<Vec<Claim>> {
        let claims = Api::<Claim>::all(self.client.kubernetes());
        let is_here = |claim: &Claim| {
            let live = claim.status.iter().filter(|status| !status.phase.has_ended());
            live.flat_map(|status| &status.members).any(|member| member.node_name == node)
        };
        Ok(self
            .client
            .ask("list the claims", claims.list(&ListParams::default()))
            .await?
            .into_iter()
            .filter(is_here)
            .collect())
    }
}
