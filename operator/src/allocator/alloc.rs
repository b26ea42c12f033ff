//! One alloc request, as a loop that looks at the claim and takes the next step.
//!
//! | The claim | The step |
//! |---|---|
//! | does not exist | create it, naming all its pods or joining the queue |
//! | is Pending, and new to this request | charge it to its caller's quotas, if there are any |
//! | waits | name all its pods, once enough are ready for it and those ahead |
//! | names pods | make each name it, tell the runners, record Bound: see `binding.rs` |
//! | is Bound | ask the runners for the answer again |
//! | has ended | refuse, or finish its release and start anew |
//!
//! Each write is a compare-and-swap, and a lost race means reading the claim again. So the usual case
//! is three writes and no read, and any number of copies of a request can run at once. Only a request
//! in progress ever takes a pod, which is why a waiter that has stopped asking gets none.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use playpen_api::{
    Allocation, Cause, Invalid,
    claim::{ClaimStatus, Phase},
};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    binding::{Binder, Binding, Replay},
    limits::{MAX_ATTEMPTS, MAX_HOLD, PENDING_GRACE, check_size},
    refusals::not_ready,
    request::{AdmittedAlloc, NewClaim},
};
use crate::{
    Config, Refusal, RefusalKind,
    backend::{BackendError, BackendResult},
    index::{Place, Reservation},
    model::{Claim, ClaimSpec, Need, Pool, after},
    refusal::Decision,
    runners::RunnerControl,
    store::Store,
    tenants::Accounts,
};

/// How often a waiter looks around when nothing wakes it, as when those ahead of it lapse or its pool is deleted.
const WAITER_TICK: Duration = Duration::from_secs(1);

/// Keys share this many locks. Two that collide cost each other one write's time.
const CREATE_LOCKS: usize = 256;

/// Asked before a request is held open to wait.
pub(crate) type MayHold<'a> = &'a (dyn Fn() -> bool + Sync);

pub(crate) struct Allocator {
    store: Store,
    config: Arc<Config>,
    binder: Binder,
    accounts: Accounts,
    create_locks: Vec<Mutex<()>>,
    /// Once cancelled, waiters are answered at once, so that they ask another replica.
    draining: CancellationToken,
}

impl Allocator {
    pub fn new(
        store: Store,
        runners: Arc<dyn RunnerControl>,
        config: Arc<Config>,
        draining: CancellationToken,
    ) -> Self {
        Self {
            binder: Binder { store: store.clone(), runners, config: config.clone() },
            accounts: Accounts::new(store.clone(), config.quotas.clone()),
            create_locks: (0..CREATE_LOCKS).map(|_| Mutex::new(())).collect(),
            store,
            config,
            draining,
        }
    }

    /// A request that `may_hold` turns down keeps its place in the queue, but is answered at once.
    pub async fn alloc(
        &self,
        admitted: &AdmittedAlloc<'_>,
        may_hold: MayHold<'_>,
    ) -> Result<Allocation, Refusal> {
        let wait = admitted.request.wait_seconds.filter(|seconds| *seconds > 0);
        let mut attempt = Attempt {
            allocator: self,
            store: &self.store,
            admitted,
            hold_until: wait
                .map(|seconds| Instant::now() + Duration::from_secs(seconds.into()).min(MAX_HOLD)),
            may_hold,
            queued_at: self.store.now(),
            state: State::Unclaimed,
        };
        let mut claim = None;
        let mut setbacks = 0;
        while setbacks < MAX_ATTEMPTS {
            claim = match attempt.step(claim).await {
                Ok(Step::Granted(allocation)) => return Ok(*allocation),
                Ok(Step::Refused(refusal)) => return Err(refusal),
                Ok(Step::Next(claim)) => claim,
                Ok(Step::Again(claim)) => {
                    setbacks += 1;
                    claim
                }
                Err(BackendError::Conflict) => {
                    setbacks += 1;
                    self.store.read_claim(&admitted.name).await?
                }
                Err(error) => return Err(error.into()),
            };
        }
        Err(BackendError::Conflict.into())
    }

