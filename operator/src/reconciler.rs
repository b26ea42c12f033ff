//! Carries out the planner's actions whenever the cache changes, on the replica that leads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};

use crate::{
    Config,
    backend::{Fault, NewPod, Notice, Outcome, Subject},
    backoff::Backoff,
    metrics::Metrics,
    model::{Pod, PoolFailures, Standing},
    planner::{self, Action, Inputs, Retirement, Snapshot},
    store::Store,
};

/// Bounds the actions in flight.
const MAX_ACTIONS: usize = 64;

/// The least time between two plans, so that a burst of changes costs one.
const PLAN_SPACING: Duration = Duration::from_millis(25);

/// How long a failed action rests before it is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Reconciler {
    store: Store,
    config: Config,
    metrics: Arc<Metrics>,
    failures: watch::Sender<PoolFailures>,
    /// Names of the pods and claims that an action is working on.
    busy: BTreeSet<String>,
    creating: Vec<NewPod>,
    backoff: Backoff,
    starting_since: BTreeMap<String, Timestamp>,
}

impl Reconciler {
    pub fn new(
        store: Store,
        config: Config,
        metrics: Arc<Metrics>,
        failures: watch::Sender<PoolFailures>,
    ) -> Self {
        let (busy, creating, backoff, starting_since) = Default::default();
        Self { store, config, metrics, failures, busy, creating, backoff, starting_since }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let (store, period) = (self.store.clone(), self.config.reconcile_interval);
        tokio::join!(self.plan_and_act(), check_unconfirmed(&store, period));
    }

    async fn plan_and_act(&mut self) {
        let mut changes = self.store.cache.subscribe();
        let mut running = FuturesUnordered::new();
        let (mut earliest, mut due) = (Instant::now(), Instant::now());
        loop {
            tokio::select! {
                biased;
                Some((name, action, outcome)) = running.next() => {
                    self.finish(name, action, outcome);
                    due = earliest;
                }
                () = sleep_until(due) => {
                    changes.mark_unchanged();
                    let (actions, rest) = self.plan();
                    let now = Instant::now();
                    (earliest, due) = (now + PLAN_SPACING, now + rest.max(PLAN_SPACING));
                    let room = MAX_ACTIONS - running.len();
                    let started =
                        actions.into_iter().filter_map(|action| Some((self.begin(&action)?, action)));
                    for (name, action) in started.take(room).collect::<Vec<_>>() {
                        running.push(act(self.store.clone(), name, action));
                    }
                }
                _ = changes.changed(), if due > earliest => due = earliest,
            }
        }
    }

    /// What to do now, and how long that holds if nothing changes.
    fn plan(&mut self) -> (Vec<Action>, Duration) {
        let (cache, now, interval) = (&self.store.cache, self.store.now(), self.config.reconcile_interval);
        if !cache.is_synced() || !cache.is_leading() {
            self.starting_since.clear();
            return (Vec::new(), interval);
        }
        let (pools, snapshot) = (cache.pools(), cache.snapshot());
        self.backoff.keep_to(&pools);
        let failures = self.backoff.failures(&pools);
        cache.set_failures(failures.clone());
        self.failures.send_if_modified(|told| std::mem::replace(told, failures) != *told);
        self.starting_since = self.starting(&snapshot, now);
        let plan = planner::plan(&Inputs {
            pools: &pools,
            snapshot: &snapshot,
            creating: &self.creating,
            backoff: &self.backoff.next_tries(),
            starting_since: &self.starting_since,
            config: &self.config,
            now,
        });
        (
            plan.actions,
            plan.wake_at.map_or(interval, |time| time.duration_since(now).unsigned_abs().min(interval)),
        )
    }

    /// When this leader first saw each pod that is starting do so.
    fn starting(&self, snapshot: &Snapshot, now: Timestamp) -> BTreeMap<String, Timestamp> {
        let starting = snapshot.pods.iter().filter(|(_, standing)| matches!(standing, Standing::Starting(_)));
        let since = |name: &String| (name.clone(), self.starting_since.get(name).copied().unwrap_or(now));
        starting.map(|(pod, _)| since(&pod.meta.name)).collect()
    }

    /// Marks the action's object as busy and returns its name, unless it is busy already.
    fn begin(&mut self, action: &Action) -> Option<String> {
        let name = match action {
            Action::CreatePod { pool, host_port } => {
                // 48 random bits: a name is never used twice.
                let name = format!("playpen-{}-{:012x}", pool.name, self.store.cache.random() >> 16);
                self.creating.push(NewPod { name: name.clone(), pool: pool.clone(), host_port: *host_port });
                self.backoff.tried(&pool.recipe(), self.store.now());
                name
            }
            Action::PinPod(pod) | Action::RetirePod(pod, _) | Action::ReapPod(pod) => pod.meta.name.clone(),
            Action::CheckClaim(claim) | Action::DeleteClaim(claim) => claim.meta.name.clone(),
        };
        if !self.busy.insert(name.clone()) {
            return None;
        }
        // Not when the delete is answered: the watch may show it sooner, and a successor would start at once.
        match action {
            Action::RetirePod(pod, Retirement::FailedToStart(reason)) => {
                self.backoff.failed(pod.recipe(), reason.clone(), self.store.now());
            }
            Action::RetirePod(pod, Retirement::DiedYoung(reason)) => {
                self.backoff.died_young(pod.recipe(), reason.clone(), self.store.now());
            }
            _ => {}
        }
        Some(name)
    }

