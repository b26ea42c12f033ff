//! Watches that lag, each by itself, and that break and list again.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::{
    cluster::Cluster,
    scheduler::pause,
    world::{Milestone, World},
};
use crate::{
    backend::Change,
    cache::Cache,
    model::{Claim, Declaration, Node, Pod},
};

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Pods,
    Claims,
    Nodes,
    Pools,
}

/// Every change to objects of one kind, in order.
pub struct Log<T> {
    pub changes: Vec<Change<T>>,
    grown: Arc<Notify>,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { changes: Vec::new(), grown: Arc::default() }
    }
}

impl<T> Log<T> {
    pub fn push(&mut self, change: Change<T>) {
        self.changes.push(change);
        self.grown.notify_waiters();
    }
}

pub struct Watch<T> {
    kind: Kind,
    log: fn(&Cluster) -> &Log<T>,
    list: fn(&Cluster) -> Vec<T>,
    apply: fn(&Cache, Change<T>),
}

pub const PODS: Watch<Pod> = Watch {
    kind: Kind::Pods,
    log: |cluster| &cluster.pod_log,
    list: |cluster| cluster.ledger.pods.values().cloned().collect(),
    apply: Cache::apply_pods,
};

pub const CLAIMS: Watch<Claim> = Watch {
    kind: Kind::Claims,
    log: |cluster| &cluster.claim_log,
    list: |cluster| cluster.ledger.claims.values().cloned().collect(),
    apply: Cache::apply_claims,
};

pub const NODES: Watch<Node> = Watch {
    kind: Kind::Nodes,
    log: |cluster| &cluster.node_log,
    list: |cluster| cluster.nodes.values().cloned().collect(),
    apply: Cache::apply_nodes,
};

pub const POOLS: Watch<Declaration> = Watch {
    kind: Kind::Pools,
    log: |cluster| &cluster.pool_log,
    list: |cluster| cluster.ledger.pools.values().cloned().collect(),
    apply: Cache::apply_declarations,
};

impl<T: Clone> Watch<T> {
    /// Feeds a replica's cache for ever.
    pub async fn follow(&self, world: &World, replica: usize, cache: &Cache) {
        let grown = (self.log)(&world.lock().cluster).grown.clone();
        let (mut next, mut relist) = (0, true);
        loop {
            let change = world.with(|state| {
                let changes = &(self.log)(&state.cluster).changes;
                if relist {
                    next = changes.len();
                    return Some(Change::Listed((self.list)(&state.cluster)));
                }
                changes.get(next).cloned().inspect(|_| next += 1)
            });
            let Some(change) = change else {
                grown.notified().await;
                continue;
            };
            // A list is delayed like any change, so it too can be old when it arrives.
            let delay = self.lag(world, replica);
            pause(delay).await;
            let (lagged, listed) = (!delay.is_zero(), relist);
            (self.apply)(cache, change);
            relist = world.with(|state| {
                if lagged || listed {
                    let what = if listed { "lists" } else { "moves on" };
                    state.note(format_args!("replica {replica}'s watch of {:?} {what}", self.kind));
                }
                let skips = next < (self.log)(&state.cluster).changes.len();
                let relist = skips && lagged && state.dice.percent(state.odds.relist);
                if relist {
                    state.reach(Milestone::Other("a relist skipped changes"));
                }
                relist
            });
        }
    }

    fn lag(&self, world: &World, replica: usize) -> Duration {
        let mut state = world.lock();
        let stalled_until = state.replicas[replica].stalled_until[self.kind as usize];
        let (mut delay, odds) =
            (stalled_until.map_or(Duration::ZERO, |end| end - Instant::now()), state.odds);
        if state.dice.percent(odds.lag) {
            delay += state.dice.delay();
            state.reach(Milestone::Other("a watch lagged"));
        }
        delay
    }
}

impl World {
    /// Keeps all news of one kind from a replica for a while.
    pub fn stall(&self, replica: usize, kind: Kind, duration: Duration) {
        let mut state = self.lock();
        state.note(format_args!("replica {replica}'s watch of {kind:?} stalls for {duration:?}"));
        state.replicas[replica].stalled_until[kind as usize] = Some(Instant::now() + duration);
    }
}
