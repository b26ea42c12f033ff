//! Holds callers to their quotas exactly, however many requests race on however many replicas.
//!
//! Each user or group that has a quota has an account for machines, and one for control planes: a note that lists
//! claims by UID. A claim is entered by compare-and-swap after it is created and before it takes a pod. Nothing is
//! written at a release. When an account seems full, or has gathered a batch of claims that seem to have ended, those
//! are read past the cache and struck off. That is safe because a UID never comes back, so no crash can leave an account
//! wrong.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use playpen_api::{Cause, ResourceType, claim::Phase};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, MutexGuard};

use super::{Caller, Quota};
use crate::{
    Refusal, RefusalKind,
    backend::{BackendError, BackendResult},
    model::{Claim, ClaimSpec, Owner},
    refusal::Decision,
    store::Store,
};

/// Accounts share this many locks.
const LOCKS: usize = 64;

/// Bounds the reads in flight for one account.
const MAX_READS: usize = 16;

/// How often a write is tried. Only other replicas contend for it.
const MAX_WRITES: usize = 16;

pub(crate) struct Accounts {
    store: Store,
    quotas: Vec<Quota>,
    locks: Vec<Mutex<()>>,
}

/// A caller's accounts, locked for one request. Safety does not need the lock, but without it every racing request
/// would create a claim and reserve a pod, only to give both up.
pub(crate) struct LockedAccounts<'a> {
    store: &'a Store,
    caller: &'a str,
    resource_type: ResourceType,
    quotas: Vec<Quota>,
    /// The accounts as [`check`](Self::check) has read them, for the first try at a write.
    checked: Vec<Versioned>,
    _lock: Option<MutexGuard<'a, ()>>,
}

/// An account, and the version of its note if there is one.
type Versioned = (Account, Option<u64>);

#[derive(Default, Serialize, Deserialize)]
struct Account {
    /// For people: the note's name is a hash.
    subject: String,
    claims: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    machines: usize,
}

fn digest(quota: &Quota) -> [u8; 32] {
    Sha256::digest(quota.subject.to_string()).into()
}

impl Accounts {
    pub fn new(store: Store, quotas: Vec<Quota>) -> Self {
        Self { store, quotas, locks: (0..LOCKS).map(|_| Mutex::new(())).collect() }
    }

    /// With no quota, this and all that is done with it cost nothing.
    pub async fn lock<'a>(&'a self, caller: &'a Caller, spec: &ClaimSpec) -> LockedAccounts<'a> {
        let quotas = Quota::binding(&self.quotas, caller);
        let _lock = match quotas.first() {
            Some(widest) => Some(self.locks[usize::from(digest(widest)[0]) % LOCKS].lock().await),
            None => None,
        };
        LockedAccounts {
            store: &self.store,
            caller: &caller.name,
            resource_type: spec.kind().resource_type(),
            quotas,
            checked: Vec::new(),
            _lock,
        }
    }
}

impl Account {
    fn enter(&mut self, claim: &Claim) {
        self.claims.insert(
            claim.meta.uid.clone(),
            Entry { name: claim.meta.name.clone(), machines: claim.spec.size() },
        );
    }

    fn held(&self) -> usize {
        self.claims.values().fold(0, |sum, entry| sum.saturating_add(entry.machines))
    }
}

