//! The allocation benchmark. Allocs take turns with bare PATCHes, so that noise hits both.
//!
//! Nothing is paused for it: the operator refills the pool whenever it sees fit.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use kube::{Api, Client};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    caller::{Caller, Claimed},
    cluster::{self, LIMITED_USER, NAMESPACE, PATIENCE, USER, eventually},
    operator::{self, Fleet},
    peers,
    report::{Latencies, Rate, Report},
    settings::AllocSettings,
    stand_ins::{
        kubelet::{self, Census},
        nodes,
        runners::Runners,
    },
};

/// The sizes of the pool. The bursts are at the second.
const SMALL: usize = 10;
const LARGE: usize = 1000;
pub const HUGE: usize = 10_000;

/// The pool of real runners, and how many allocs are timed on it.
const REAL: usize = 4;
const REAL_ROUNDS: usize = 60;

/// Timed rounds of one PATCH and one alloc at each size, and the rounds before them that open connections.
const ROUNDS: usize = 200;
const WARM_UP_ROUNDS: usize = 20;

/// The clients of a burst.
pub const CLIENTS: usize = 16;
const BURSTS: usize = 5;

/// What each client sends in one burst. The two kinds of burst then last about as long.
const BURST_ALLOCS: usize = 20;
const BURST_PATCHES: usize = 100;

/// Lets the other watchers see what ours has seen.
const SETTLING: Duration = Duration::from_millis(50);

pub async fn run(settings: &AllocSettings) -> Result<Report> {
    let admin = cluster::connect(&settings.cluster, "admin").await?;
    eprintln!("Installing the operator");
    operator::install(settings, &admin, Fleet::StandIns(SMALL)).await?;
    nodes::create(&admin, settings.runner_network).await?;

    let runners = Runners::new(settings.runner_network)?;
    let (counter, census) = watch::channel(Census::default());
    let mut stand_ins = JoinSet::new();
    stand_ins.spawn(nodes::keep_alive(admin.clone()));
    stand_ins.spawn(runners.clone().serve(operator::authority(&admin).await?));
    stand_ins.spawn(kubelet::run(Api::namespaced(admin.clone(), NAMESPACE), runners, counter));

    let caller = async |user| cluster::connect(&settings.cluster, user).await.map(Caller::new);
    let bench = Bench { caller: caller(USER).await?, limited: caller(LIMITED_USER).await?, census };
    tokio::select! {
        biased;
        Some(ended) = stand_ins.join_next() => {
            ended??;
            bail!("a stand-in stopped")
        }
        report = bench.measure(settings, &admin) => report,
    }
}

struct Bench {
    caller: Caller,
    /// One that has a quota.
    limited: Caller,
    census: watch::Receiver<Census>,
}

impl Bench {
    async fn measure(&self, settings: &AllocSettings, admin: &Client) -> Result<Report> {
        self.settle(SMALL).await?;
        peers::create(admin, CLIENTS, settings.runner_network).await?;
        let small = self.latencies(SMALL, &self.caller).await?;
        let with_quota = self.latencies(SMALL, &self.limited).await?;

        self.empty(settings, admin).await?;
        operator::install(settings, admin, Fleet::Real(REAL)).await?;
        let real = self.real_latencies().await?;
        self.empty(settings, admin).await?;

        eprintln!("Growing the pool to {LARGE}");
        operator::install(settings, admin, Fleet::StandIns(LARGE)).await?;
        let large = self.latencies(LARGE, &self.caller).await?;
        let (patches, allocs, sustained) = self.rates().await?;
        self.settle(LARGE).await?;
        let memory = operator::memory(admin).await?;

        eprintln!("Growing the pool to {HUGE}");
        operator::install(settings, admin, Fleet::StandIns(HUGE)).await?;
        let huge = self.latencies(HUGE, &self.caller).await?;
        let huge_memory = operator::memory(admin).await?;
        Ok(Report { small, with_quota, real, large, huge, patches, allocs, sustained, memory, huge_memory })
    }

    /// Or the next kind of runner would only roll out over this one.
    async fn empty(&self, settings: &AllocSettings, admin: &Client) -> Result<()> {
        operator::install(settings, admin, Fleet::StandIns(0)).await?;
        self.settle(0).await
    }

    async fn wait_for_api(&self, caller: &Caller) -> Result<()> {
        eventually("the API and the caller's rights", async || {
            self.caller.patch(0).await?;
            caller.dealloc("unused").await
        })
        .await
    }

