//! The backend, with a network between it and the cluster on which any call can go wrong in any way.

use std::{future::pending, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use playpen_api::{Access, Invalid, claim::ClaimStatus, pool::PoolStatus};
use playpen_protocol::{Bind, Bound, control_plane};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    audit::Author,
    calls::{Call, Failure, Fate, Landing},
    clients::REQUEST,
    cluster::PUBLIC_KEYS,
    scheduler::pause,
    trace::short,
    watches,
    world::{Milestone, State, World},
};
use crate::{
    Refusal,
    admission::TokenScopes,
    backend::{Backend, BackendError, BackendResult, CALL_TIMEOUT, Feed},
    model::{Claim, ClaimSpec, Declaration, Event, Meta, NewPod, Note, Pinned, Pod, Pool, PoolFailures},
    runners::RunnerControl,
    tenants::Caller,
};

pub struct Faulty {
    pub world: World,
    pub replica: usize,
    /// The image that its flags name.
    pub template: String,
}

/// All that tells templates apart here is the image.
pub fn with_template(pool: Pool, default_image: &str) -> Pool {
    let image = pool.spec.image.clone().unwrap_or(default_image.into());
    Pool { template: image.clone(), image: Some(image), ..pool }
}

impl State {
    fn fate(&mut self, call: Call, in_request: bool) -> Fate {
        if let Some(index) = self.traps.iter().position(|(trapped, _)| *trapped == call) {
            return self.traps.remove(index).1;
        }
        let dice = &mut self.dice;
        let none = Duration::ZERO;
        if dice.percent(self.odds.failed_call) {
            let late = Landing::After(dice.delay());
            let dropped = if in_request { Failure::HangUp } else { Failure::Error };
            let failure =
                dice.pick(&[Failure::Error, Failure::Error, Failure::Silence, dropped, Failure::Crash]);
            Fate::Fails(dice.pick(&[Landing::Never, Landing::AtOnce, late]), failure)
        } else if dice.percent(self.odds.slow_call) {
            let delay = dice.delay();
            dice.pick(&[Fate::Answered(delay, none), Fate::Answered(none, delay)])
        } else {
            Fate::Answered(none, none)
        }
    }

    /// Takes the version out of a precondition, if this history is to show what that leads to.
    fn unguard(&self, call: Call, read: &mut Meta) {
        if self.options.unguarded == Some(call) {
            let objects = &self.cluster.objects;
            let pod = objects.pods.get(&read.name).map(|pod| &pod.meta);
            let stored = pod.or(objects.claims.get(&read.name).map(|claim| &claim.meta));
            read.version = stored.map_or(read.version, |stored| stored.version);
        }
    }

    /// Stores a claim's next state, or with `None` its deletion.
    fn write_claim(&mut self, name: &str, next: Option<&Claim>, author: Author) {
        let verdict = self.audit.claim_written(&self.cluster, name, next, author, self.now());
        self.judge(verdict);
        if let Some(claim) = next {
            self.cluster.objects.put_claim(claim.clone());
            self.judge(self.audit.within_quota(&self.cluster));
        }
    }
}

impl Faulty {
    /// Sends a call on its way, and decides its fate.
    fn send(&self, call: Call, object: &str) -> (Fate, Author) {
        let mut state = self.world.lock();
        let request =
            REQUEST.try_with(|request| (request.author, state.audit.asked(&request.claim, call, object)));
        let (author, verdict) = request.unwrap_or((Author::Reconciler, Ok(())));
        state.judge(verdict);
        state.calls.push((call, author != Author::Reconciler));
        let fate = state.fate(call, author != Author::Reconciler);
        let replica = self.replica;
        if !matches!(fate, Fate::Answered(Duration::ZERO, Duration::ZERO)) {
            state.note(format_args!(
                "replica {replica} {author:?} sends {call:?} {}: {fate:?}",
                short(object)
            ));
        }
        (fate, author)
    }

    async fn call<T: Send>(
        &self,
        call: Call,
        object: &str,
        effect: impl FnOnce(&mut State, &str, Author) -> BackendResult<T> + Send + 'static,
    ) -> BackendResult<T> {
        self.carry(call, object, self.send(call, object), effect).await
    }

