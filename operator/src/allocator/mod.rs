//! Alloc, renew and dealloc. Every replica serves them all.
//!
//! A request may be dropped at any await, as it is when its caller hangs up. That is a crash like any
//! other: a repeat of the request finishes the work, or the reconciler undoes it.

mod admission;
mod alloc;
mod binding;
mod lease;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use playpen_api::claim::Phase;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

pub(crate) use self::alloc::MayHold;
use crate::{Config, Refusal, RefusalKind, model::Claim, store::Store, tenants::Accounts};

/// How often one request starts over after losing a race, before it leaves that to its caller.
const MAX_ATTEMPTS: usize = 16;

/// The longest that a request is held. The API server's proxy gives up at 60 s.
pub(crate) const MAX_HOLD: Duration = Duration::from_secs(40);

/// How long a Pending claim outlives the last sign of its caller.
pub(crate) const PENDING_GRACE: Duration = Duration::from_secs(20);

/// Keys share this many locks. Two that collide cost each other one write's time.
const CREATE_LOCKS: usize = 256;

pub(crate) struct Allocator {
    pub store: Store,
    pub config: Config,
    /// Once cancelled, waiters are answered at once, so that they ask another replica.
    pub draining: CancellationToken,
    accounts: Accounts,
    create_locks: Vec<Mutex<()>>,
}

impl Allocator {
    pub fn new(store: Store, config: Config) -> Self {
        let accounts = Accounts::new(store.clone(), config.quotas.clone());
        let create_locks = (0..CREATE_LOCKS).map(|_| Mutex::new(())).collect();
        Self { store, config, draining: CancellationToken::new(), accounts, create_locks }
    }

    /// Makes copies of a request create their claim one at a time. Safety does not need it, but each
    /// would otherwise reserve a pod of its own, and the last would find the pool empty.
    async fn lock_creation(&self, claim: &str) -> MutexGuard<'_, ()> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(claim);
        self.create_locks[hash as usize % CREATE_LOCKS].lock().await
    }
}

/// The 410 for a claim that has ended.
fn gone(claim: &Claim) -> Refusal {
    let (lost, new) = match (claim.spec.kubernetes_version, claim.spec.size()) {
        (Some(_), _) => ("the control plane was lost", "a blank control plane"),
        (None, 1) => ("the machine was lost", "a blank machine"),
        (None, _) => ("a machine was lost, and with it the others", "blank machines"),
    };
    let what = match claim.status.phase {
        Phase::Expired => "the claim expired",
        Phase::Lost if claim.status.members.is_empty() => "the wait is over",
        Phase::Lost => lost,
        _ => "the claim ended",
    };
    let reason = claim.status.reason.as_deref().unwrap_or("it was released");
    RefusalKind::Gone.because(format!("{what}: {reason}; dealloc this key, or use another, to get {new}"))
}
