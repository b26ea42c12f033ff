//! The indexes that must agree for a pod to be reserved, under one lock.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use playpen_api::{PoolCapacity, claim::Member};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use tokio::sync::watch;

use super::{
    claims::ClaimIndex,
    nodes::NodeIndex,
    pods::PodIndex,
    signals::Subscription,
    state::State,
    table::{Edit, Table},
    views::{PoolFacts, Snapshot},
    waiters::{Place, WaiterIndex},
};
use crate::model::{Change, Claim, ClaimSpec, Meta, Need, Node, Pod, Pool, PoolFailures};

pub(crate) struct Inventory {
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

/// Pods that no other request of this replica will choose while this lives.
pub(crate) struct Reservation<'a> {
    inventory: &'a Inventory,
    /// In the order of the claim's machines.
    pub members: Vec<Member>,
    waiter: Option<String>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.inventory.update(|state| {
            self.members.iter().for_each(|member| state.pods.unchoose(&member.pod_name, &state.nodes));
            if let Some(name) = &self.waiter {
                state.waiters.served.remove(name);
            }
        });
    }
}

/// Room in a queue, held while the claim that will fill it is being written.
pub(crate) struct QueueSlot<'a> {
    inventory: &'a Inventory,
    needs: Arc<[Need]>,
}

impl Drop for QueueSlot<'_> {
    fn drop(&mut self) {
        self.inventory.state.lock().waiters.end_joining(&self.needs);
    }
}

/// Changes.
impl Inventory {
    pub(super) fn new(seed: u64) -> Self {
        let state = State {
            pods: PodIndex::default(),
            claims: ClaimIndex::default(),
            nodes: NodeIndex::default(),
            waiters: WaiterIndex::default(),
            ports: Arc::default(),
            failures: PoolFailures::new(),
            random: SmallRng::seed_from_u64(seed),
        };
        Self { state: Mutex::new(state), changed: watch::Sender::new(()) }
    }

    fn update(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        edit(&mut state);
        state.wake_next_in_line();
        drop(state);
        self.notify();
    }

    pub(super) fn notify(&self) {
        self.changed.send_replace(());
    }

    fn edit_pods<E: IntoIterator<Item = Edit<Pod>>>(&self, edit: impl FnOnce(&mut Table<Pod>) -> E) {
        self.update(|state| edit(&mut state.pods.table).into_iter().for_each(|edit| state.pod_edited(edit)));
    }

    fn edit_claims<E: IntoIterator<Item = Edit<Claim>>>(&self, edit: impl FnOnce(&mut Table<Claim>) -> E) {
        self.update(|state| {
            edit(&mut state.claims.table).into_iter().for_each(|edit| state.claim_edited(edit))
        });
    }

    pub(super) fn apply_pods(&self, change: Change<Pod>) {
        self.edit_pods(|table| table.apply(change));
    }

    pub fn learn_pod(&self, pod: Arc<Pod>) {
        self.edit_pods(|table| table.learn(pod));
    }

    pub fn forget_pod(&self, meta: &Meta) {
        self.edit_pods(|table| table.forget(meta));
    }

    pub(super) fn apply_claims(&self, change: Change<Claim>) {
        self.edit_claims(|table| table.apply(change));
    }

    pub fn learn_claim(&self, claim: Arc<Claim>) {
        self.edit_claims(|table| table.learn(claim));
    }

    pub fn forget_claim(&self, meta: &Meta) {
        self.edit_claims(|table| table.forget(meta));
    }

    pub(super) fn apply_nodes(&self, change: Change<Node>) {
        // Most changes to a node are heartbeats, and say nothing that is kept here.
        if matches!(&change, Change::Applied(node) if self.node(&node.name).as_ref() == Some(node)) {
            return;
        }
        self.update(|State { nodes, pods, .. }| {
            let were_open = nodes.count_open();
            let only = match &change {
                Change::Applied(node) | Change::Deleted(node) => Some(node.name.clone()),
                Change::Listed(_) => None,
            };
            nodes.apply(change);
            match only {
                Some(node) => pods.sort_those_on(&node, nodes),
                None => pods.sort_all(nodes),
            }
            if nodes.count_open() < were_open {
                pods.forget_sizes(|_| true);
            }
        });
    }

