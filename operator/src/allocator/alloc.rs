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

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use playpen_api::{
    AllocRequest, Allocation, Cause,
    claim::{ClaimSpec, ClaimStatus, Phase},
};
use tokio::time::{Instant, sleep_until};

use super::{Allocator, MAX_ATTEMPTS, MAX_HOLD, PENDING_GRACE, gone};
use crate::{
    Refusal, RefusalKind,
    backend::{Fault, Outcome},
    cache::{Place, Reservation},
    model::{Claim, Pool, after},
    refusal::Verdict,
    store::Store,
    tenants::Caller,
};

/// How often a waiter looks around when nothing wakes it, as when those ahead of it lapse or its pool is deleted.
const WAITER_TICK: Duration = Duration::from_secs(1);

/// Asked before a request is held open to wait.
pub(crate) type MayHold<'a> = &'a (dyn Fn() -> bool + Sync);

pub(super) enum Step {
    Granted(Box<Allocation>),
    Refused(Refusal),
    /// Go on from this state of the claim.
    Next(Option<Arc<Claim>>),
    /// The same, after a try that came to nothing.
    Again(Option<Arc<Claim>>),
}

pub(super) struct Attempt<'a> {
    pub allocator: &'a Allocator,
    pub store: &'a Store,
    caller: &'a Caller,
    request: &'a AllocRequest,
    name: String,
    /// Until when to wait for a machine. `None` if the caller did not ask to wait.
    pub hold_until: Option<Instant>,
    may_hold: MayHold<'a>,
    /// Kept here so that a claim that this request has to undo comes back in its old place.
    queued_at: Timestamp,
    /// Whether this request has undone a claim, and so is no newcomer.
    undone: bool,
    /// Whether the claim existed before the last step, and this request did not remove it.
    existed: bool,
    /// The UID of the claim that is known to be within its quotas.
    charged: Option<String>,
}

impl Allocator {
    /// A request that `may_hold` turns down keeps its place in the queue, but is answered at once.
    pub async fn alloc(
        &self,
        caller: &Caller,
        request: &AllocRequest,
        may_hold: MayHold<'_>,
    ) -> Result<Allocation, Refusal> {
        self.check(request)?;
        let hold = request
            .wait_seconds
            .filter(|seconds| *seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()));
        let mut attempt = Attempt {
            allocator: self,
            store: &self.store,
            caller,
            request,
            name: request.idempotency_key.digest(&caller.name),
            hold_until: hold.map(|hold| Instant::now() + hold.min(MAX_HOLD)),
            may_hold,
            queued_at: self.store.now(),
            undone: false,
            existed: false,
            charged: None,
        };
        let (mut claim, mut attempts) = (None, 0);
        while attempts < MAX_ATTEMPTS {
            claim = match attempt.step(claim).await {
                Ok(Step::Granted(allocation)) => return Ok(*allocation),
                Ok(Step::Refused(refusal)) => return Err(refusal),
                Ok(Step::Next(claim)) => claim,
                Ok(Step::Again(claim)) => {
                    attempts += 1;
                    claim
                }
                Err(Fault::Conflict) => {
                    attempts += 1;
                    self.store.read_claim(&attempt.name).await?
                }
                Err(fault) => return Err(fault.into()),
            };
        }
        Err(Fault::Conflict.into())
    }

    /// Refuses what `alloc` would refuse for good or for a quota, and changes nothing.
    pub async fn dry_run(&self, caller: &Caller, request: &AllocRequest) -> Result<(), Refusal> {
        self.check(request)?;
        match self.store.read_claim(&request.idempotency_key.digest(&caller.name)).await? {
            Some(claim) if claim.status.phase != Phase::Released => self.check_repeat(&claim, request),
            _ => {
                let (_, spec) = self.admit(caller, request)?;
                self.accounts.turn(caller, &spec).await.check(&spec).await?
            }
        }
    }

    /// Refuses a request that cannot have the claim that its key names.
    fn check_repeat(&self, claim: &Claim, request: &AllocRequest) -> Result<(), Refusal> {
        match claim.status.phase {
            Phase::Released => Ok(()),
            Phase::Expired | Phase::Lost => Err(gone(claim)),
            Phase::Pending | Phase::Bound => match &self.differences(request, &claim.spec)?[..] {
                [] => Ok(()),
                differences => Err(RefusalKind::Conflict.because(format!(
                    "this key is in use with a different {}; repeat that request, dealloc the key, or use another",
                    differences.join(" and ")
                ))),
            },
        }
    }
}

