//! The backend's calls, as requests to the API server.

use std::{future::ready, sync::Arc};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use playpen_api::{
    Access, Invalid,
    claim::{self, ClaimSpec, ClaimStatus},
    labels,
    pool::PoolStatus,
};
use playpen_protocol::{Bind, control_plane};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    claim_feed,
    events::Events,
    fault,
    leadership::Election,
    nodes::{self, Nodes},
    notes::Notes,
    observe::{self, StoredPool},
    pod_template::{self, PodTemplate},
    swap_fault, watches,
};
use crate::{
    KubernetesConfig,
    autoscaling::JOBS_NOTE,
    backend::{Backend, Fault, NewPod, Notice, Outcome},
    cache::Cache,
    model::{Claim, Declaration, Meta, Note, Pinned, Pod, PodState, Pool, PoolFailures},
    runners::Runners,
};

pub(super) struct Kubernetes {
    client: Client,
    pods: Api<core::Pod>,
    claims: Api<claim::Claim>,
    pools: Api<StoredPool>,
    notes: Notes,
    nodes: Arc<Nodes>,
    cluster: KubernetesConfig,
    runners: Runners,
    owner: OwnerReference,
    /// This process's name in the Lease and in Events.
    identity: String,
    events: Events,
}

fn usable<T>(converted: Option<T>) -> Outcome<T> {
    converted.ok_or_else(|| Fault::Failed("the stored object is not as the operator writes them".into()))
}

fn preconditions(meta: &Meta, at_version: bool) -> DeleteParams {
    let resource_version = at_version.then(|| meta.version.to_string());
    DeleteParams::default().preconditions(Preconditions { uid: Some(meta.uid.clone()), resource_version })
}

impl Kubernetes {
    pub fn new(
        client: Client,
        namespace: &str,
        cluster: KubernetesConfig,
        runners: Runners,
        owner: OwnerReference,
        nodes: Arc<Nodes>,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "playpen".into());
        let identity = format!("{host}_{:08x}", rand::random::<u32>());
        Self {
            pods: Api::namespaced(client.clone(), namespace),
            claims: Api::namespaced(client.clone(), namespace),
            pools: Api::namespaced(client.clone(), namespace),
            notes: Notes { api: Api::namespaced(client.clone(), namespace), owner: owner.clone() },
            events: Events::new(client.clone(), namespace, &identity),
            client,
            nodes,
            cluster,
            runners,
            owner,
            identity,
        }
    }

    fn pod_template(&self) -> PodTemplate<'_> {
        PodTemplate { cluster: &self.cluster, runners: &self.runners, nodes: &self.nodes }
    }

    /// Merges `metadata` into a pod that has not changed since it was read. The rest of it is then known
    /// already, so the answer need not carry it.
    async fn swap_metadata(&self, pod: &Pod, mut metadata: Value) -> Outcome<Pod> {
        metadata["resourceVersion"] = pod.meta.version.to_string().into();
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let patched = self.pods.patch_metadata(&pod.meta.name, &PatchParams::default(), &patch).await;
        Ok(Pod { meta: usable(Meta::from_stored(&patched.map_err(swap_fault)?.metadata))?, ..pod.clone() })
    }
}

#[async_trait]
impl Backend for Kubernetes {
    async fn watch(&self, cache: Arc<Cache>, stop: CancellationToken) {
        // By our own label, since an upgrade may change the configured ones.
        let (all, runners) = (watcher::Config::default(), watcher::Config::default().labels(labels::POOL));
        let pods = watches::changes(self.pods.clone(), runners, observe::pod);
        let pools = watches::changes(self.pools.clone(), all.clone(), observe::declaration);
        let jobs = self.notes.watch(JOBS_NOTE);
        let types = self.cluster.endpoint_address_types.clone();
        let nodes =
            watches::changes(Api::all(self.client.clone()), all, move |node| nodes::observe(node, &types));
        let work = futures::future::join_all([
            pods.map(|change| cache.apply_pods(change)).for_each(ready).boxed(),
            claim_feed::run(&self.claims, &cache).boxed(),
            nodes.map(|change| cache.apply_nodes(self.nodes.record(change))).for_each(ready).boxed(),
            pools.map(|change| cache.apply_declarations(change)).for_each(ready).boxed(),
            jobs.map(|note| cache.apply_jobs(note.map(|note| note.text).as_deref())).for_each(ready).boxed(),
            self.events.publish().boxed(),
        ]);
        stop.run_until_cancelled(work).await;
    }