    async fn carry<T: Send>(
        &self,
        call: Call,
        object: &str,
        (fate, author): (Fate, Author),
        effect: impl FnOnce(&mut State, &str, Author) -> BackendResult<T> + Send + 'static,
    ) -> BackendResult<T> {
        let world = &self.world;
        let replica = self.replica;
        let object = object.to_owned();
        let land = move |state: &mut State, milestone: Option<Milestone>| {
            let outcome = effect(state, &object, author);
            let shown = outcome.as_ref().map(drop);
            state.note(format_args!("replica {replica} {author:?} {call:?} {}: {shown:?}", short(&object)));
            match (shown, milestone) {
                (Ok(()), Some(milestone)) => state.reach(milestone),
                (Err(BackendError::Conflict), _) => state.reach(Milestone::Conflict(call)),
                _ => {}
            }
            outcome
        };
        match fate {
            Fate::Answered(there, back) => {
                pause(there).await;
                let outcome = world.change(|state| land(state, None));
                pause(back).await;
                outcome
            }
            Fate::Fails(landing, failure) => {
                pause(Duration::ZERO).await;
                world.change(|state| match landing {
                    Landing::Never => {}
                    Landing::AtOnce => drop(land(state, Some(Milestone::LandedUnreported(call)))),
                    Landing::After(delay) => {
                        let late =
                            move |state: &mut State| drop(land(state, Some(Milestone::LandedLate(call))));
                        state.scheduler.spawn(world.change_after(delay, late));
                    }
                });
                world.lock().reach(Milestone::Failed(call, failure));
                match failure {
                    Failure::Error => return Err(BackendError::Failed("connection reset".into())),
                    Failure::Silence => {}
                    Failure::HangUp => REQUEST.with(|request| request.hang_up.abort()),
                    Failure::Crash => world.restart(replica),
                }
                pending().await
            }
        }
    }
}

#[async_trait]
impl Backend for Faulty {
    async fn watch(&self, feed: Feed, _stop: CancellationToken) {
        let world = &self.world;
        let replica = self.replica;
        futures::join!(
            watches::PODS.follow(world, replica, &feed),
            watches::CLAIMS.follow(world, replica, &feed),
            watches::NODES.follow(world, replica, &feed),
            watches::POOLS.follow(world, replica, &feed),
        );
    }

    async fn lead(&self, feed: Feed, mut failures: watch::Receiver<PoolFailures>, _: CancellationToken) {
        feed(Event::Leading(self.world.lock().replicas[self.replica].leads));
        while failures.changed().await.is_ok() {
            let replicas = &self.world.lock().replicas;
            if let Some(other) = replicas[1 - self.replica].indexes().filter(|_| replicas[self.replica].leads)
            {
                other.apply(Event::Failures(failures.borrow().clone()));
            }
        }
    }

    fn now(&self) -> Timestamp {
        self.world.lock().now()
    }

    fn check_pool(&self, _: &Pool) -> Result<(), Invalid> {
        Ok(())
    }

    fn with_template(&self, pool: Pool) -> Pool {
        with_template(pool, &self.template)
    }

    async fn update_pool(&self, pool: &Declaration, status: &PoolStatus) -> BackendResult<()> {
        let read = pool.clone();
        let status = status.clone();
        self.call(Call::UpdatePool, &pool.meta.name, move |state, _, _| {
            state.cluster.objects.swap_pool(&read, &status)
        })
        .await
    }

    async fn get_note(&self, name: &str) -> BackendResult<Option<Note>> {
        self.call(Call::GetNote, name, |state, name, _| Ok(state.cluster.objects.notes.get(name).cloned()))
            .await
    }

    async fn put_note(&self, name: &str, mut read: Option<u64>, text: String) -> BackendResult<()> {
        self.call(Call::PutNote, name, move |state, name, _| {
            if state.options.unguarded == Some(Call::PutNote) {
                read = state.cluster.objects.notes.get(name).map(|note| note.version);
            }
            state.cluster.objects.swap_note(name, read, text)
        })
        .await
    }

    async fn get_claim(&self, name: &str) -> BackendResult<Option<Claim>> {
        self.call(Call::GetClaim, name, |state, name, _| Ok(state.cluster.objects.claims.get(name).cloned()))
            .await
    }

    async fn create_claim(&self, name: &str, spec: &ClaimSpec, status: &ClaimStatus) -> BackendResult<Claim> {
        self.world.lock().audit.claim_proposed(name, spec, status);
        let spec = spec.clone();
        let status = status.clone();
        self.call(Call::CreateClaim, name, move |state, name, author| {
            let uid = state.cluster.new_uid();
            let now = state.now();
            let claim = state.cluster.objects.new_claim((name, uid), &spec, &status, now)?;
            state.write_claim(name, Some(&claim), author);
            Ok(claim)
        })
        .await
    }

    async fn update_claim(&self, claim: &Claim, status: &ClaimStatus) -> BackendResult<Claim> {
        self.world.lock().audit.claim_proposed(&claim.meta.name, &claim.spec, status);
        let mut read = claim.clone();
        let status = status.clone();
        self.call(Call::UpdateClaim, &claim.meta.name, move |state, name, author| {
            state.unguard(Call::UpdateClaim, &mut read.meta);
            let claim = state.cluster.objects.next_claim(&read, &status)?;
            state.write_claim(name, Some(&claim), author);
            Ok(claim)
        })
        .await
    }