impl LockedAccounts<'_> {
    /// Whether there is room for a new claim. It reserves none.
    pub async fn check(&mut self, spec: &ClaimSpec) -> Decision {
        for quota in &self.quotas {
            let (mut account, version) = self.store.read_note(&self.note_name(quota)).await?;
            if let Err(refusal) = self.make_room(&mut account, quota, spec.size()).await? {
                return Ok(Err(refusal));
            }
            self.checked.push((account, version));
        }
        Ok(Ok(()))
    }

    /// Enters the claim in every account, if it is not there yet. After a refusal, delete the claim.
    pub async fn charge(mut self, claim: &Claim) -> Decision {
        let mut checked = std::mem::take(&mut self.checked).into_iter();
        for quota in &self.quotas {
            if let Err(refusal) = self.charge_to(quota, claim, checked.next()).await? {
                return Ok(Err(refusal));
            }
        }
        Ok(Ok(()))
    }

    fn noun(&self) -> &'static str {
        if self.resource_type == ResourceType::ControlPlane { "control plane" } else { "machine" }
    }

    fn note_name(&self, quota: &Quota) -> String {
        format!("playpen-{}-quota-{}", self.noun().replace(' ', "-"), hex::encode(&digest(quota)[..16]))
    }

    async fn charge_to(&self, quota: &Quota, claim: &Claim, mut known: Option<Versioned>) -> Decision {
        let name = self.note_name(quota);
        for _ in 0..MAX_WRITES {
            let (mut account, version) = match known.take() {
                Some(known) => known,
                None => self.store.read_note(&name).await?,
            };
            if account.claims.contains_key(&claim.meta.uid) {
                return Ok(Ok(()));
            }
            if let Some(batch) = self.sort(&account).1.get(..MAX_READS) {
                self.strike_ended(&mut account, batch).await?;
            }
            if let Err(refusal) = self.make_room(&mut account, quota, claim.spec.size()).await? {
                return Ok(Err(refusal));
            }
            account.subject = quota.subject.to_string();
            account.enter(claim);
            match self.store.write_note(&name, version, &account).await {
                Err(BackendError::Conflict) => {}
                written => return written.map(Ok),
            }
        }
        Err(BackendError::Conflict)
    }

    async fn make_room(&self, account: &mut Account, quota: &Quota, machines: usize) -> Decision {
        // The caller may have claims from before there was a quota.
        let own = self.store.indexes.inventory.claims_of(self.caller);
        let bound = own.iter().filter(|claim| {
            claim.status.phase == Phase::Bound && claim.spec.kind().resource_type() == self.resource_type
        });
        bound.for_each(|claim| account.enter(claim));
        if account.held().saturating_add(machines) <= quota.machines {
            return Ok(Ok(()));
        }

        // The cache may lag, but those that it shows live need reading only on the way to a refusal.
        let (live, ended) = self.sort(account);
        let mut batches = ended.chunks(MAX_READS).chain(live.chunks(MAX_READS));
        while account.held().saturating_add(machines) > quota.machines {
            let Some(batch) = batches.next() else {
                return Ok(Err(over(quota, self.noun(), account.held(), machines)));
            };
            self.strike_ended(account, batch).await?;
        }
        Ok(Ok(()))
    }

    /// The account's claims that the cache shows live, and the others.
    fn sort(&self, account: &Account) -> (Vec<Owner>, Vec<Owner>) {
        let claims =
            account.claims.iter().map(|(uid, entry)| Owner { name: entry.name.clone(), uid: uid.clone() });
        claims.partition(|entered| is_live(entered, self.store.indexes.inventory.claim(&entered.name)))
    }

    async fn strike_ended(&self, account: &mut Account, batch: &[Owner]) -> BackendResult<()> {
        let claims = try_join_all(batch.iter().map(|entered| self.store.read_claim(&entered.name))).await?;
        for (entered, claim) in batch.iter().zip(claims) {
            if !is_live(entered, claim) {
                account.claims.remove(&entered.uid);
            }
        }
        Ok(())
    }
}

fn is_live(entered: &Owner, claim: Option<Arc<Claim>>) -> bool {
    claim.is_some_and(|claim| claim.meta.uid == entered.uid && !claim.status.phase.has_ended())
}

fn over(quota: &Quota, noun: &str, held: usize, asked: usize) -> Refusal {
    let subject = &quota.subject;
    let limit = quota.machines;
    let remedy =
        if asked > limit { "an administrator can raise it in --quotas" } else { "release some first" };
    let message = format!(
        "over quota: {subject} may hold {limit} {noun}(s) at once, holds or waits for {held}, and asks for {asked}; {remedy}"
    );
    RefusalKind::Forbidden.because(message).with(Cause::OverQuota { limit })
}