impl Attempt<'_> {
    async fn step(&mut self, claim: Option<Arc<Claim>>) -> Outcome<Step> {
        let live = claim.as_ref().is_some_and(|claim| claim.status.phase != Phase::Released);
        if std::mem::replace(&mut self.existed, live) && !live {
            // Going on would hand a machine to a key whose dealloc has been answered.
            let message = "the claim was withdrawn while this request was in progress; repeat the request";
            return Ok(Step::Refused(RefusalKind::ServiceUnavailable.because(message)));
        }
        let Some(claim) = claim else { return self.create().await };
        if let Err(refusal) = self.allocator.check_repeat(&claim, self.request) {
            return Ok(Step::Refused(refusal));
        }
        if claim.status.phase == Phase::Pending {
            self.queued_at = claim.status.since;
        }
        match claim.status.phase {
            // Whoever created it may have been stopped before it was charged.
            Phase::Pending if self.charged.as_ref() != Some(&claim.meta.uid) => {
                let verdict =
                    self.allocator.accounts.turn(self.caller, &claim.spec).await.charge(&claim).await;
                self.after_charge(claim, verdict).await
            }
            Phase::Pending if claim.status.is_waiting() => self.wait(&claim).await,
            Phase::Pending => self.bind(&claim).await,
            Phase::Bound if !claim.status.members.is_empty() => self.replay(&claim).await,
            _ => self.store.delete_claim(&claim).await.map(|()| Step::Again(None)),
        }
    }

    pub fn pending(&self, reserved: Option<&Reservation<'_>>) -> ClaimStatus {
        let members = reserved.map(|reserved| reserved.members.clone()).unwrap_or_default();
        ClaimStatus::pending(members, self.queued_at, after(self.store.now(), PENDING_GRACE))
    }

    pub fn place(&self) -> Place {
        (self.queued_at, self.name.clone())
    }

    async fn after_charge(&mut self, claim: Arc<Claim>, verdict: Verdict) -> Outcome<Step> {
        if let Err(refusal) = verdict? {
            return self.store.delete_claim(&claim).await.map(|()| Step::Refused(refusal));
        }
        self.charged = Some(claim.meta.uid.clone());
        Ok(Step::Next(Some(claim)))
    }

    async fn create(&mut self) -> Outcome<Step> {
        let (pool, spec) = match self.allocator.admit(self.caller, self.request) {
            Ok(admitted) => admitted,
            Err(refusal) => return self.unless_claimed(|| refusal).await,
        };
        let (allocator, cache) = (self.allocator, &self.store.cache);
        let turn =
            (allocator.accounts.turn(self.caller, &spec).await, allocator.lock_creation(&self.name).await);
        // An answer must not come from a cached claim: another replica may have released it.
        if cache.claim(&self.name).is_some() {
            drop(turn);
            return Ok(Step::Again(self.store.read_claim(&self.name).await?));
        }
        if let Err(refusal) = turn.0.check(&spec).await? {
            drop(turn);
            return self.unless_claimed(|| refusal).await;
        }
        let (now, limit) = (self.store.now(), allocator.config.max_waiting);
        let reserved = cache.reserve(&spec, self.undone.then(|| self.place()).as_ref(), now);
        let ticket = match (&reserved, self.hold_until) {
            (None, Some(_)) if self.undone => cache.join_queue(&spec, usize::MAX, now),
            (None, Some(_)) => cache.join_queue(&spec, limit, now),
            _ => None,
        };
        if reserved.is_some() || ticket.is_some() {
            let status = self.pending(reserved.as_ref());
            let claim = self.store.create_claim(&self.name, &spec, &status).await?;
            drop((reserved, ticket));
            let verdict = turn.0.charge(&claim).await;
            return self.after_charge(claim, verdict).await;
        }
        drop(turn);
        self.unless_claimed(|| match self.hold_until {
            None => {
                self.not_ready(&pool, &spec, "set waitSeconds to join the queue").with(Cause::NoMachineReady)
            }
            Some(_) => RefusalKind::TooManyRequests.because(format!(
                "the queue of pool {} is full, at {limit}; repeat the request later",
                pool.name
            )),
        })
        .await
    }

    /// Refuses to make a claim. The key may have one already, from when the pools were otherwise, or through a
    /// replica whose write has not reached us.
    async fn unless_claimed(&self, refusal: impl FnOnce() -> Refusal) -> Outcome<Step> {
        Ok(match self.store.read_claim(&self.name).await? {
            Some(claim) => Step::Again(Some(claim)),
            None => Step::Refused(refusal()),
        })
    }

    fn not_ready(&self, pool: &Pool, spec: &ClaimSpec, remedy: &str) -> Refusal {
        let capacity = self.store.cache.capacity(pool, self.store.now());
        let reason = capacity.reason.unwrap_or_else(|| match pool.target {
            0 => format!("pool {} keeps none warm", pool.name),
            target if target < spec.size() => format!("pool {} keeps only {target} warm", pool.name),
            _ => "the last one was just taken".into(),
        });
        let lack = match spec.size() {
            1 => format!("no {} is ready", pool.noun()),
            size => format!("{size} {}s are not ready together", pool.noun()),
        };
        RefusalKind::ServiceUnavailable.because(format!("{lack}: {reason}; {remedy}"))
    }

    async fn wait(&mut self, claim: &Claim) -> Outcome<Step> {
        let cache = &self.store.cache;
        let mut changes = cache.subscribe_to_waiter(&self.name);
        loop {
            let pool = match self.allocator.pool_with_room(&claim.spec) {
                Ok(pool) => pool,
                // It would hold up the queue for ever.
                Err(refusal) => return self.store.delete_claim(claim).await.map(|()| Step::Refused(refusal)),
            };
            let now = self.store.now();
            let reserved = cache.reserve(&claim.spec, Some(&self.place()), now);
            let fading =
                claim.status.pending_until.is_none_or(|until| until <= after(now, PENDING_GRACE / 2));
            if reserved.is_some() || fading {
                let status = self.pending(reserved.as_ref());
                return Ok(Step::Next(Some(self.store.update_claim(claim, &status).await?)));
            }
            let Some(hold_until) = self.hold_until.filter(|end| {
                Instant::now() < *end && !self.allocator.draining.is_cancelled() && (self.may_hold)()
            }) else {
                let position = cache.position(&pool.name, &self.place(), now);
                let remedy =
                    format!("this request is number {position} in the queue; repeat it to keep its place");
                return Ok(Step::Refused(
                    self.not_ready(&pool, &claim.spec, &remedy).with(Cause::Queued { position }),
                ));
            };
            tokio::select! {
                biased;
                () = self.allocator.draining.cancelled() => {}
                () = sleep_until(hold_until.min(Instant::now() + WAITER_TICK)) => {}
                () = changes.changed() => {}
            }
            if cache.claim(&self.name).is_none_or(|cached| cached.meta.version > claim.meta.version) {
                return Ok(Step::Next(self.store.read_claim(&self.name).await?));
            }
        }
    }

    /// Gives up on an unfinished bind. Deleting the claim first stops any copy of this request from
    /// finishing it; the reconciler then finds its pods without a claim.
    pub async fn undo(&mut self, claim: &Claim) -> Outcome<Step> {
        self.store.delete_claim(claim).await?;
        (self.undone, self.existed) = (true, false);
        Ok(Step::Again(None))
    }
}
