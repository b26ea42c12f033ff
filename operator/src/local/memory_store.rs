//! Pods, claims, pools and notes in memory, with the versions and preconditions that an API server would give them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use playpen_api::{
    Invalid,
    claim::ClaimStatus,
    pool::{PoolSpec, PoolStatus},
};

use crate::{
    backend::{BackendError, BackendResult},
    model::{Change, Claim, ClaimSpec, Declaration, Event, JOBS_NOTE, Meta, NewPod, Note, Pod, PodState},
};

#[derive(Default)]
pub(crate) struct MemoryStore {
    pub pods: BTreeMap<String, Pod>,
    pub claims: BTreeMap<String, Claim>,
    pub pools: BTreeMap<String, Declaration>,
    pub notes: BTreeMap<String, Note>,
    /// Changes that its owner has not passed on yet, in order.
    pub events: Vec<Event>,
    pub version: u64,
}

impl MemoryStore {
    pub fn with_claims(claims: Vec<Claim>, first_version: u64) -> Self {
        let version = claims.iter().map(|claim| claim.meta.version).fold(first_version, u64::max);
        let claims = claims.into_iter().map(|claim| (claim.meta.name.clone(), claim)).collect();
        Self { claims, version, ..Self::default() }
    }

    fn next_version(&mut self) -> u64 {
        self.version = self.version.saturating_add(1);
        self.version
    }

    fn new_meta(&mut self, name: &str, uid: String, now: Timestamp) -> Meta {
        Meta { name: name.to_owned(), uid, version: self.next_version(), created_at: now }
    }

    /// The claim that a create would store. [`Self::put_claim`] stores it.
    pub fn new_claim(
        &mut self,
        (name, uid): (&str, String),
        spec: &ClaimSpec,
        status: &ClaimStatus,
        now: Timestamp,
    ) -> BackendResult<Claim> {
        if self.claims.contains_key(name) {
            return Err(BackendError::Conflict);
        }
        Ok(Claim { meta: self.new_meta(name, uid, now), spec: spec.clone(), status: status.clone() })
    }

    /// The next version of a claim that has not changed since it was read.
    pub fn next_claim(&mut self, read: &Claim, status: &ClaimStatus) -> BackendResult<Claim> {
        self.claims
            .get(&read.meta.name)
            .filter(|stored| stored.meta == read.meta)
            .ok_or(BackendError::Conflict)?;
        let meta = Meta { version: self.next_version(), ..read.meta.clone() };
        Ok(Claim { meta, spec: read.spec.clone(), status: status.clone() })
    }

    pub fn put_claim(&mut self, claim: Claim) -> Claim {
        self.claims.insert(claim.meta.name.clone(), claim.clone());
        self.events.push(Event::Claims(Change::Applied(claim.clone())));
        claim
    }

    pub fn remove_claim(&mut self, claim: Claim) {
        self.claims.remove(&claim.meta.name);
        self.events.push(Event::Claims(Change::Deleted(claim)));
    }

    /// Creates a pool, or gives it a new spec.
    pub fn declare(&mut self, name: &str, spec: Result<PoolSpec, Invalid>, now: Timestamp) {
        let pool = match self.pools.get(name) {
            Some(pool) if pool.spec == spec => return,
            Some(pool) => Declaration { generation: pool.generation + 1, spec, ..pool.clone() },
            None => {
                let meta = self.new_meta(name, format!("{name}-{}", self.version), now);
                Declaration { meta, generation: 1, spec, status: PoolStatus::default() }
            }
        };
        self.put_pool(pool);
    }

    /// Sets the status of a pool that has not changed since it was read.
    pub fn swap_pool(&mut self, read: &Declaration, status: &PoolStatus) -> BackendResult<()> {
        self.pools
            .get(&read.meta.name)
            .filter(|stored| stored.meta == read.meta)
            .ok_or(BackendError::Conflict)?;
        self.put_pool(Declaration { status: status.clone(), ..read.clone() });
        Ok(())
    }

    fn put_pool(&mut self, mut pool: Declaration) {
        pool.meta.version = self.next_version();
        self.pools.insert(pool.meta.name.clone(), pool.clone());
        self.events.push(Event::Declarations(Change::Applied(pool).into()));
    }

    pub fn remove_pool(&mut self, name: &str) {
        self.events
            .extend(self.pools.remove(name).map(|pool| Event::Declarations(Change::Deleted(pool).into())));
    }

    pub fn swap_note(&mut self, name: &str, read: Option<u64>, text: String) -> BackendResult<()> {
        if self.notes.get(name).map(|note| note.version) != read {
            return Err(BackendError::Conflict);
        }
        self.events.extend((name == JOBS_NOTE).then(|| Event::Jobs(Some(text.clone()))));
        let version = self.next_version();
        self.notes.insert(name.to_owned(), Note { version, text });
        Ok(())
    }

    pub fn create_pod(&mut self, new: &NewPod, uid: String, node: &str, now: Timestamp) -> Pod {
        let pod = Pod {
            meta: self.new_meta(&new.name, uid, now),
            pool: new.pool.name.clone(),
            kind: new.pool.kind,
            image: new.pool.image.clone(),
            template: new.pool.template.clone(),
            host_port: new.host_port,
            node: Some(node.to_owned()),
            control_address: None,
            state: PodState::Starting(None),
            pinned: None,
            owner: None,
        };
        self.put_pod(pod)
    }

    fn put_pod(&mut self, pod: Pod) -> Pod {
        self.pods.insert(pod.meta.name.clone(), pod.clone());
        self.events.push(Event::Pods(Change::Applied(pod.clone())));
        pod
    }

    /// Edits a pod, whatever its version. A pod that is terminating stays so.
    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) -> BackendResult<Pod> {
        let mut pod = self.pods.get(name).ok_or(BackendError::Conflict)?.clone();
        let terminating = pod.state == PodState::Terminating;
        edit(&mut pod);
        if terminating {
            pod.state = PodState::Terminating;
        }
        pod.meta.version = self.next_version();
        Ok(self.put_pod(pod))
    }

    /// Edits a pod that has not changed since it was read.
    pub fn swap_pod(&mut self, read: &Pod, edit: impl FnOnce(&mut Pod)) -> BackendResult<Pod> {
        self.pods
            .get(&read.meta.name)
            .filter(|stored| stored.meta == read.meta)
            .ok_or(BackendError::Conflict)?;
        self.edit_pod(&read.meta.name, edit)
    }

    /// Starts a pod's deletion, under the preconditions of `Backend::delete_pod`.
    pub fn terminate_pod(&mut self, read: &Pod) -> BackendResult<Pod> {
        let terminate = |pod: &mut Pod| pod.state = PodState::Terminating;
        match read.owner {
            Some(_) => self.edit_pod(&read.meta.name, terminate),
            None => self.swap_pod(read, terminate),
        }
    }

    pub fn remove_pod(&mut self, name: &str) {
        if let Some(mut pod) = self.pods.remove(name) {
            pod.meta.version = self.next_version();
            self.events.push(Event::Pods(Change::Deleted(pod)));
        }
    }
}
