//! Makes a history from a seed: a small fleet, a few jobs that race, and whatever goes wrong meanwhile.

use std::time::Duration;

use futures::channel::oneshot;
use playpen_api::{Architecture, claim::Phase};

use super::{
    accidents,
    clients::{Answer, Client},
    cluster::PUBLIC_KEYS,
    scheduler::pause,
    world::{self, Milestone, Odds, Options, Report, State, World},
};

/// How often a job sends one request before it gives up.
const TRIES: usize = 3;

pub fn run(options: Options) -> Report {
    world::run(options, async |world| {
        world.with(draw_settings);
        world.boot();
        let warm_up = world.lock().dice.pick(&[0, 200, 200, 200]);
        pause(Duration::from_millis(warm_up)).await;

        let (jobs, keys) = world.with(|state| (state.dice.within(2..=4), state.dice.within(1..=3)));
        let most = world.lock().dice.pick(&[1, 3]);
        let counts: Vec<_> = (0..keys).map(|_| world.lock().dice.within(1..=most) as u32).collect();
        let jobs: Vec<_> = (0..jobs).map(|_| start_job(&world, &counts)).collect();
        for _ in 0..world.with(|state| state.dice.within(0..=3)) {
            pause(world.with(|state| state.dice.gap())).await;
            accidents::cause_one(&world);
        }
        let _ = tokio::time::timeout(world.with(patience), futures::future::join_all(jobs)).await;
        world.heal();
        world.settle().await;
        world.with(count_endings);
    })
}

/// How long the faults go on while jobs are running. It is short if the replicas disagree on the settings,
/// because two such leaders undo each other's work without rest.
fn patience(state: &mut State) -> Duration {
    let [first, second] = state.replicas.each_ref().map(|replica| &replica.pools);
    if first == second { Duration::from_secs(30) } else { Duration::from_millis(500) }
}

fn draw_settings(state: &mut State) {
    let State { dice, config, .. } = state;
    // Each history has its own mix, since many faults at once hide what one alone would show.
    let odds = Odds {
        slow_call: dice.pick(&[0, 10, 30]),
        failed_call: dice.pick(&[0, 3, 8, 20]),
        lag: dice.pick(&[0, 5, 20]),
        relist: dice.pick(&[0, 50]),
        bad_pod: dice.pick(&[0, 0, 20]),
    };
    config.amd64_count = dice.pick(&[0, 1, 1, 2, 2, 3, 4]);
    config.arm64_count = dice.pick(&[0, 0, 0, 1]);
    config.max_count = dice.pick(&[None, None, Some(4)]);
    config.max_waiting = dice.pick(&[1, 8, 8]);
    config.host_ports = Some(1..=dice.pick(&[4, 12]));
    config.start_timeout = Duration::from_secs(15);
    // Only a gap in a watch can hide an event. Without one, the history has to settle on events alone.
    if odds.relist == 0 {
        config.reconcile_interval = Duration::from_secs(24 * 60 * 60);
    }
    let amd64 = config.amd64_count;
    let arm64 = config.arm64_count;
    state.odds = odds;
    if let Some(quota) = state.dice.pick(&[None, None, None, Some(1), Some(3)]) {
        state.set_quota(quota);
    }
    state.note(format_args!("targets {amd64} and {arm64}, {odds:?}"));
}

/// `counts` has, for each key, how many machines it asks for. The receiver learns when the job is over.
fn start_job(world: &World, counts: &[u32]) -> oneshot::Receiver<()> {
    let key = world.lock().dice.below(counts.len());
    let mut client = world.client(["a", "b", "c"][key]);
    let State { dice, config, scheduler, .. } = &mut *world.lock();
    client.request.wait_seconds = dice.pick(&[None, Some(2)]);
    client.request.ttl_seconds = [Some(5), None, Some(30)][key];
    client.request.count = Some(counts[key]);
    if key == 2 && config.arm64_count > 0 {
        client.request.architecture = Some(Architecture::Arm64);
    }
    if key == 1 && config.arm64_count > 0 {
        client = client.of_machines(
            &[Architecture::Amd64, Architecture::Arm64, Architecture::Amd64][..counts[key] as usize],
        );
    }
    if dice.percent(10) {
        client.request.wire_guard_public_key = Some(PUBLIC_KEYS[1]);
    }
    let (running, over) = oneshot::channel();
    scheduler.spawn(async move {
        work(&client).await;
        drop(running);
    });
    over
}

async fn work(client: &Client) {
    let percent = |odds| client.world.lock().dice.percent(odds);
    let granted = insist(client, |replica| client.alloc(replica)).await;
    if granted && client.request.count > Some(1) {
        client.world.lock().reach(Milestone::Other("several machines were granted"));
    }
    if granted && percent(40) {
        pause(client.world.with(|state| state.dice.delay())).await;
        if percent(50) {
            insist(client, |replica| client.renew(replica)).await;
        } else {
            insist(client, |replica| client.alloc(replica)).await;
        }
    }
    if percent(30) {
        return client.world.lock().reach(Milestone::Other("a client vanished"));
    }
    if insist(client, |replica| client.dealloc(replica)).await && percent(15) {
        insist(client, |replica| client.alloc(replica)).await;
    }
}

/// Repeats a request at any replica while that may help, and says whether it succeeded.
async fn insist<T, F: Future<Output = Answer<T>>>(client: &Client, ask: impl Fn(usize) -> F) -> bool {
    for _ in 0..TRIES {
        let (gap, replica, gives_up) =
            client.world.with(|State { dice, .. }| (dice.gap(), dice.below(2), dice.percent(15)));
        pause(gap).await;
        match ask(replica).await {
            Some(Ok(_)) => return true,
            Some(Err(refusal)) if !refusal.kind.is_passing() => break,
            _ if gives_up => break,
            _ => {}
        }
    }
    false
}

fn count_endings(state: &mut State) {
    for phase in state.audit.endings().collect::<Vec<_>>() {
        state.reach(Milestone::Other(match phase {
            Phase::Pending | Phase::Bound => "a claim was undone",
            Phase::Released => "a claim was released",
            Phase::Expired => "a claim expired",
            Phase::Lost => "a claim was lost",
        }));
    }
}
