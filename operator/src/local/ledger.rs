//! Pods, claims, pools and notes in memory, with the versions and preconditions that an API server would give them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use playpen_api::{
    Invalid,
    claim::{ClaimSpec, ClaimStatus},
    pool::{PoolSpec, PoolStatus},
};

use crate::{
    autoscaling::JOBS_NOTE,
    backend::{Change, Fault, NewPod, Outcome},
    model::{Claim, Declaration, Meta, Note, Pod, PodState},
};

/// A change to the ledger, in the order in which a watch must report them.
#[derive(Debug, Clone)]
pub(crate) enum Record {
    Pod(Change<Pod>),
    Claim(Change<Claim>),
    Pool(Box<Change<Declaration>>),
    /// The new text of the note of CI jobs.
    Jobs(String),
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub pods: BTreeMap<String, Pod>,
    pub claims: BTreeMap<String, Claim>,
    pub pools: BTreeMap<String, Declaration>,
    pub notes: BTreeMap<String, Note>,
    /// Changes that the ledger's owner has not passed on yet.
    pub records: Vec<Record>,
    pub version: u64,
}

impl Ledger {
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
    ) -> Outcome<Claim> {
        if self.claims.contains_key(name) {
            return Err(Fault::Conflict);
        }
        Ok(Claim { meta: self.new_meta(name, uid, now), spec: spec.clone(), status: status.clone() })
    }

    /// The next version of a claim that has not changed since it was read.
    pub fn next_claim(&mut self, read: &Claim, status: &ClaimStatus) -> Outcome<Claim> {
        self.claims.get(&read.meta.name).filter(|stored| stored.meta == read.meta).ok_or(Fault::Conflict)?;
        let meta = Meta { version: self.next_version(), ..read.meta.clone() };
        Ok(Claim { meta, spec: read.spec.clone(), status: status.clone() })
    }

    pub fn put_claim(&mut self, claim: Claim) -> Claim {
        self.claims.insert(claim.meta.name.clone(), claim.clone());
        self.records.push(Record::Claim(Change::Applied(claim.clone())));
        claim
    }

    pub fn remove_claim(&mut self, claim: Claim) {
        self.claims.remove(&claim.meta.name);
        self.records.push(Record::Claim(Change::Deleted(claim)));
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
    pub fn swap_pool(&mut self, read: &Declaration, status: &PoolStatus) -> Outcome<()> {
        self.pools.get(&read.meta.name).filter(|stored| stored.meta == read.meta).ok_or(Fault::Conflict)?;
        self.put_pool(Declaration { status: status.clone(), ..read.clone() });
        Ok(())
    }

    fn put_pool(&mut self, mut pool: Declaration) {
        pool.meta.version = self.next_version();
        self.pools.insert(pool.meta.name.clone(), pool.clone());
        self.records.push(Record::Pool(Change::Applied(pool).into()));
    }

    pub fn remove_pool(&mut self, name: &str) {
        self.records.extend(self.pools.remove(name).map(|pool| Record::Pool(Change::Deleted(pool).into())));
    }

    pub fn swap_note(&mut self, name: &str, read: Option<u64>, text: String) -> Outcome<()> {
        if self.notes.get(name).map(|note| note.version) != read {
            return Err(Fault::Conflict);
        }
        self.records.extend((name == JOBS_NOTE).then(|| Record::Jobs(text.clone())));
        let version = self.next_version();
        self.notes.insert(name.to_owned(), Note { version, text });
        Ok(())
    }

    pub fn create_pod(&mut self, new: &NewPod, uid: String, node: &str, now: Timestamp) -> Pod {
        let pod = Pod {
            meta: self.new_meta(&new.name, uid, now),
            pool: new.pool.name.clone(),
            resource_type: new.pool.resource_type(),
            kind: new.pool.kind(),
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
        self.records.push(Record::Pod(Change::Applied(pod.clone())));
        pod
    }

    /// Edits a pod, whatever its version. A pod that is terminating stays so.
    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) -> Outcome<Pod> {
        let mut pod = self.pods.get(name).ok_or(Fault::Conflict)?.clone();
        let terminating = pod.state == PodState::Terminating;
        edit(&mut pod);
        if terminating {
            pod.state = PodState::Terminating;
        }
        pod.meta.version = self.next_version();
        Ok(self.put_pod(pod))
    }

    /// Edits a pod that has not changed since it was read.
    pub fn swap_pod(&mut self, read: &Pod, edit: impl FnOnce(&mut Pod)) -> Outcome<Pod> {
        self.pods.get(&read.meta.name).filter(|stored| stored.meta == read.meta).ok_or(Fault::Conflict)?;
        self.edit_pod(&read.meta.name, edit)
    }

    /// Starts a pod's deletion, under the preconditions of `Backend::delete_pod`.
    pub fn terminate_pod(&mut self, read: &Pod) -> Outcome<Pod> {
        let terminate = |pod: &mut Pod| pod.state = PodState::Terminating;
        match read.owner {
            Some(_) => self.edit_pod(&read.meta.name, terminate),
            None => self.swap_pod(read, terminate),
        }
    }

    pub fn remove_pod(&mut self, name: &str) {
        if let Some(mut pod) = self.pods.remove(name) {
            pod.meta.version = self.next_version();
            self.records.push(Record::Pod(Change::Deleted(pod)));
        }
    }
}