    /// Refuses what `alloc` would refuse for good or for a quota, and changes nothing.
    pub async fn dry_run(&self, admitted: &AdmittedAlloc<'_>) -> Result<(), Refusal> {
        match self.store.read_claim(&admitted.name).await? {
            Some(claim) if claim.status.phase != Phase::Released => admitted.check_repeat(&claim),
            _ => {
                let NewClaim { spec, .. } = admitted.new_claim.as_ref().map_err(Refusal::clone)?;
                self.accounts.lock(admitted.caller, spec).await.check(spec).await?
            }
        }
    }

    /// Makes copies of a request create their claim one at a time. Safety does not need it, but each
    /// would otherwise reserve a pod of its own, and the last would find the pool empty.
    async fn lock_creation(&self, claim: &str) -> MutexGuard<'_, ()> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(claim);
        self.create_locks[hash as usize % CREATE_LOCKS].lock().await
    }

    /// The pools of a claim that exists, unless one has since been deleted or become too small for it.
    fn pools_of(&self, spec: &ClaimSpec) -> Result<Vec<Pool>, Invalid> {
        let all = self.store.indexes.pools.all();
        let find = |Need { pool: name, kind, .. }| {
            let pool = all.iter().find(|pool| pool.name == name && pool.kind == kind);
            pool.cloned().ok_or_else(|| Invalid::new(format!("{name} has been deleted")).at("pool"))
        };
        let pools: Vec<_> = spec.needs().into_iter().map(find).collect::<Result<_, _>>()?;
        check_size(&pools, spec, self.store.indexes.inventory.node_count(), &self.config)?;
        Ok(pools)
    }
}

/// What a request knows of its key's claim.
#[derive(PartialEq, Eq)]
enum State {
    /// It has seen none that is live, and would join a queue at its end.
    Unclaimed,
    /// It has seen a live one. If that goes, somebody has withdrawn it.
    Claimed,
    /// The same, and the claim with this UID is known to be within its quotas.
    Charged(String),
    /// It has deleted one whose bind failed, and makes it anew in its old place.
    Undone,
}

enum Step {
    Granted(Box<Allocation>),
    Refused(Refusal),
    /// Go on from this state of the claim.
    Next(Option<Arc<Claim>>),
    /// The same, after a try that came to nothing.
    Again(Option<Arc<Claim>>),
}

struct Attempt<'a> {
    allocator: &'a Allocator,
    store: &'a Store,
    admitted: &'a AdmittedAlloc<'a>,
    /// Until when to wait for a machine. `None` if the caller did not ask to wait.
    hold_until: Option<Instant>,
    may_hold: MayHold<'a>,
    /// Kept here so that a claim that this request has to undo comes back in its old place.
    queued_at: Timestamp,
    state: State,
}

