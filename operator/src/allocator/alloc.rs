//! One alloc request, as a loop that looks at the claim and takes the next step.
//!
//! | The claim | The step |
//! |---|---|
//! | does not exist | create it, naming a pod or joining the queue |
//! | waits | name a pod once enough are ready for those ahead |
//! | names a pod | make the pod name it, tell the runner, record Bound |
//! | is Bound | ask the runner for the answer again |
//! | has ended | refuse, or finish its release and start anew |
//!
//! Each write is a compare-and-swap, and a lost race means reading the claim again. So the usual case
//! is three writes and no read, and any number of copies of a request can run at once. Only a request
//! in progress ever takes a pod, which is why a waiter that has stopped asking gets none.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use playpen_api::{
    Access, AllocRequest, Allocation, Cause, ClaimInfo, Endpoint, PodInfo,
    claim::{ClaimSpec, ClaimStatus, Member, Phase},
    runner::Bind,
};
use tokio::time::{Instant, sleep_until};

use super::{Allocator, MAX_ATTEMPTS, MAX_HOLD, PENDING_GRACE, gone};
use crate::{
    Refusal, RefusalKind,
    backend::{Fault, Outcome},
    cache::Place,
    model::{Claim, Pod, PodState, Pool, after},
    store::Store,
};

/// How often a waiter looks around when nothing wakes it: those ahead of it lapse without an event.
const WAITER_TICK: Duration = Duration::from_secs(1);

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
    pool: &'a Pool,
    name: String,
    spec: ClaimSpec,
    /// Until when to wait for a machine. `None` if the caller did not ask to wait.
    hold_until: Option<Instant>,
    /// Kept here so that a claim that this request has to undo comes back in its old place.
    queued_at: Timestamp,
    /// Whether this request has undone a claim, and so is no newcomer.
    undone: bool,
    /// Whether the claim existed before the last step, and this request did not remove it.
    existed: bool,
}

