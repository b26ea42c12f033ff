//! Elects the replica that runs the pools, with a Lease.
//!
//! Two leaders at once waste a few pods and harm nothing. The Lease is watched, so that a successor
//! starts as soon as a leader resigns, and it carries the leader's news of failing pools.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference},
};
use kube::{Api, ResourceExt, api::PostParams};
use playpen_api::labels::POOL_FAILURES;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{swap_fault, watches};
use crate::{backend::Fault, cache::Cache, model::PoolFailures};

/// How long a Lease must stand still, by a follower's own clock, before it takes over.
const LEASE_DURATION: Duration = Duration::from_secs(10);

/// How long a leader that cannot renew goes on leading.
const RENEW_DEADLINE: Duration = Duration::from_secs(7);

/// How often a leader renews, and how long one write may take.
const RENEW_PERIOD: Duration = Duration::from_secs(2);

const TICK: Duration = Duration::from_millis(500);

pub(super) struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The newest Lease that we know of, and when we learned of it.
    lease: Lease,
    seen_at: Instant,
    renewed_at: Option<Instant>,
}

fn version(lease: &Lease) -> u64 {
    lease.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl Election {
    pub fn new(leases: Api<Lease>, name: &str, identity: &str) -> Self {
        let (name, identity) = (name.to_owned(), identity.to_owned());
        Self { leases, name, identity, lease: Lease::default(), seen_at: Instant::now(), renewed_at: None }
    }

    pub async fn run(
        mut self,
        owner: &OwnerReference,
        cache: &Cache,
        failures: watch::Receiver<PoolFailures>,
        resign: CancellationToken,
    ) {
        let mut versions = watches::object(self.leases.clone(), &self.name);
        let mut listed = false;
        loop {
            tokio::select! {
                biased;
                () = resign.cancelled() => break,
                Some(lease) = versions.next() => {
                    listed = true;
                    self.observe(lease);
                }
                () = sleep(TICK) => {}
            }
            let news = failures.borrow().clone();
            let due = match self.holder() {
                Some(holder) if holder == self.identity => {
                    self.renewed_at.is_none_or(|at| at.elapsed() >= RENEW_PERIOD) || news != self.failures()
                }
                Some(_) => self.seen_at.elapsed() >= LEASE_DURATION,
                None => listed,
            };
            if due {
                self.write(Some(self.identity.clone()), &news, owner).await;
            }
            let leading = self.holds() && self.renewed_at.is_some_and(|at| at.elapsed() < RENEW_DEADLINE);
            if leading != cache.is_leading() {
                tracing::info!(leading, "leadership changed");
                cache.set_leading(leading);
            }
            if !leading {
                cache.set_failures(self.failures());
            }
        }
        cache.set_leading(false);
        if self.holds() {
            self.write(None, &self.failures(), owner).await;
        }
    }

    fn observe(&mut self, lease: Option<Lease>) {
        if lease.as_ref().is_none_or(|lease| version(lease) > version(&self.lease)) {
            (self.lease, self.seen_at) = (lease.unwrap_or_default(), Instant::now());
        }
    }

    fn holder(&self) -> Option<&str> {
        self.lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    fn holds(&self) -> bool {
        self.holder() == Some(&self.identity)
    }

    fn failures(&self) -> PoolFailures {
        self.lease
            .annotations()
            .get(POOL_FAILURES)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    async fn write(&mut self, holder: Option<String>, failures: &PoolFailures, owner: &OwnerReference) {
        let (mut lease, now, started) =
            (self.lease.clone(), Some(MicroTime(Timestamp::now())), Instant::now());
        lease.metadata.name = Some(self.name.clone());
        lease.metadata.owner_references = Some(vec![owner.clone()]);
        lease.annotations_mut().insert(POOL_FAILURES.into(), serde_json::json!(failures).to_string());
        let spec = lease.spec.get_or_insert_default();
        if !self.holds() {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.holder_identity, spec.renew_time) = (holder, now);
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();

        let params = PostParams::default();
        let written = timeout(RENEW_PERIOD, async {
            match version(&lease) {
                0 => self.leases.create(&params, &lease).await,
                _ => self.leases.replace(&self.name, &params, &lease).await,
            }
        });
        match written
            .await
            .map_or(Err(Fault::Failed("no answer".into())), |written| written.map_err(swap_fault))
        {
            Ok(lease) => {
                self.renewed_at = Some(started);
                self.observe(Some(lease));
            }
            // The watch should show who won, but it may have gone silent.
            Err(Fault::Conflict) => {
                if let Ok(Ok(lease)) = timeout(RENEW_PERIOD, self.leases.get_opt(&self.name)).await {
                    self.observe(lease);
                }
            }
            Err(Fault::Failed(cause)) => {
                tracing::warn!(cause, lease = self.name, "cannot write the Lease");
                sleep(TICK).await;
            }
        }
    }
}