impl Attempt<'_> {
    async fn step(&mut self, claim: Option<Arc<Claim>>) -> BackendResult<Step> {
        let is_live = claim.as_ref().is_some_and(|claim| claim.status.phase != Phase::Released);
        match self.state {
            State::Claimed | State::Charged(_) if !is_live => {
                // Going on would hand a machine to a key whose dealloc has been answered.
                let message =
                    "the claim was withdrawn while this request was in progress; repeat the request";
                return Ok(Step::Refused(RefusalKind::ServiceUnavailable.because(message)));
            }
            State::Unclaimed | State::Undone if is_live => self.state = State::Claimed,
            _ => {}
        }
        let Some(claim) = claim else { return self.create().await };
        if let Err(refusal) = self.admitted.check_repeat(&claim) {
            return Ok(Step::Refused(refusal));
        }
        match claim.status.phase {
            Phase::Pending => self.advance(claim).await,
            Phase::Bound if !claim.status.members.is_empty() => {
                Ok(match self.allocator.binder.replay(&claim, self.admitted.layout()).await? {
                    Replay::Answer(allocation) => Step::Granted(allocation),
                    Replay::Changed(claim) => Step::Again(Some(claim)),
                })
            }
            _ => self.store.delete_claim(&claim).await.map(|()| Step::Again(None)),
        }
    }

    async fn create(&mut self) -> BackendResult<Step> {
        let Self { allocator, admitted, store, .. } = *self;
        let NewClaim { pools, spec } = match &admitted.new_claim {
            Ok(new_claim) => new_claim,
            Err(refusal) => return self.unless_claimed(|| refusal.clone()).await,
        };
        let inventory = &store.indexes.inventory;
        let mut accounts = allocator.accounts.lock(admitted.caller, spec).await;
        let creating = allocator.lock_creation(&admitted.name).await;
        // An answer must not come from a cached claim: another replica may have released it.
        if inventory.claim(&admitted.name).is_some() {
            drop((accounts, creating));
            return Ok(Step::Again(store.read_claim(&admitted.name).await?));
        }
        if let Err(refusal) = accounts.check(spec).await? {
            drop((accounts, creating));
            return self.unless_claimed(|| refusal).await;
        }
        let (place, limit) = match self.state {
            State::Undone => (Some(self.place()), usize::MAX),
            _ => (None, allocator.config.max_waiting),
        };
        let reserved = inventory.reserve(pools, spec, place.as_ref(), store.now());
        let is_to_queue = reserved.is_none() && self.hold_until.is_some();
        let slot = is_to_queue.then(|| inventory.join_queue(spec, limit, store.now())).flatten();
        if reserved.is_none() && slot.is_none() {
            drop((accounts, creating));
            return self.unless_claimed(|| self.turn_away(pools, spec)).await;
        }
        let claim = store.create_claim(&admitted.name, spec, &self.pending(reserved.as_ref())).await?;
        drop((reserved, slot));
        let decision = accounts.charge(&claim).await;
        self.after_charge(claim, decision).await
    }

    /// Refuses to make a claim. The key may have one already, from when the pools were otherwise, or through a
    /// replica whose write has not reached us.
    async fn unless_claimed(&self, refusal: impl FnOnce() -> Refusal) -> BackendResult<Step> {
        Ok(match self.store.read_claim(&self.admitted.name).await? {
            Some(claim) => Step::Again(Some(claim)),
            None => Step::Refused(refusal()),
        })
    }

    /// For a newcomer that gets neither pods nor a place in the queue.
    fn turn_away(&self, pools: &[Pool], spec: &ClaimSpec) -> Refusal {
        match self.hold_until {
            None => self
                .not_ready(pools, spec, "set waitSeconds, or --wait, to join the queue")
                .with(Cause::NoMachineReady),
            Some(_) => RefusalKind::TooManyRequests.because(format!(
                "the queue of pool {} is full, at {}; repeat the request later",
                Vec::from_iter(pools.iter().map(|pool| pool.name.as_str())).join(" or "),
                self.allocator.config.max_waiting
            )),
        }
    }

    /// Takes a Pending claim one step further.
    async fn advance(&mut self, claim: Arc<Claim>) -> BackendResult<Step> {
        self.queued_at = claim.status.since;
        // Whoever created it may have been stopped before it was charged.
        if !matches!(&self.state, State::Charged(uid) if *uid == claim.meta.uid) {
            let decision =
                self.allocator.accounts.lock(self.admitted.caller, &claim.spec).await.charge(&claim).await;
            return self.after_charge(claim, decision).await;
        }
        if claim.status.is_waiting() {
            return self.wait(&claim).await;
        }
        match self.allocator.binder.bind(&claim, self.admitted.layout()).await? {
            Binding::Bound(allocation) => Ok(Step::Granted(allocation)),
            Binding::PodTaken => self.choose_again(&claim).await,
            Binding::Failed => self.undo(&claim).await,
            Binding::Impossible(cause) => {
                self.store.delete_claim(&claim).await?;
                Ok(Step::Refused(RefusalKind::BadRequest.because(cause)))
            }
        }
    }

    async fn after_charge(&mut self, claim: Arc<Claim>, decision: Decision) -> BackendResult<Step> {
        if let Err(refusal) = decision? {
            return self.store.delete_claim(&claim).await.map(|()| Step::Refused(refusal));
        }
        self.state = State::Charged(claim.meta.uid.clone());
        Ok(Step::Next(Some(claim)))
    }

    async fn wait(&self, claim: &Claim) -> BackendResult<Step> {
        let inventory = &self.store.indexes.inventory;
        let draining = &self.allocator.draining;
        let mut changes = inventory.subscribe_to_waiter(&claim.meta.name);
        loop {
            let pools = match self.allocator.pools_of(&claim.spec) {
                Ok(pools) => pools,
                // It would hold up the queue for ever.
                Err(problem) => {
                    return self.store.delete_claim(claim).await.map(|()| Step::Refused(problem.into()));
                }
            };
            let now = self.store.now();
            let reserved = inventory.reserve(&pools, &claim.spec, Some(&self.place()), now);
            let is_lapsing =
                claim.status.pending_until.is_none_or(|until| until <= after(now, PENDING_GRACE / 2));
            if reserved.is_some() || is_lapsing {
                let status = self.pending(reserved.as_ref());
                return Ok(Step::Next(Some(self.store.update_claim(claim, &status).await?)));
            }
            let may_go_on =
                |end: &Instant| Instant::now() < *end && !draining.is_cancelled() && (self.may_hold)();
            let Some(hold_until) = self.hold_until.filter(may_go_on) else {
                let positions = pools.iter().map(|pool| inventory.position(&pool.name, &self.place(), now));
                let position = positions.max().unwrap_or(1);
                let remedy =
                    format!("this request is number {position} in the queue; repeat it to keep its place");
                return Ok(Step::Refused(
                    self.not_ready(&pools, &claim.spec, &remedy).with(Cause::Queued { position }),
                ));
            };
            tokio::select! {
                biased;
                () = draining.cancelled() => {}
                () = sleep_until(hold_until.min(Instant::now() + WAITER_TICK)) => {}
                () = changes.changed() => {}
            }
            if inventory.claim(&claim.meta.name).is_none_or(|cached| cached.meta.version > claim.meta.version)
            {
                return Ok(Step::Next(self.store.read_claim(&claim.meta.name).await?));
            }
        }
    }

    async fn choose_again(&mut self, claim: &Claim) -> BackendResult<Step> {
        let store = self.store;
        let reserve = |pools: Vec<_>| {
            store.indexes.inventory.reserve(&pools, &claim.spec, Some(&self.place()), store.now())
        };
        let reserved = self.allocator.pools_of(&claim.spec).ok().and_then(reserve);
        if reserved.is_none() && self.hold_until.is_none() {
            return self.undo(claim).await;
        }
        Ok(Step::Again(Some(store.update_claim(claim, &self.pending(reserved.as_ref())).await?)))
    }

    /// Gives up on an unfinished bind. Deleting the claim first stops any copy of this request from
    /// finishing it; the reconciler then finds its pods without a claim.
    async fn undo(&mut self, claim: &Claim) -> BackendResult<Step> {
        self.store.delete_claim(claim).await?;
        self.state = State::Undone;
        Ok(Step::Again(None))
    }

    fn place(&self) -> Place {
        (self.queued_at, self.admitted.name.clone())
    }

    fn pending(&self, reserved: Option<&Reservation<'_>>) -> ClaimStatus {
        let members = reserved.map(|reserved| reserved.members.clone()).unwrap_or_default();
        ClaimStatus::pending(members, self.queued_at, after(self.store.now(), PENDING_GRACE))
    }

    /// It speaks of the pool that lacks the most.
    fn not_ready(&self, pools: &[Pool], spec: &ClaimSpec, remedy: &str) -> Refusal {
        let now = self.store.now();
        let facts = pools
            .iter()
            .map(|pool| (pool, self.store.indexes.inventory.capacity(pool, now), spec.need_of(&pool.name)));
        match facts.max_by_key(|(_, capacity, size)| (size.saturating_sub(capacity.ready), capacity.waiting))
        {
            Some((pool, capacity, size)) => not_ready(pool, capacity, size, remedy),
            None => RefusalKind::ServiceUnavailable.because(remedy),
        }
    }
}