impl Allocator {
    pub async fn alloc(&self, caller: &str, request: &AllocRequest) -> Result<Allocation, Refusal> {
        let (pool, spec) = self.admit(caller, request)?;
        let hold = request
            .wait_seconds
            .filter(|seconds| *seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()));
        let mut attempt = Attempt {
            allocator: self,
            store: &self.store,
            pool,
            name: request.idempotency_key.digest(caller),
            spec,
            hold_until: hold.map(|hold| Instant::now() + hold.min(MAX_HOLD)),
            queued_at: self.store.now(),
            undone: false,
            existed: false,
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

    /// Refuses what `alloc` would refuse for good, and changes nothing.
    pub async fn dry_run(&self, caller: &str, request: &AllocRequest) -> Result<(), Refusal> {
        let (_, spec) = self.admit(caller, request)?;
        let claim = self.store.read_claim(&request.idempotency_key.digest(caller)).await?;
        claim.and_then(|claim| objection(&claim, &spec)).map_or(Ok(()), Err)
    }
}

/// Why a request cannot have the claim that its key names.
fn objection(claim: &Claim, spec: &ClaimSpec) -> Option<Refusal> {
    let differences = claim.spec.differences(spec);
    match claim.status.phase {
        Phase::Released => None,
        Phase::Expired | Phase::Lost => Some(gone(claim)),
        Phase::Pending | Phase::Bound if differences.is_empty() => None,
        Phase::Pending | Phase::Bound => Some(RefusalKind::Conflict.because(format!(
            "this key is in use with a different {}; repeat that request, dealloc the key, or use another",
            differences.join(" and ")
        ))),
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
        if let Some(refusal) = objection(&claim, &self.spec) {
            return Ok(Step::Refused(refusal));
        }
        match (claim.status.phase, claim.status.members.first()) {
            (Phase::Pending, None) => self.wait(&claim).await,
            (Phase::Pending, Some(member)) => self.bind(&claim, member).await,
            (Phase::Bound, Some(member)) => self.replay(&claim, member).await,
            _ => self.store.delete_claim(&claim).await.map(|()| Step::Again(None)),
        }
    }

    fn pending(&self, member: Option<&Member>) -> ClaimStatus {
        ClaimStatus::pending(
            Vec::from_iter(member.cloned()),
            self.queued_at,
            after(self.store.now(), PENDING_GRACE),
        )
    }

    fn place(&self) -> Place {
        (self.queued_at, self.name.clone())
    }

    async fn create(&self) -> Outcome<Step> {
        let turn = self.allocator.lock_creation(&self.name).await;
        let (cache, now, limit) = (&self.store.cache, self.store.now(), self.allocator.config.max_waiting);
        // An answer must not come from a cached claim: another replica may have released it.
        if cache.claim(&self.name).is_some() {
            drop(turn);
            return Ok(Step::Again(self.store.read_claim(&self.name).await?));
        }
        let reserved = cache.reserve(&self.pool.name, self.undone.then(|| self.place()).as_ref(), now);
        let ticket = match (&reserved, self.hold_until) {
            (None, Some(_)) if self.undone => cache.join_queue(&self.pool.name, usize::MAX, now),
            (None, Some(_)) => cache.join_queue(&self.pool.name, limit, now),
            _ => None,
        };
        if reserved.is_some() || ticket.is_some() {
            let status = self.pending(reserved.as_ref().map(|reserved| &reserved.member));
            return Ok(Step::Next(Some(self.store.create_claim(&self.name, &self.spec, &status).await?)));
        }
        drop(turn);
        // The key may hold a machine already, through a replica whose write has not reached us.
        Ok(match (self.store.read_claim(&self.name).await?, self.hold_until) {
            (Some(claim), _) => Step::Again(Some(claim)),
            (None, None) => Step::Refused(
                self.none_ready("set waitSeconds to join the queue").with(Cause::NoMachineReady),
            ),
            (None, Some(_)) => Step::Refused(RefusalKind::TooManyRequests.because(format!(
                "the queue of pool {} is full, at {limit}; repeat the request later",
                self.pool.name
            ))),
        })
    }

    fn none_ready(&self, remedy: &str) -> Refusal {
        let capacity = self.store.cache.capacity(self.pool, self.store.now());
        let reason = capacity.reason.unwrap_or_else(|| match self.pool.target {
            0 => format!("pool {} keeps none warm", self.pool.name),
            _ => "the last one was just taken".into(),
        });
        let message = format!("no {} machine is ready: {reason}; {remedy}", self.pool.architecture);
        RefusalKind::ServiceUnavailable.because(message)
    }

    async fn wait(&mut self, claim: &Claim) -> Outcome<Step> {
        self.queued_at = claim.status.since;
        let cache = &self.store.cache;
        let mut changes = cache.subscribe();
        loop {
            let now = self.store.now();
            let reserved = cache.reserve(&self.pool.name, Some(&self.place()), now);
            let fading =
                claim.status.pending_until.is_none_or(|until| until <= after(now, PENDING_GRACE / 2));
            if reserved.is_some() || fading {
                let status = self.pending(reserved.as_ref().map(|reserved| &reserved.member));
                return Ok(Step::Next(Some(self.store.update_claim(claim, &status).await?)));
            }
            let Some(hold_until) = self
                .hold_until
                .filter(|end| Instant::now() < *end && !self.allocator.draining.is_cancelled())
            else {
                let position = cache.position(&self.pool.name, &self.place(), now);
                let remedy =
                    format!("this request is number {position} in the queue; repeat it to keep its place");
                return Ok(Step::Refused(self.none_ready(&remedy).with(Cause::Queued { position })));
            };
            tokio::select! {
                biased;
                () = self.allocator.draining.cancelled() => {}
                () = sleep_until(hold_until.min(Instant::now() + WAITER_TICK)) => {}
                _ = changes.changed() => {}
            }
            if cache.claim(&self.name).is_none_or(|cached| cached.meta.version > claim.meta.version) {
                return Ok(Step::Next(self.store.read_claim(&self.name).await?));
            }
        }
    }

    async fn bind(&mut self, claim: &Claim, member: &Member) -> Outcome<Step> {
        self.queued_at = claim.status.since;
        let pod = match self.assign(claim, member).await? {
            Some(pod) if pod.belongs_to(claim) && self.is_fit(&pod, member) => pod,
            Some(pod) if pod.belongs_to(claim) || pod.owner.is_none() => return self.undo(claim).await,
            // The pod is gone or another claim's, for good, so this claim is free to choose again.
            _ => {
                let reserved =
                    self.store.cache.reserve(&self.pool.name, Some(&self.place()), self.store.now());
                if reserved.is_none() && self.hold_until.is_none() {
                    return self.undo(claim).await;
                }
                let status = self.pending(reserved.as_ref().map(|reserved| &reserved.member));
                return Ok(Step::Again(Some(self.store.update_claim(claim, &status).await?)));
            }
        };
        let access = match self.tell_runner(claim, &pod, member).await {
            Ok(access) => access,
            Err(fault) => {
                tracing::warn!(pod = pod.meta.name, %fault, "giving up on a runner");
                return self.undo(claim).await;
            }
        };
        let expires_at = self.allocator.expiry(claim.spec.ttl_seconds);
        let bound =
            self.store.advance_claim(claim, Phase::Bound, |status| status.expires_at = expires_at).await?;
        Ok(self.grant(&bound, member, access))
    }

    /// The pod was fit when the claim named it, but an interrupted bind goes on much later. A node that
    /// this replica has not heard of yet is no reason to give a pod up.
    fn is_fit(&self, pod: &Pod, member: &Member) -> bool {
        let node = self.store.cache.node(&member.node_name);
        pod.state == PodState::Ready
            && node.is_none_or(|node| node.down_since.is_none() && node.address.is_some())
    }

    /// Makes the member's pod name the claim if it is still idle, and returns it as it then is.
    async fn assign(&self, claim: &Claim, member: &Member) -> Outcome<Option<Arc<Pod>>> {
        let idle = |pod: &Arc<Pod>| pod.is(member) && pod.owner.is_none() && pod.state == PodState::Ready;
        let mut cached = self.store.cache.pod(&member.pod_name).filter(idle);
        for _ in 0..MAX_ATTEMPTS {
            let pod = match cached.take() {
                Some(pod) => pod,
                None => match self.store.read_pod(&member.pod_name).await? {
                    Some(pod) if idle(&pod) => pod,
                    other => return Ok(other.filter(|pod| pod.is(member))),
                },
            };
            match self.store.assign_pod(&pod, claim).await {
                Err(Fault::Conflict) => {}
                assigned => return assigned.map(Some),
            }
        }
        Err(Fault::Conflict)
    }

    /// Gives up on an unfinished bind. Deleting the claim first stops any copy of this request from
    /// finishing it; the reconciler then finds the pod without a claim.
    async fn undo(&mut self, claim: &Claim) -> Outcome<Step> {
        self.store.delete_claim(claim).await?;
        (self.undone, self.existed) = (true, false);
        Ok(Step::Again(None))
    }

    async fn replay(&self, claim: &Arc<Claim>, member: &Member) -> Outcome<Step> {
        let checked = self.store.check_claim(claim.clone()).await?;
        match self.store.pod_of(member).await? {
            Some(pod) if checked.status.phase == Phase::Bound => {
                Ok(self.grant(claim, member, self.tell_runner(claim, &pod, member).await?))
            }
            _ => Ok(Step::Again(Some(checked))),
        }
    }

    async fn tell_runner(&self, claim: &Claim, pod: &Pod, member: &Member) -> Outcome<Access> {
        let key =
            claim.spec.wire_guard_public_key.ok_or_else(|| Fault::Failed("the claim has no key".into()))?;
        self.store.bind_runner(pod, &Bind::new(claim.meta.uid.clone(), key, 0, member.host.clone())).await
    }

    fn grant(&self, claim: &Claim, member: &Member, access: Access) -> Step {
        // A node's address can change during a claim, and the old one is of no use to anybody.
        let address = self.store.cache.node(&member.node_name).and_then(|node| node.address);
        let host = address.unwrap_or_else(|| member.host.clone());
        let mut pod = PodInfo::default();
        (pod.namespace, pod.name) = (self.allocator.config.runner_namespace.clone(), member.pod_name.clone());
        (pod.node_name, pod.node_public_ip) = (member.node_name.clone(), host.clone());
        (pod.resource_type, pod.architecture) = (claim.spec.resource_type, claim.spec.architecture);
        let info = ClaimInfo::new(claim.meta.name.clone(), claim.meta.uid.clone(), claim.status.expires_at);
        Step::Granted(Box::new(Allocation::runner(pod, Endpoint::host_port(host, member.port), access, info)))
    }
}