    pub(super) fn forget_sizes<'a>(&self, pools: impl Iterator<Item = &'a Pool>) {
        let names = Vec::from_iter(pools.map(|pool| pool.name.as_str()));
        self.update(|state| state.pods.forget_sizes(|pool| names.contains(&pool)));
    }

    pub fn set_failures(&self, failures: PoolFailures) {
        if self.state.lock().failures != failures {
            self.update(|state| state.failures = failures);
        }
    }

    /// Takes all the pods that the waiter at `place` needs, or a newcomer, if enough are left for those ahead.
    /// `pools` are those of `spec`.
    pub fn reserve(
        &self,
        pools: &[Pool],
        spec: &ClaimSpec,
        place: Option<&Place>,
        now: Timestamp,
    ) -> Option<Reservation<'_>> {
        let state = &mut *self.state.lock();
        let mut drawn = BTreeMap::new();
        for pool in pools {
            drawn.insert(pool.name.as_str(), state.draw(pool, spec, place, now)?.into_iter());
        }
        let members = spec.places().into_iter().map(|(pool, _)| drawn.get_mut(pool)?.next());
        let members: Vec<_> = members.collect::<Option<_>>()?;
        members.iter().for_each(|member| state.pods.choose(&member.pod_name, &state.nodes));
        let waiter = place.map(|(_, name)| name.clone());
        state.waiters.served.extend(waiter.clone());
        Some(Reservation { inventory: self, members, waiter })
    }

    /// Makes room for a newcomer in the queue of each of its pools, unless one has `limit` already.
    pub fn join_queue(&self, spec: &ClaimSpec, limit: usize, now: Timestamp) -> Option<QueueSlot<'_>> {
        let needs = spec.needs().into();
        let has_room = self.state.lock().waiters.begin_joining(&needs, limit, now);
        has_room.then(|| QueueSlot { inventory: self, needs })
    }
}

/// Questions.
impl Inventory {
    /// Wakes its holder after any change, to the pools and to leadership too. A request must not wait on this.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Wakes its holder when the claim changes, or when there are pods for it and for those ahead of it.
    pub fn subscribe_to_waiter(&self, claim: &str) -> Subscription {
        self.state.lock().waiters.signals.subscribe(claim)
    }

    pub(super) fn is_listed(&self) -> bool {
        let state = self.state.lock();
        state.pods.table.is_listed() && state.claims.table.is_listed() && state.nodes.is_listed()
    }

    pub fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.state.lock().pods.table.get(name).cloned()
    }

    pub fn claim(&self, name: &str) -> Option<Arc<Claim>> {
        self.state.lock().claims.table.get(name).cloned()
    }

    pub fn claims_of(&self, caller: &str) -> Vec<Arc<Claim>> {
        self.state.lock().claims.of_caller(caller)
    }

    pub fn all_claims(&self) -> Vec<Arc<Claim>> {
        self.state.lock().claims.table.values().cloned().collect()
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.state.lock().nodes.get(name).cloned()
    }

    pub fn node_count(&self) -> usize {
        self.state.lock().nodes.count()
    }

    /// Names of the pods and of the claims that the watches have not shown yet.
    pub fn unconfirmed(&self) -> (Vec<String>, Vec<String>) {
        let state = self.state.lock();
        (state.pods.table.unconfirmed(), state.claims.table.unconfirmed())
    }

    /// How many pods the pool's live claims hold.
    pub fn demand(&self, pool: &str) -> usize {
        self.state.lock().claims.demand(pool)
    }

    /// Where `place` is in the pool's queue, counting from 1.
    pub fn position(&self, pool: &str, place: &Place, now: Timestamp) -> usize {
        self.state.lock().waiters.queue(pool).ahead_of(Some(place), now).count() + 1
    }

    pub fn capacity(&self, pool: &Pool, now: Timestamp) -> PoolCapacity {
        let state = self.state.lock();
        let queue = state.waiters.queues.get(&pool.name);
        let facts = PoolFacts {
            pods: state.pods.of_pool(&pool.name).into_iter().flat_map(|pods| &pods.counts).collect(),
            demand: state.claims.demand(&pool.name),
            waiting: queue.into_iter().flat_map(|queue| queue.ahead_of(None, now)).collect(),
            failure: state.failures.get(&pool.name),
        };
        facts.capacity(pool)
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        Snapshot {
            pods: state.pods.with_availability(),
            claims: state.claims.table.values().cloned().collect(),
            served: state.waiters.served.clone(),
            nodes: state.nodes.all(),
            ports: state.ports.clone(),
        }
    }

    /// From the same seeded source as the choice of pods, so that a simulation can be replayed.
    pub fn random(&self) -> u64 {
        self.state.lock().random.random()
    }
}
