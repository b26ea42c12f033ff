//! Elects the replica that runs the pools. `kube-lease-manager` holds the Lease.
//!
//! Two leaders at once waste a few pods and harm nothing. That library polls, and gives its calls no deadline. So the Lease
//! is watched too, and the contest starts afresh when it falls vacant or stands still. A successor then starts as soon as a
//! leader resigns, and a call that hangs holds nobody up. The Lease also carries the leader's news of failing pools.

use std::{convert::Infallible, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use kube_lease_manager::{LeaseCreateMode, LeaseManager, LeaseManagerBuilder};
use playpen_api::labels::POOL_FAILURES;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    calls::{describe, in_time},
    watches,
};
use crate::{
    backend::Feed,
    model::{Event, PoolFailures},
};

/// How long after its last renewal a Lease may be taken.
const LEASE_SECONDS: u64 = 10;

/// How long before that its holder renews it.
const GRACE_SECONDS: u64 = 7;

/// A Lease that has not changed for this long has neither a live holder nor a contender that gets through.
const STANDSTILL: Duration = Duration::from_secs(LEASE_SECONDS + 2);

/// How long a replica that is shutting down tries to hand the Lease over.
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Election<'a> {
    pub client: Client,
    pub namespace: &'a str,
    pub name: &'a str,
    pub identity: &'a str,
    pub owner: &'a OwnerReference,
}

impl Election<'_> {
    pub async fn run(&self, feed: &Feed, failures: watch::Receiver<PoolFailures>, resign: CancellationToken) {
        let leading = watch::Sender::new(false);
        let set_leading = |is_leading| {
            if leading.send_if_modified(|was| std::mem::replace(was, is_leading) != is_leading) {
                tracing::info!(leading = is_leading, "leadership changed");
                feed(Event::Leading(is_leading));
            }
        };
        let mut versions = watches::object(self.leases(), self.name).inspect(|lease| {
            if !*leading.borrow() {
                feed(Event::Failures(lease.as_ref().and_then(failures_in).unwrap_or_default()));
            }
        });
        let elect = async {
            loop {
                let contest = async {
                    let Err(cause) = self.contend(&set_leading).await;
                    tracing::warn!(cause, lease = self.name, "cannot contend for the Lease");
                    set_leading(false);
                    sleep(watches::RETRY_DELAY).await;
                };
                tokio::select! {
                    () = contest => {}
                    () = vacancy_or_standstill(&mut versions) => set_leading(false),
                }
            }
        };
        tokio::select! {
            () = resign.cancelled() => {}
            () = self.publish(failures, leading.subscribe()) => {}
            () = elect => {}
        }
        set_leading(false);
        // If this fails, the Lease runs out.
        let _ = timeout(RESIGN_TIMEOUT, async { self.manager().await?.release().await }).await;
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    async fn manager(&self) -> kube_lease_manager::Result<LeaseManager> {
        LeaseManagerBuilder::new(self.client.clone(), self.name)
            .with_namespace(self.namespace)
            .with_identity(self.identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS)
            .with_create_mode(LeaseCreateMode::UseExistent)
            .build()
            .await
    }

    async fn contend(&self, set_leading: &impl Fn(bool)) -> Result<Infallible, String> {
        // The library would make it without the owner by which an uninstall removes it.
        let mut lease = Lease::default();
        lease.metadata.name = Some(self.name.into());
        lease.metadata.owner_references = Some(vec![self.owner.clone()]);
        match in_time(self.leases().create(&PostParams::default(), &lease)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created.map_err(describe)?),
        }
        let manager = self.manager().await.map_err(|error| error.to_string())?;
        loop {
            set_leading(manager.changed().await.map_err(|error| error.to_string())?);
        }
    }

    /// Keeps the failures on the Lease while this replica leads.
    async fn publish(&self, mut failures: watch::Receiver<PoolFailures>, mut leading: watch::Receiver<bool>) {
        loop {
            let news = json!(*failures.borrow_and_update()).to_string();
            let patch = Patch::Merge(json!({"metadata": {"annotations": {POOL_FAILURES: news}}}));
            let is_leading = *leading.borrow_and_update();
            if is_leading
                && in_time(self.leases().patch(self.name, &PatchParams::default(), &patch)).await.is_err()
            {
                // The contest says what is wrong with the Lease.
                sleep(watches::RETRY_DELAY).await;
                continue;
            }
            tokio::select! {
                Ok(()) = failures.changed() => {}
                _ = leading.changed() => {}
            }
        }
    }
}

fn failures_in(lease: &Lease) -> Option<PoolFailures> {
    serde_json::from_str(lease.annotations().get(POOL_FAILURES)?).ok()
}

async fn vacancy_or_standstill(versions: &mut (impl Stream<Item = Option<Lease>> + Unpin)) {
    while let Ok(Some(Some(lease))) = timeout(STANDSTILL, versions.next()).await {
        if lease.spec.and_then(|spec| spec.holder_identity).is_none() {
            return;
        }
    }
}
