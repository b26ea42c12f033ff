//! The allocation benchmark. Allocs take turns with bare PATCHes, so that noise hits both.
//!
//! Nothing is paused for it: the operator refills the pool whenever it sees fit.

use std::time::{Duration, Instant};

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
    cluster::{self, NAMESPACE, PATIENCE, USER, eventually},
    operator, peers,
    report::{Latencies, Rate, Report},
    settings::AllocSettings,
    stand_ins::{
        kubelet::{self, Census},
        nodes,
        runners::Runners,
    },
};

/// The two sizes of the pool.
const SMALL: usize = 10;
const LARGE: usize = 1000;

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
    operator::install(settings, &admin, SMALL).await?;
    nodes::create(&admin, settings.runner_network).await?;

    let runners = Runners::new(settings.runner_network)?;
    let (counter, census) = watch::channel(Census::default());
    let mut stand_ins = JoinSet::new();
    stand_ins.spawn(nodes::keep_alive(admin.clone()));
    stand_ins.spawn(runners.clone().serve(operator::authority(&admin).await?));
    stand_ins.spawn(kubelet::run(Api::namespaced(admin.clone(), NAMESPACE), runners, counter));

    let bench = Bench { caller: Caller::new(cluster::connect(&settings.cluster, USER).await?), census };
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
    census: watch::Receiver<Census>,
}

impl Bench {
    async fn measure(&self, settings: &AllocSettings, admin: &Client) -> Result<Report> {
        self.settle(SMALL).await?;
        peers::create(admin, CLIENTS, settings.runner_network).await?;
        let small = self.latencies(SMALL).await?;

        eprintln!("Growing the pool to {LARGE}");
        operator::install(settings, admin, LARGE).await?;
        let large = self.latencies(LARGE).await?;
        let (patches, allocs, sustained) = self.rates().await?;
        self.settle(LARGE).await?;
        Ok(Report { small, large, patches, allocs, sustained, memory: operator::memory(admin).await? })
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

    async fn latencies(&self, size: usize) -> Result<Latencies> {
        self.settle(size).await?;
        eventually("the API and the caller's rights", async || {
            self.caller.patch(0).await?;
            self.caller.dealloc("unused").await
        })
        .await?;

        eprintln!("Timing {ROUNDS} allocs at {size} warm pods");
        let mut latencies = Latencies { pool_size: size, ..Latencies::default() };
        for round in 0..WARM_UP_ROUNDS + ROUNDS {
            self.settle(size).await?;
            // The first request after a pause is slower. That must not be the one that allocs are judged by.
            self.caller.patch(0).await?;
            let patch = self.caller.patch(0).await?;
            let claimed = self.caller.alloc().await?;
            if round >= WARM_UP_ROUNDS {
                latencies.patches.push(patch);
                latencies.allocs.push(claimed.took);
            }
            self.caller.dealloc(&claimed.key).await?;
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
