//! Seeded histories, and proof that they are worth running.

use std::{
    collections::BTreeSet,
    env,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use crate::simulation::{
    accidents,
    calls::{Call, Failure},
    history,
    world::{Milestone, Options},
};

const HISTORIES: u64 = 10_000;

/// Runs and prints only this seed's history.
const SEED_VARIABLE: &str = "PLAYPEN_SIMULATION_SEED";

/// Runs this many histories instead.
const HISTORIES_VARIABLE: &str = "PLAYPEN_SIMULATION_HISTORIES";

fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

/// The lowest seed whose history fails.
fn first_failure(seeds: Range<u64>, unguarded: Option<Call>) -> Option<u64> {
    let next = AtomicU64::new(seeds.start);
    let end = AtomicU64::new(seeds.end);
    let search = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end.load(Ordering::Relaxed)
        {
            if history::run(Options { seed, unguarded, traced: false }).verdict.is_err() {
                end.fetch_min(seed, Ordering::Relaxed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(search);
        }
    });
    Some(end.into_inner()).filter(|seed| seeds.contains(seed))
}

#[test]
fn every_history_keeps_the_invariants_and_settles() {
    let asked = number_in(SEED_VARIABLE);
    let count = number_in(HISTORIES_VARIABLE).unwrap_or(HISTORIES);
    let Some(seed) = asked.or_else(|| first_failure(0..count, None)) else { return };
    let report = history::run(Options { seed, traced: true, unguarded: None });
    println!("{}", report.trace.join("\n"));
    if let Err(complaint) = report.verdict {
        panic!("seed {seed}: {complaint}\nreplay it with {SEED_VARIABLE}={seed}");
    }
    assert!(asked.is_some(), "seed {seed} failed, and then passed: something is left to chance");
}

#[test]
fn a_removed_precondition_is_caught() {
    for (call, expected) in [
        (Call::DeletePod, "invariant 4: pod"),
        (Call::AssignPod, "invariant"),
        (Call::UpdateClaim, "invariant"),
        (Call::DeleteClaim, "invariant 4: claim"),
        (Call::PutNote, "the quota"),
    ] {
        let unguarded = Some(call);
        let seed = first_failure(0..HISTORIES, unguarded).unwrap_or_else(|| panic!("{call:?} is not caught"));
        let complaint = history::run(Options { seed, unguarded, traced: false }).verdict.unwrap_err();
        println!("{call:?} without its version fails at seed {seed}: {complaint}");
        assert!(complaint.starts_with(expected), "{call:?}: {complaint}");
        assert_eq!(history::run(Options { seed, ..Options::default() }).verdict, Ok(()));
    }
}

#[test]
fn a_seed_replays_identically() {
    let run = |seed, traced| history::run(Options { seed, traced, unguarded: None });
    for seed in 0..50 {
        let first = run(seed, true);
        assert_eq!(first.trace, run(seed, true).trace, "seed {seed}");
        assert_eq!(first.milestones, run(seed, false).milestones, "seed {seed}");
    }
    assert_ne!(run(0, true).trace, run(1, true).trace);
}

fn promised_milestones() -> BTreeSet<Milestone> {
    use Call::*;
    let swaps = [CreateClaim, UpdateClaim, DeleteClaim, PinPod, AssignPod, DeletePod, PutNote];
    let writes = [&swaps[..], &[CreatePod, BindRunner]].concat();
    let mut promised = BTreeSet::from(swaps.map(Milestone::Conflict));
    for &call in &writes {
        promised.extend([Milestone::LandedUnreported(call), Milestone::LandedLate(call)]);
    }
    for call in writes.into_iter().chain([GetClaim, GetPod, GetNote, Identify]) {
        promised.extend(
            [Failure::Error, Failure::Silence, Failure::Crash].map(|how| Milestone::Failed(call, how)),
        );
        if !matches!(call, CreatePod | PinPod | Identify) {
            promised.insert(Milestone::Failed(call, Failure::HangUp));
        }
    }
    // 0 stands for a broken connection.
    promised.extend([0, 200, 403, 409, 410, 429, 503].map(|code| Milestone::Answered("alloc", code)));
    promised.extend([0, 200, 404, 410, 503].map(|code| Milestone::Answered("renew", code)));
    promised.extend([0, 200, 503].map(|code| Milestone::Answered("dealloc", code)));
    let others = [
        "a claim expired",
        "a claim was lost",
        "a claim was released",
        "a claim was undone",
        "a client vanished",
        "a pod did not start",
        "a pod was stuck terminating",
        "a pod was unschedulable",
        "a relist skipped changes",
        "a watch lagged",
        "several machines were granted",
    ];
    promised.extend(others.into_iter().chain(accidents::names()).map(Milestone::Other));
    promised
}

#[test]
fn the_histories_reach_every_fault_and_every_outcome() {
    let mut missing = promised_milestones();
    for seed in 0..HISTORIES {
        let reached = history::run(Options { seed, ..Options::default() }).milestones;
        missing.retain(|milestone| !reached.contains_key(milestone));
        if missing.is_empty() {
            return println!("the first {} histories reach them all", seed + 1);
        }
    }
    panic!("no history reaches {missing:?}");
}