    fn finish(&mut self, name: String, action: Action, outcome: Outcome<()>) {
        self.busy.remove(&name);
        self.creating.retain(|pod| pod.name != name);
        if let Err(Fault::Failed(cause)) = &outcome {
            tracing::warn!(object = name, action = label(&action), cause, "reconciling failed");
        }
        self.metrics.reconciled(label(&action), matches!(outcome, Err(Fault::Failed(_))));
        match (action, outcome) {
            (Action::CreatePod { pool, .. }, Err(fault)) => {
                self.backoff.failed(pool.recipe(), fault.to_string(), self.store.now());
            }
            (Action::PinPod(pod), Err(Fault::Failed(cause))) => self.backoff.stumbled(pod.recipe(), cause),
            (Action::PinPod(pod), Ok(())) => self.backoff.succeeded(&pod.recipe()),
            _ => {}
        }
    }
}

fn label(action: &Action) -> &'static str {
    match action {
        Action::CreatePod { .. } => "create_pod",
        Action::PinPod(_) => "pin_pod",
        Action::RetirePod(..) => "retire_pod",
        Action::ReapPod(_) => "reap_pod",
        Action::CheckClaim(_) => "check_claim",
        Action::DeleteClaim(_) => "delete_claim",
    }
}

async fn act(store: Store, name: String, action: Action) -> (String, Action, Outcome<()>) {
    let outcome = match &action {
        Action::CreatePod { pool, host_port } => {
            let pod = NewPod { name: name.clone(), pool: pool.clone(), host_port: *host_port };
            store.create_pod(&pod).await.map(|_| tracing::info!(pod = name, "pod created"))
        }
        Action::PinPod(pod) => store.pin_pod(pod).await.map(|_| tracing::info!(pod = name, "pod ready")),
        Action::RetirePod(pod, why) => retire(&store, pod, why).await,
        Action::ReapPod(pod) => reap(&store, pod).await,
        Action::CheckClaim(claim) => store.check_claim(claim.clone()).await.map(drop),
        Action::DeleteClaim(claim) => store.delete_claim(claim).await,
    };
    // A conflict means that the cache is behind, and the next plan would be the same.
    let refreshed = match (&outcome, &action) {
        (Ok(()), _) | (_, Action::CreatePod { .. }) => true,
        (Err(Fault::Conflict), Action::CheckClaim(_) | Action::DeleteClaim(_)) => {
            store.read_claim(&name).await.is_ok()
        }
        (Err(Fault::Conflict), _) => store.read_pod(&name).await.is_ok(),
        (Err(Fault::Failed(_)), _) => false,
    };
    if !refreshed {
        sleep(RETRY_DELAY).await;
    }
    (name, action, outcome)
}

async fn retire(store: &Store, pod: &Pod, why: &Retirement) -> Outcome<()> {
    store.delete_pod(pod).await?;
    match why {
        Retirement::Surplus => tracing::info!(pod = pod.meta.name, "pod no longer needed"),
        Retirement::Broken(message) | Retirement::FailedToStart(message) | Retirement::DiedYoung(message) => {
            tracing::warn!(pod = pod.meta.name, cause = message, "pod replaced");
            let (subject, message) = (Subject::Pod(pod.meta.clone()), message.clone());
            store.backend.announce(Notice { subject, warning: true, reason: "Replaced", message });
        }
    }
    Ok(())
}

async fn reap(store: &Store, pod: &Pod) -> Outcome<()> {
    let Some(owner) = &pod.owner else { return Ok(()) };
    // The caches of pods and of claims lag separately, so the claim may only seem to be missing.
    if store.read_claim(&owner.name).await?.is_some_and(|claim| pod.belongs_to(&claim) && claim.holds(pod)) {
        return Ok(());
    }
    store
        .delete_pod(pod)
        .await
        .inspect(|()| tracing::info!(pod = pod.meta.name, claim = owner.name, "pod deleted"))
}

/// Reads again whatever only our own calls have shown, in case it has gone while a watch was broken.
async fn check_unconfirmed(store: &Store, period: Duration) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let (pods, claims) = store.cache.unconfirmed();
        // A read that fails is tried again at the next tick.
        for name in pods {
            let _ = store.read_pod(&name).await;
        }
        for name in claims {
            let _ = store.read_claim(&name).await;
        }
    }
}