    async fn delete_claim(&self, claim: &Claim) -> BackendResult<()> {
        let mut read = claim.clone();
        self.call(Call::DeleteClaim, &claim.meta.name, move |state, name, author| {
            state.unguard(Call::DeleteClaim, &mut read.meta);
            let last = state.cluster.objects.next_claim(&read, &read.status)?;
            state.write_claim(name, None, author);
            state.cluster.objects.remove_claim(last);
            Ok(())
        })
        .await
    }

    async fn get_pod(&self, name: &str) -> BackendResult<Option<Pod>> {
        self.call(Call::GetPod, name, |state, name, _| Ok(state.cluster.objects.pods.get(name).cloned()))
            .await
    }

    async fn create_pod(&self, pod: &NewPod) -> BackendResult<Pod> {
        let sent = self.send(Call::CreatePod, &pod.name);
        let new = pod.clone();
        let answered = matches!(sent.0, Fate::Answered(there, back) if there + back < CALL_TIMEOUT);
        self.world.with(|state| {
            let verdict = state.audit.pod_ordered(&state.cluster, self.replica, pod, answered, state.now());
            state.judge(verdict);
        });
        self.carry(Call::CreatePod, &pod.name, sent, move |state, _, _| Ok(state.create_pod(&new))).await
    }

    async fn pin_pod(&self, pod: &Pod, pinned: &Pinned) -> BackendResult<Pod> {
        let read = pod.clone();
        let pinned = pinned.clone();
        self.call(Call::PinPod, &pod.meta.name, move |state, _, _| {
            state.cluster.objects.swap_pod(&read, |pod| pod.pinned = Some(pinned))
        })
        .await
    }

    async fn assign_pod(&self, pod: &Pod, claim: &Claim) -> BackendResult<Pod> {
        let mut read = pod.clone();
        let owner = claim.into();
        self.call(Call::AssignPod, &pod.meta.name, move |state, name, _| {
            state.unguard(Call::AssignPod, &mut read.meta);
            let before = state.cluster.objects.pods.get(name).cloned().ok_or(BackendError::Conflict)?;
            let after = state.cluster.objects.swap_pod(&read, |pod| pod.owner = Some(owner))?;
            let verdict = state.audit.pod_assigned(&state.cluster, &before, &after);
            state.judge(verdict);
            Ok(after)
        })
        .await
    }

    async fn delete_pod(&self, pod: &Pod) -> BackendResult<Option<Pod>> {
        self.world.lock().audit.excuse(&pod.meta.name);
        let mut read = pod.clone();
        self.call(Call::DeletePod, &pod.meta.name, move |state, name, _| {
            state.unguard(Call::DeletePod, &mut read.meta);
            let pod = state.cluster.objects.terminate_pod(&read)?;
            state.judge(state.audit.pod_deleted(&state.cluster, &pod));
            // A pod that no kubelet has to stop goes at once.
            if pod.node.is_none() {
                state.cluster.objects.remove_pod(name);
                return Ok(None);
            }
            Ok(Some(pod))
        })
        .await
    }
}

/// No client is a token.
#[async_trait]
impl TokenScopes for Faulty {
    async fn includes(&self, _: &Caller, _: &str) -> Result<bool, Refusal> {
        Ok(false)
    }
}

#[async_trait]
impl RunnerControl for Faulty {
    async fn identify(&self, pod: &Pod, _: &str) -> BackendResult<Pinned> {
        self.call(Call::Identify, &pod.meta.name, |state, name, _| state.cluster.identify(name)).await
    }

    async fn bind_machine(&self, pod: &Pod, bind: &Bind) -> BackendResult<Bound> {
        let bind = bind.clone();
        self.call(Call::BindRunner, &pod.meta.name, move |state, name, _| {
            let outcome = state.cluster.bind_runner(name, &bind);
            let verdict = state.audit.runner_told(name, &bind, outcome.is_ok());
            state.judge(verdict);
            outcome
        })
        .await
    }

    /// To the audit, a control plane is a runner like any other.
    async fn bind_control_plane(
        &self,
        pod: &Pod,
        bind: &control_plane::Bind,
    ) -> BackendResult<control_plane::AdminLogin> {
        let bind = Bind::new(bind.claim_uid.clone(), PUBLIC_KEYS[0], 0);
        let Access { network, redfish, .. } = self.bind_machine(pod, &bind).await?.access;
        let cluster = control_plane::Cluster::new(String::new(), network.gateway_ipv4);
        Ok(control_plane::AdminLogin::new(
            cluster,
            control_plane::User::new(redfish.username, redfish.password),
        ))
    }
}