    /// Each alloc comes as soon as a runner is warm. So the pool is all but empty, and the node is always starting
    /// runners and ending others.
    async fn real_latencies(&self) -> Result<Latencies> {
        self.settle(REAL).await?;
        self.wait_for_api(&self.caller).await?;
        eprintln!("Timing {REAL_ROUNDS} allocs of real runners, while their pool refills");
        let mut latencies = Latencies::default();
        let mut taken = HashSet::new();
        for round in 0..REAL + REAL_ROUNDS {
            let mut census = self.census.clone();
            let warm = census.wait_for(|census| !census.warm.is_subset(&taken));
            drop(timeout(PATIENCE, warm).await.context("no real runner became warm")??);
            sleep(SETTLING).await;
            let claimed = self.round(&self.caller, (round >= REAL).then_some(&mut latencies)).await?;
            taken.insert(claimed.pod);
        }
        Ok(latencies)
    }

    /// One PATCH, one alloc and its dealloc.
    async fn round(&self, caller: &Caller, timings: Option<&mut Latencies>) -> Result<Claimed> {
        // The first request after a pause is slower. That must not be the one that allocs are judged by.
        self.caller.patch(0).await?;
        let patch = self.caller.patch(0).await?;
        let claimed = caller.alloc().await?;
        if let Some(timings) = timings {
            timings.patches.push(patch);
            timings.allocs.push(claimed.took);
        }
        caller.dealloc(&claimed.key).await.map(|()| claimed)
    }

    /// Waits until there are exactly `size` runner pods, all of them warm.
    async fn settle(&self, size: usize) -> Result<()> {
        self.full(size, 0).await?;
        sleep(SETTLING).await;
        Ok(())
    }

    async fn full(&self, size: usize, claimed: usize) -> Result<()> {
        let mut census = self.census.clone();
        let full = census.wait_for(|census| census.all.len() == size + claimed && census.warm.len() == size);
        timeout(PATIENCE, full).await.with_context(|| {
            let census = self.census.borrow();
            format!("the pool has {} warm pods among {}, not {size}", census.warm.len(), census.all.len())
        })??;
        Ok(())
    }

    async fn latencies(&self, size: usize, caller: &Caller) -> Result<Latencies> {
        self.settle(size).await?;
        self.wait_for_api(caller).await?;
        eprintln!("Timing {ROUNDS} allocs at {size} warm pods");
        let mut latencies = Latencies::default();
        for round in 0..WARM_UP_ROUNDS + ROUNDS {
            self.settle(size).await?;
            let claimed = self.round(caller, (round >= WARM_UP_ROUNDS).then_some(&mut latencies)).await?;
            self.gone(&[claimed]).await?;
        }
        Ok(latencies)
    }

    /// Waits until the census has seen these claims' pods go. Until then it may still show them as warm.
    async fn gone(&self, claims: &[Claimed]) -> Result<()> {
        let mut census = self.census.clone();
        let gone = census.wait_for(|census| claims.iter().all(|claim| !census.all.contains(&claim.pod)));
        timeout(PATIENCE, gone).await.context("a released pod was not deleted")??;
        Ok(())
    }

    /// The rates of PATCHes, of allocs, and of allocs counted until the pool has made up for them.
    async fn rates(&self) -> Result<(Rate, Rate, Rate)> {
        eprintln!("Timing {BURSTS} bursts from {CLIENTS} clients");
        let mut patches = Rate::default();
        let mut allocs = Rate::default();
        let mut sustained = Rate::default();
        // This opens the clients' connections.
        burst(&mut Rate::default(), 1, |client| self.caller.patch(client)).await?;
        for _ in 0..BURSTS {
            self.settle(LARGE).await?;
            burst(&mut patches, BURST_PATCHES, |client| self.caller.patch(client)).await?;
            let started = Instant::now();
            let claims = burst(&mut allocs, BURST_ALLOCS, |_| self.caller.alloc()).await?;
            self.full(LARGE, claims.len()).await?;
            sustained.took += started.elapsed();
            sustained.requests += claims.len();
            for some in claims.chunks(CLIENTS) {
                try_join_all(some.iter().map(|claim| self.caller.dealloc(&claim.key))).await?;
            }
            self.gone(&claims).await?;
        }
        Ok((patches, allocs, sustained))
    }
}

/// Has every client send `each` requests, one after another, and adds them to `rate`.
async fn burst<T, F>(rate: &mut Rate, each: usize, request: impl Fn(usize) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    let started = Instant::now();
    let answers = try_join_all((0..CLIENTS).map(async |client| {
        let mut answers = Vec::new();
        for _ in 0..each {
            answers.push(request(client).await?);
        }
        anyhow::Ok(answers)
    }))
    .await?;
    rate.took += started.elapsed();
    rate.requests += CLIENTS * each;
    Ok(answers.into_iter().flatten().collect())
}
