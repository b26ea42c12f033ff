//! Everything in one history, and how to run it.

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::future::AbortHandle;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{
    audit::{Audit, Verdict},
    calls::{Call, Failure, Fate},
    cluster::{Cluster, Start},
    dice::Dice,
    scheduler::{Scheduler, pause},
};
use crate::{
    Config,
    index::Indexes,
    model::{Pool, after},
    service::Service,
};

/// How often things go wrong, in percent. The default is never.
#[derive(Debug, Clone, Copy, Default)]
pub struct Odds {
    pub slow_call: usize,
    pub failed_call: usize,
    pub lag: usize,
    pub relist: usize,
    pub bad_pod: usize,
}

/// How a history is run.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub seed: u64,
    /// Whether to write down what happens, which takes as long as the history itself.
    pub traced: bool,
    /// A call whose version precondition the backend ignores.
    pub unguarded: Option<Call>,
}

/// Something that a history reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Failed(Call, Failure),
    LandedUnreported(Call),
    LandedLate(Call),
    Conflict(Call),
    Answered(&'static str, u16),
    Other(&'static str),
}

pub struct Report {
    pub verdict: Verdict,
    pub trace: Vec<String>,
    pub milestones: BTreeMap<Milestone, usize>,
}

#[derive(Clone)]
pub struct World(Arc<Mutex<State>>);

pub struct State {
    pub options: Options,
    pub dice: Dice,
    pub odds: Odds,
    /// What a replica that starts now is given.
    pub config: Config,
    pub template: String,
    pub cluster: Cluster,
    pub replicas: [Replica; 2],
    pub audit: Audit,
    /// Fates for the next calls of these kinds, whatever the odds.
    pub traps: Vec<(Call, Fate)>,
    /// How new pods start, whatever the odds.
    pub start: Option<Start>,
    /// Every call that a replica has made, and whether a request made it.
    pub calls: Vec<(Call, bool)>,
    pub scheduler: Scheduler,
    began: Instant,
    report: Report,
}

#[derive(Default)]
pub struct Replica {
    /// `None` before the first start.
    pub service: Option<Arc<Service>>,
    /// The built-in pools that it was started with.
    pub pools: Arc<[Pool]>,
    pub leads: bool,
    /// For each kind of watch.
    pub stalled_until: [Option<Instant>; 4],
    /// Everything that ends when the process does.
    pub work: Vec<AbortHandle>,
}

impl Replica {
    pub fn indexes(&self) -> Option<&Indexes> {
        self.service.as_ref().map(|service| &*service.store.indexes)
    }
}

/// Runs `script` in a new world, until it ends, breaks an invariant or panics.
pub fn run<F>(options: Options, script: impl FnOnce(World) -> F) -> Report
where
    F: Future<Output = ()> + Send + 'static,
{
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _clock = runtime.enter();
    let scheduler = Scheduler::default();
    let mut dice = Dice::new(options.seed);
    let order = Dice::new(dice.seed());
    let world = World(Arc::new(Mutex::new(State::new(options, dice, scheduler.clone()))));
    let script = script(world.clone());
    let ending = scheduler.clone();
    scheduler.spawn(async move {
        script.await;
        ending.stop();
    });
    let panicked = catch_unwind(AssertUnwindSafe(|| runtime.block_on(scheduler.run(order)))).is_err();
    let mut state = world.lock();
    if panicked {
        state.judge(Err("a task panicked".into()));
    }
    // Replicas and the world refer to each other.
    state.replicas = Default::default();
    std::mem::replace(&mut state.report, Report::empty())
}

impl Report {
    fn empty() -> Self {
        Self { verdict: Ok(()), trace: Vec::new(), milestones: BTreeMap::new() }
    }
}

impl World {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.lock())
    }

    /// Changes the cluster, and lets the watches and the kubelets know.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        state.publish(self);
        result
    }

    /// A task that makes a change after `delay`.
    pub fn change_after<F>(&self, delay: Duration, change: F) -> impl Future<Output = ()> + Send + use<F>
    where
        F: FnOnce(&mut State) + Send,
    {
        let world = self.clone();
        async move {
            pause(delay).await;
            world.change(change);
        }
    }
}

impl State {
    fn new(options: Options, dice: Dice, scheduler: Scheduler) -> Self {
        Self {
            options,
            dice,
            odds: Odds::default(),
            config: Config { arm64_count: 0, ..Config::default() },
            template: "first".into(),
            cluster: Cluster::new(),
            replicas: Default::default(),
            audit: Audit::default(),
            traps: Vec::new(),
            start: None,
            calls: Vec::new(),
            scheduler,
            began: Instant::now(),
            report: Report::empty(),
        }
    }

    /// For replicas that start after this.
    pub fn set_quota(&mut self, machines: usize) {
        self.note(format_args!("the quota is {machines}"));
        self.config.quotas = vec![format!("user:*={machines}").parse().unwrap()];
        self.audit.quota = Some(machines);
    }

    pub fn now(&self) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, self.began.elapsed())
    }

    pub fn note(&mut self, event: fmt::Arguments<'_>) {
        if self.options.traced {
            self.report.trace.push(format!("{:8.3} {event}", self.began.elapsed().as_secs_f64()));
        }
    }

    pub fn reach(&mut self, milestone: Milestone) {
        *self.report.milestones.entry(milestone).or_default() += 1;
    }

    /// Ends the history at the first thing that is wrong.
    pub fn judge(&mut self, verdict: Verdict) {
        if verdict.is_err() && self.report.verdict.is_ok() {
            self.report.verdict = verdict;
            self.scheduler.stop();
        }
    }
}