    async fn lead(
        &self,
        cache: Arc<Cache>,
        failures: watch::Receiver<PoolFailures>,
        resign: CancellationToken,
    ) {
        let leases = Api::namespaced(self.client.clone(), &self.cluster.namespace);
        Election::new(leases, &self.cluster.service_name, &self.identity)
            .run(&self.owner, &cache, failures, resign)
            .await;
    }

    fn announce(&self, notice: Notice) {
        self.events.announce(notice);
    }

    fn check_pool(&self, pool: &Pool) -> Result<(), Invalid> {
        self.pod_template().check(pool)
    }

    fn equip(&self, pool: Pool) -> Pool {
        let template = self.pod_template();
        Pool { template: template.hash(&pool), image: Some(template.image(&pool)), ..pool }
    }

    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> Outcome<()> {
        let stored = StoredPool {
            api_version: StoredPool::api_version(&()).into(),
            kind: StoredPool::kind(&()).into(),
            metadata: pool.meta.to_stored(),
            spec: Value::Null,
            status: json!(status),
        };
        self.pools
            .replace_status(&pool.meta.name, &PostParams::default(), &stored)
            .await
            .map(drop)
            .map_err(swap_fault)
    }

    async fn get_note(&self, name: &str) -> Outcome<Option<Note>> {
        self.notes.get(name).await
    }

    async fn put_note(&self, name: &str, read: Option<u64>, text: String) -> Outcome<()> {
        self.notes.put(name, read, text).await
    }

    async fn get_claim(&self, name: &str) -> Outcome<Option<Claim>> {
        self.claims
            .get_opt(name)
            .await
            .map_err(fault)?
            .map(|stored| usable(Claim::from_stored(stored)))
            .transpose()
    }

    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> Outcome<Claim> {
        let new = claim::Claim { status: Some(status.clone()), ..claim::Claim::new(name, spec.clone()) };
        match self.claims.create(&PostParams::default(), &new).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Err(Fault::Conflict),
            created => usable(Claim::from_stored(created.map_err(fault)?)),
        }
    }

    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> Outcome<Claim> {
        let next = claim::Claim { status: Some(status.clone()), ..claim.to_stored() };
        let stored = self.claims.replace(&claim.meta.name, &PostParams::default(), &next).await;
        usable(Claim::from_stored(stored.map_err(swap_fault)?))
    }

    async fn delete_claim(&self, claim: &Claim) -> Outcome<()> {
        self.claims
            .delete(&claim.meta.name, &preconditions(&claim.meta, true))
            .await
            .map(drop)
            .map_err(swap_fault)
    }

    async fn get_pod(&self, name: &str) -> Outcome<Option<Pod>> {
        Ok(self.pods.get_opt(name).await.map_err(fault)?.and_then(observe::pod))
    }

    async fn create_pod(&self, new: &NewPod) -> Outcome<Pod> {
        let pod =
            serde_json::from_value(self.pod_template().pod(new, &self.owner)).map_err(Fault::from_error)?;
        usable(observe::pod(self.pods.create(&PostParams::default(), &pod).await.map_err(fault)?))
    }

    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> Outcome<Pod> {
        Ok(Pod {
            pinned: Some(pinned.clone()),
            ..self.swap_metadata(pod, pod_template::pinning(pinned)).await?
        })
    }

    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> Outcome<Pod> {
        Ok(Pod {
            owner: Some(claim.into()),
            ..self.swap_metadata(pod, pod_template::claiming(claim, self.now())).await?
        })
    }

    async fn delete_pod(&self, pod: &Pod) -> Outcome<Option<Pod>> {
        let deleted = self.pods.delete(&pod.meta.name, &preconditions(&pod.meta, pod.owner.is_none())).await;
        Ok(deleted
            .map_err(swap_fault)?
            .left()
            .and_then(observe::pod)
            .filter(|pod| pod.state == PodState::Terminating))
    }

    async fn identify(&self, pod: &Pod, host: &str) -> Outcome<Pinned> {
        self.runners.identify(pod, host).await
    }

    async fn bind_runner(&self, pod: &Pod, bind: &Bind) -> Outcome<Access> {
        self.runners.bind(pod, bind).await
    }

    async fn bind_control_plane(
        &self,
        pod: &Pod,
        bind: &control_plane::Bind,
    ) -> Outcome<control_plane::AdminLogin> {
        self.runners.bind(pod, bind).await
    }
}
