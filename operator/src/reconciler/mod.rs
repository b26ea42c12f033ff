//! Carries out the planner's actions whenever an index changes, on the replica that leads.

mod actions;
mod backoff;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use self::{actions::act, backoff::Backoff};
use crate::{
    Config,
    backend::{BackendError, BackendResult},
    index::Snapshot,
    metrics::Metrics,
    model::{Availability, NewPod, PoolFailures},
    planner::{self, Action, Inputs, Retirement},
    runners::RunnerControl,
    store::Store,
};

/// Bounds the actions in flight.
const MAX_ACTIONS: usize = 64;

/// Bounds those among them that try a runner again which has not answered. Each may take seconds.
const MAX_RETRIES: usize = MAX_ACTIONS / 4;

/// A plan looks at every pod, and holds up the watches meanwhile. So the next waits this many times as long as it took.
const REST_PER_PLAN: u32 = 19;

pub(crate) struct Reconciler {
    store: Store,
    runners: Arc<dyn RunnerControl>,
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    failures: watch::Sender<PoolFailures>,
    /// Names of the pods and claims that an action is working on.
    busy: BTreeSet<String>,
    /// Starting pods whose runners have not answered.
    unreachable: BTreeSet<String>,
    creating: Vec<NewPod>,
    backoff: Backoff,
    starting_since: BTreeMap<String, Timestamp>,
}

impl Reconciler {
    pub fn new(
        store: Store,
        runners: Arc<dyn RunnerControl>,
        config: Arc<Config>,
        metrics: Arc<Metrics>,
        failures: watch::Sender<PoolFailures>,
    ) -> Self {
        Self {
            store,
            runners,
            config,
            metrics,
            failures,
            busy: BTreeSet::new(),
            unreachable: BTreeSet::new(),
            creating: Vec::new(),
            backoff: Backoff::default(),
            starting_since: BTreeMap::new(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let store = self.store.clone();
        let period = self.config.reconcile_interval;
        tokio::join!(self.plan_and_act(), check_unconfirmed(&store, period));
    }

    async fn plan_and_act(&mut self) {
        let mut changes = self.store.indexes.inventory.subscribe();
        let mut running = FuturesUnordered::new();
        let mut earliest = Instant::now();
        let mut due = Instant::now();
        loop {
            tokio::select! {
                biased;
                Some((name, action, outcome)) = running.next() => {
                    self.finish(name, action, outcome);
                    due = earliest;
                }
                () = sleep_until(due) => {
                    changes.mark_unchanged();
                    let began = Instant::now();
                    let (actions, rest) = self.plan();
                    let now = Instant::now();
                    let spacing = self.config.plan_spacing.max((now - began) * REST_PER_PLAN);
                    earliest = now + spacing;
                    due = now + rest.max(spacing);
                    let room = MAX_ACTIONS - running.len();
                    let started =
                        actions.into_iter().filter_map(|action| Some((self.begin(&action)?, action)));
                    for (name, action) in started.take(room).collect::<Vec<_>>() {
                        running.push(act(self.store.clone(), self.runners.clone(), name, action));
                    }
                }
                _ = changes.changed(), if due > earliest => due = earliest,
            }
        }
    }

    /// What to do now, and how long that holds if nothing changes.
    fn plan(&mut self) -> (Vec<Action>, Duration) {
        let indexes = &self.store.indexes;
        let now = self.store.now();
        let interval = self.config.reconcile_interval;
        if !indexes.is_synced() || !indexes.is_leading() {
            self.starting_since.clear();
            return (Vec::new(), interval);
        }
        let pools = indexes.pools.all();
        let snapshot = indexes.inventory.snapshot();
        self.backoff.keep_to(&pools);
        let failures = self.backoff.failures(&pools);
        indexes.inventory.set_failures(failures.clone());
        self.failures.send_if_modified(|told| std::mem::replace(told, failures) != *told);
        self.starting_since = self.starting(&snapshot, now);
        self.unreachable.retain(|name| self.starting_since.contains_key(name));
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
        let starting = snapshot
            .pods
            .iter()
            .filter(|(_, availability)| matches!(availability, Availability::Starting(_)));
        let since = |name: &String| (name.clone(), self.starting_since.get(name).copied().unwrap_or(now));
        starting.map(|(pod, _)| since(&pod.meta.name)).collect()
    }

    /// Marks the action's object as busy and returns its name, unless it is busy already.
    fn begin(&mut self, action: &Action) -> Option<String> {
        let name = match action {
            Action::CreatePod { pool, host_port } => {
                // 48 random bits: a name is never used twice.
                let name =
                    format!("playpen-{}-{:012x}", pool.name, self.store.indexes.inventory.random() >> 16);
                self.creating.push(NewPod { name: name.clone(), pool: pool.clone(), host_port: *host_port });
                self.backoff.tried(&pool.template_key(), self.store.now());
                name
            }
            Action::PinPod(pod) | Action::RetirePod(pod, _) | Action::ReapPod(pod) => pod.meta.name.clone(),
            Action::CheckClaim(claim) | Action::DeleteClaim(claim) => claim.meta.name.clone(),
        };
        let is_retry = matches!(action, Action::PinPod(_)) && self.unreachable.contains(&name);
        let must_wait = is_retry && self.busy.intersection(&self.unreachable).count() >= MAX_RETRIES;
        if must_wait || !self.busy.insert(name.clone()) {
            return None;
        }
        // Not when the delete is answered: the watch may show it sooner, and a successor would start at once.
        match action {
            Action::RetirePod(pod, Retirement::FailedToStart(reason)) => {
                self.backoff.failed(pod.template_key(), reason.clone(), self.store.now());
            }
            Action::RetirePod(pod, Retirement::DiedYoung(reason)) => {
                self.backoff.died_young(pod.template_key(), reason.clone(), self.store.now());
            }
            _ => {}
        }
        Some(name)
    }

    fn finish(&mut self, name: String, action: Action, outcome: BackendResult<()>) {
        self.busy.remove(&name);
        self.creating.retain(|pod| pod.name != name);
        if let Err(BackendError::Failed(cause)) = &outcome {
            tracing::warn!(object = name, action = label(&action), cause, "reconciling failed");
        }
        self.metrics.reconciled(label(&action), matches!(outcome, Err(BackendError::Failed(_))));
        match (action, outcome) {
            (Action::CreatePod { pool, .. }, Err(fault)) => {
                self.backoff.failed(pool.template_key(), fault.to_string(), self.store.now());
            }
            (Action::PinPod(pod), Err(BackendError::Failed(cause))) => {
                self.unreachable.insert(name);
                self.backoff.failed_without_pause(pod.template_key(), cause)
            }
            (Action::PinPod(pod), Ok(())) => self.backoff.succeeded(&pod.template_key()),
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

/// Reads again whatever only our own calls have shown, in case it has gone while a watch was broken.
async fn check_unconfirmed(store: &Store, period: Duration) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let (pods, claims) = store.indexes.inventory.unconfirmed();
        // A read that fails is tried again at the next tick.
        for name in pods {
            let _ = store.read_pod(&name).await;
        }
        for name in claims {
            let _ = store.read_claim(&name).await;
        }
    }
}
