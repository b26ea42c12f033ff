//! Watches that lag, each by itself, and that break and list again.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    cluster::{Cluster, Log},
    scheduler::pause,
    trace::Shown,
    world::{Milestone, State, World},
};
use crate::{
    backend::Feed,
    model::{Change, Claim, Declaration, Event, Node, Pod},
};

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Pods,
    Claims,
    Nodes,
    Pools,
}

pub struct Watch<T> {
    kind: Kind,
    log: fn(&Cluster) -> &Log<T>,
    list: fn(&Cluster) -> Vec<T>,
    event: fn(Change<T>) -> Event,
}

pub const PODS: Watch<Pod> = Watch {
    kind: Kind::Pods,
    log: |cluster| &cluster.pod_log,
    list: |cluster| cluster.objects.pods.values().cloned().collect(),
    event: Event::Pods,
};

pub const CLAIMS: Watch<Claim> = Watch {
    kind: Kind::Claims,
    log: |cluster| &cluster.claim_log,
    list: |cluster| cluster.objects.claims.values().cloned().collect(),
    event: Event::Claims,
};

pub const NODES: Watch<Node> = Watch {
    kind: Kind::Nodes,
    log: |cluster| &cluster.node_log,
    list: |cluster| cluster.nodes.values().cloned().collect(),
    event: Event::Nodes,
};

pub const POOLS: Watch<Declaration> = Watch {
    kind: Kind::Pools,
    log: |cluster| &cluster.pool_log,
    list: |cluster| cluster.objects.pools.values().cloned().collect(),
    event: |change| Event::Declarations(change.into()),
};

impl<T: Clone> Watch<T> {
    /// Feeds a replica's indexes for ever.
    pub async fn follow(&self, world: &World, replica: usize, feed: &Feed) {
        let grown = (self.log)(&world.lock().cluster).grown.clone();
        let mut next = 0;
        let mut relist = true;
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
            let lagged = !delay.is_zero();
            let listed = relist;
            feed((self.event)(change));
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
        let mut delay = stalled_until.map_or(Duration::ZERO, |end| end - Instant::now());
        let odds = state.odds;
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

impl State {
    /// Passes the objects' changes on to the kubelets and the watches.
    pub fn publish(&mut self, world: &World) {
        while !self.cluster.objects.events.is_empty() {
            match self.cluster.objects.events.remove(0) {
                Event::Pods(change) => {
                    self.note(format_args!("    {}", Shown(&change)));
                    self.tend(&change, world);
                    self.cluster.pod_log.push(change);
                }
                Event::Claims(change) => {
                    self.note(format_args!("    {}", Shown(&change)));
                    self.cluster.claim_log.push(change);
                }
                Event::Declarations(change) => self.cluster.pool_log.push(*change),
                _ => {}
            }
        }
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let node = self.cluster.nodes.get_mut(name).unwrap();
        edit(node);
        let node = node.clone();
        self.note(format_args!("    {node:?}"));
        self.audit.node_changed(&node);
        self.cluster.node_log.push(Change::Applied(node));
        self.place_waiting_pods();
    }
}
