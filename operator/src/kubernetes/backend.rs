//! The backend's calls, as requests to the API server.

use std::{future::ready, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, future::join3, stream};
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::watcher,
};
use playpen_api::{
    Invalid,
    claim::{self, ClaimStatus},
    labels,
    pool::PoolStatus,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    calls::{call_error, swap_error},
    claim_feed,
    events::Events,
    leadership::Election,
    nodes::{self, Nodes},
    notes::Notes,
    observe::{self, StoredPool},
    pods::template::{self, PodTemplate},
    watches,
};
use crate::{
    KubernetesConfig,
    backend::{Backend, BackendError, BackendResult, Feed, Notice},
    model::{
        Claim, ClaimSpec, Declaration, Event, JOBS_NOTE, Meta, NewPod, Note, Pinned, Pod, PodState, Pool,
        PoolFailures,
    },
    runners::RunnerSpecs,
};

pub(super) struct Kubernetes {
    client: Client,
    pods: Api<core::Pod>,
    claims: Api<claim::Claim>,
    pools: Api<StoredPool>,
    notes: Notes,
    nodes: Arc<Nodes>,
    cluster: KubernetesConfig,
    specs: RunnerSpecs,
    owner: OwnerReference,
    /// This process's name in the Lease and in Events.
    identity: String,
    events: Events,
}

fn usable<T>(converted: Option<T>) -> BackendResult<T> {
    converted
        .ok_or_else(|| BackendError::Failed("the stored object is not as the operator writes them".into()))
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
        specs: RunnerSpecs,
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
            specs,
            owner,
            identity,
        }
    }

    fn pod_template(&self) -> PodTemplate<'_> {
        PodTemplate { cluster: &self.cluster, specs: &self.specs, nodes: &self.nodes }
    }

    /// Merges `metadata` into a pod that has not changed since it was read. The rest of it is then known
    /// already, so the answer need not carry it.
    async fn swap_metadata(&self, pod: &Pod, mut metadata: Value) -> BackendResult<Pod> {
        metadata["resourceVersion"] = pod.meta.version.to_string().into();
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let patched = self.pods.patch_metadata(&pod.meta.name, &PatchParams::default(), &patch).await;
        Ok(Pod { meta: usable(Meta::from_stored(&patched.map_err(swap_error)?.metadata))?, ..pod.clone() })
    }
}

#[async_trait]
impl Backend for Kubernetes {
    async fn watch(&self, feed: Feed, stop: CancellationToken) {
        // By our own label, since an upgrade may change the configured ones.
        let all = watcher::Config::default();
        let runners = watcher::Config::default().labels(labels::POOL);
        let pods = watches::changes(self.pods.clone(), runners, observe::pod);
        let pools = watches::changes(self.pools.clone(), all.clone(), observe::declaration);
        let jobs = self.notes.watch(JOBS_NOTE);
        let types = self.cluster.endpoint_address_types.clone();
        let nodes =
            watches::changes(Api::all(self.client.clone()), all, move |node| nodes::observe(node, &types));
        let events = stream::select_all([
            pods.map(Event::Pods).boxed(),
            nodes.map(|change| Event::Nodes(self.nodes.record(change))).boxed(),
            pools.map(|change| Event::Declarations(change.into())).boxed(),
            jobs.map(|note| Event::Jobs(note.map(|note| note.text))).boxed(),
        ]);
        let report = events.map(&*feed).for_each(ready);
        stop.run_until_cancelled(join3(report, claim_feed::run(&self.claims, &feed), self.events.publish()))
            .await;
    }

    async fn lead(&self, feed: Feed, failures: watch::Receiver<PoolFailures>, resign: CancellationToken) {
        let election = Election {
            client: self.client.clone(),
            namespace: &self.cluster.namespace,
            name: &self.cluster.service_name,
            identity: &self.identity,
            owner: &self.owner,
        };
        election.run(&feed, failures, resign).await;
    }

    fn announce(&self, notice: Notice) {
        self.events.announce(notice);
    }

    fn check_pool(&self, pool: &Pool) -> Result<(), Invalid> {
        self.pod_template().check(pool)
    }

    fn with_template(&self, pool: Pool) -> Pool {
        let template = self.pod_template();
        Pool { template: template.hash(&pool), image: Some(template.image(&pool)), ..pool }
    }

    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> BackendResult<()> {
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
            .map_err(swap_error)
    }

    async fn get_note(&self, name: &str) -> BackendResult<Option<Note>> {
        self.notes.get(name).await
    }

    async fn put_note(&self, name: &str, read: Option<u64>, text: String) -> BackendResult<()> {
        self.notes.put(name, read, text).await
    }

    async fn get_claim(&self, name: &str) -> BackendResult<Option<Claim>> {
        self.claims
            .get_opt(name)
            .await
            .map_err(call_error)?
            .map(|stored| usable(Claim::from_stored(stored)))
            .transpose()
    }

    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> BackendResult<Claim> {
        let new = claim::Claim { status: Some(status.clone()), ..claim::Claim::new(name, spec.to_stored()) };
        match self.claims.create(&PostParams::default(), &new).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Err(BackendError::Conflict),
            created => usable(Claim::from_stored(created.map_err(call_error)?)),
        }
    }

    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> BackendResult<Claim> {
        let next = claim::Claim { status: Some(status.clone()), ..claim.to_stored() };
        let stored = self.claims.replace(&claim.meta.name, &PostParams::default(), &next).await;
        usable(Claim::from_stored(stored.map_err(swap_error)?))
    }

    async fn delete_claim(&self, claim: &Claim) -> BackendResult<()> {
        self.claims
            .delete(&claim.meta.name, &preconditions(&claim.meta, true))
            .await
            .map(drop)
            .map_err(swap_error)
    }

    async fn get_pod(&self, name: &str) -> BackendResult<Option<Pod>> {
        Ok(self.pods.get_opt(name).await.map_err(call_error)?.and_then(observe::pod))
    }

    async fn create_pod(&self, new: &NewPod) -> BackendResult<Pod> {
        let pod = serde_json::from_value(self.pod_template().pod(new, &self.owner))
            .map_err(BackendError::from_error)?;
        usable(observe::pod(self.pods.create(&PostParams::default(), &pod).await.map_err(call_error)?))
    }

    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> BackendResult<Pod> {
        Ok(Pod { pinned: Some(pinned.clone()), ..self.swap_metadata(pod, template::pinning(pinned)).await? })
    }

    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> BackendResult<Pod> {
        Ok(Pod {
            owner: Some(claim.into()),
            ..self.swap_metadata(pod, template::claiming(claim, self.now())).await?
        })
    }

    async fn delete_pod(&self, pod: &Pod) -> BackendResult<Option<Pod>> {
        let deleted = self.pods.delete(&pod.meta.name, &preconditions(&pod.meta, pod.owner.is_none())).await;
        Ok(deleted
            .map_err(swap_error)?
            .left()
            .and_then(observe::pod)
            .filter(|pod| pod.state == PodState::Terminating))
    }
}
