//! What this replica believes about pods, claims, nodes and pools.
//!
//! It may lag, so safety never rests on it: it only suggests what a compare-and-swap then tries.

mod fleet;
mod journal;
mod pool_index;
mod signals;
mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use fleet::{GoodImages, Wishes};
use jiff::Timestamp;
pub(crate) use journal::{Entry, Journal};
use parking_lot::Mutex;
use playpen_api::{
    PoolCapacity,
    claim::{ClaimSpec, Member},
};
pub(crate) use pool_index::Place;
use pool_index::{Listing, PoolIndex, Waiter};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::index::sample};
use signals::{Signals, Subscription};
use table::{Edit, Table};
use tokio::sync::watch;

use crate::{
    backend::Change,
    model::{Claim, Meta, Node, Pod, PodState, Pool, PoolFailures, Standing},
    planner::Snapshot,
};

pub(crate) struct Cache {
    state: Mutex<State>,
    changed: watch::Sender<()>,
    /// By caller.
    watchers: Signals,
    fleet: fleet::Fleet,
}

struct State {
    pods: Table<Pod>,
    claims: Table<Claim>,
    nodes: Option<BTreeMap<String, Node>>,
    journal: Journal,
    leading: bool,
    failures: PoolFailures,
    pools: BTreeMap<String, PoolIndex>,
    /// How each pod is indexed.
    standings: BTreeMap<String, Listing>,
    /// How many live claims, and requests of this replica, have chosen each pod.
    chosen: BTreeMap<String, usize>,
    /// Waiters that have reserved a pod, and have not written that yet.
    served: BTreeSet<String>,
    /// By the name of a claim.
    waiters: Signals,
    by_caller: BTreeMap<String, BTreeSet<String>>,
    /// Host ports that pods have given up, with a number that grows each time.
    freed_ports: BTreeMap<u16, u64>,
    ports_freed: u64,
    refused_ports: BTreeSet<u16>,
    random: SmallRng,
}

/// Pods that no other request of this replica will choose while this lives.
pub(crate) struct Reservation<'a> {
    cache: &'a Cache,
    /// Ordered by name.
    pub members: Vec<Member>,
    waiter: Option<String>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.cache.update(|state| {
            self.members.iter().for_each(|member| state.choose(&member.pod_name, false));
            if let Some(name) = &self.waiter {
                state.served.remove(name);
            }
        });
    }
}

/// Room in a queue, held while the claim that will fill it is being written.
pub(crate) struct Ticket<'a> {
    cache: &'a Cache,
    pool: &'a str,
    size: usize,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.cache.state.lock();
        let joining = &mut state.pool(self.pool).joining;
        if let Some(index) = joining.iter().position(|size| *size == self.size) {
            joining.swap_remove(index);
        }
    }
}

impl Cache {
    pub fn new(seed: u64, built_in: Arc<[Pool]>) -> Self {
        let state = State {
            pods: Table::default(),
            claims: Table::default(),
            nodes: None,
            journal: Journal::default(),
            leading: false,
            failures: PoolFailures::new(),
            pools: BTreeMap::new(),
            standings: BTreeMap::new(),
            chosen: BTreeMap::new(),
            served: BTreeSet::new(),
            waiters: Signals::default(),
            by_caller: BTreeMap::new(),
            freed_ports: BTreeMap::new(),
            ports_freed: 0,
            refused_ports: BTreeSet::new(),
            random: SmallRng::seed_from_u64(seed),
        };
        Self {
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
            watchers: Signals::default(),
            fleet: fleet::Fleet::new(built_in),
        }
    }

    fn update(&self, edit: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        edit(&mut state);
        state.wake_next_in_line();
        drop(state);
        self.changed.send_replace(());
    }

    /// Wakes its holder after any change. A request must not wait on this.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Wakes its holder when the claim changes, or when there are pods for it and for those ahead of it.
    pub fn subscribe_to_waiter(&self, claim: &str) -> Subscription {
        self.state.lock().waiters.subscribe(claim)
    }

    /// Wakes its holder when the journal has news of the caller's claims, and often enough to keep up with it.
    pub fn subscribe_to_caller(&self, caller: &str) -> Subscription {
        self.watchers.subscribe(caller)
    }

    pub fn apply_pods(&self, change: Change<Pod>) {
        match &change {
            Change::Listed(pods) => pods.iter().for_each(|pod| self.note_image(pod)),
            Change::Applied(pod) | Change::Deleted(pod) => self.note_image(pod),
        }
        self.update(|state| state.pods.apply(change).into_iter().for_each(|edit| state.pod_edited(edit)));
    }

    /// Says that the list of claims that follows is no newer than `version`.
    pub fn expect_claims(&self, version: u64) {
        self.state.lock().journal.expect_list(version);
    }

    /// Says that these were all the claims at `version`.
    pub fn confirm_claims(&self, version: u64, claims: &[Claim]) {
        self.state.lock().journal.confirm(version, claims);
    }

    pub fn apply_claims(&self, change: Change<Claim>) {
        self.update(|state| {
            let lap = state.journal.lap();
            state.journal.record(&change);
            match &change {
                Change::Applied(claim) | Change::Deleted(claim) if state.journal.lap() == lap => {
                    self.watchers.wake(&claim.spec.caller);
                }
                _ => self.watchers.wake_all(),
            }
            state.claims.apply(change).into_iter().for_each(|edit| state.claim_edited(edit));
        });
    }

    pub fn apply_nodes(&self, change: Change<Node>) {
        // Most changes to a node are heartbeats, and say nothing that is kept here.
        if matches!(&change, Change::Applied(node) if self.node(&node.name).as_ref() == Some(node)) {
            return;
        }
        self.update(|state| {
            let open =
                |state: &State| state.nodes.iter().flatten().filter(|(_, node)| node.is_open()).count();
            let (before, nodes) = (open(state), state.nodes.get_or_insert_default());
            match change {
                Change::Listed(all) => {
                    *nodes = all.into_iter().map(|node| (node.name.clone(), node)).collect()
                }
                Change::Applied(node) => drop(nodes.insert(node.name.clone(), node)),
                Change::Deleted(node) => drop(nodes.remove(&node.name)),
            }
            let pods: Vec<_> = state.standings.keys().cloned().collect();
            pods.iter().for_each(|pod| state.index_pod(pod));
            if open(state) < before {
                state.pools.values_mut().for_each(PoolIndex::forget_size);
            }
        });
    }

    pub fn learn_pod(&self, pod: Arc<Pod>) {
        self.update(|state| state.pods.learn(pod).into_iter().for_each(|edit| state.pod_edited(edit)));
    }

    pub fn forget_pod(&self, meta: &Meta) {
        self.update(|state| state.pods.forget(meta).into_iter().for_each(|edit| state.pod_edited(edit)));
    }

    pub fn learn_claim(&self, claim: Arc<Claim>) {
        self.update(|state| state.claims.learn(claim).into_iter().for_each(|edit| state.claim_edited(edit)));
    }

    pub fn forget_claim(&self, meta: &Meta) {
        self.update(|state| state.claims.forget(meta).into_iter().for_each(|edit| state.claim_edited(edit)));
    }

    pub fn set_leading(&self, leading: bool) {
        if self.is_leading() != leading {
            self.update(|state| state.leading = leading);
        }
    }

    pub fn set_failures(&self, failures: PoolFailures) {
        if self.state.lock().failures != failures {
            self.update(|state| state.failures = failures);
        }
    }

    pub fn is_leading(&self) -> bool {
        self.state.lock().leading
    }

    /// Whether every watch has delivered its first list, and the pools are known.
    pub fn is_synced(&self) -> bool {
        let state = self.state.lock();
        state.pods.is_listed() && state.claims.is_listed() && state.nodes.is_some() && self.fleet.is_known()
    }

    pub fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.state.lock().pods.get(name).cloned()
    }

    pub fn claim(&self, name: &str) -> Option<Arc<Claim>> {
        self.state.lock().claims.get(name).cloned()
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.state.lock().node(name).cloned()
    }

    /// The caller's claims, and the version from which the journal has their changes.
    pub fn claims_of(&self, caller: &str) -> (Vec<Arc<Claim>>, u64) {
        let state = self.state.lock();
        let names = state.by_caller.get(caller).into_iter().flatten();
        (names.filter_map(|name| state.claims.get(name).cloned()).collect(), state.journal.version())
    }

    /// Everybody's claims.
    pub fn all_claims(&self) -> (Vec<Arc<Claim>>, u64) {
        let state = self.state.lock();
        (state.claims.values().cloned().collect(), state.journal.version())
    }

    pub fn with_journal<T>(&self, read: impl FnOnce(&Journal) -> T) -> T {
        read(&self.state.lock().journal)
    }

    /// Names of the pods and of the claims that the watches have not shown yet.
    pub fn unconfirmed(&self) -> (Vec<String>, Vec<String>) {
        let state = self.state.lock();
        (state.pods.unconfirmed(), state.claims.unconfirmed())
    }

    pub fn capacity(&self, pool: &Pool, now: Timestamp) -> PoolCapacity {
        let state = self.state.lock();
        let empty = PoolIndex::default();
        state.pools.get(&pool.name).unwrap_or(&empty).capacity(pool, state.failures.get(&pool.name), now)
    }

    /// How many pods the pool's live claims hold.
    pub fn demand(&self, pool: &str) -> usize {
        self.state.lock().pools.get(pool).map_or(0, |index| index.demand)
    }

    /// Where `place` is in the pool's queue, counting from 1.
    pub fn position(&self, pool: &str, place: &Place, now: Timestamp) -> usize {
        self.state.lock().pool(pool).ahead_of(Some(place), now).count() + 1
    }

    /// Takes all the pods that the waiter at `place` needs, or a newcomer, if enough are left for those ahead.
    pub fn reserve(
        &self,
        spec: &ClaimSpec,
        place: Option<&Place>,
        now: Timestamp,
    ) -> Option<Reservation<'_>> {
        let maximum = self.pools().iter().find(|pool| pool.name == spec.pool).and_then(|pool| pool.maximum);
        let state = &mut *self.state.lock();
        // A pool that is rolling has a pod more than its maximum.
        let fits = |index: &&PoolIndex| maximum.is_none_or(|most| index.claimed() + spec.size() <= most);
        let index = state.pools.get(&spec.pool).filter(fits)?;
        if !index.has_enough(spec.size(), place, state.failures.contains_key(&spec.pool), now) {
            return None;
        }
        // Replicas that went by any fixed order would all reach for the same pod.
        let drawn = sample(&mut state.random, index.available.len(), spec.size());
        let mut members: Vec<_> =
            drawn.iter().map(|at| state.member(&index.available[at], spec)).collect::<Option<_>>()?;
        members.sort_by(|a, b| a.pod_name.cmp(&b.pod_name));
        members.iter().for_each(|member| state.choose(&member.pod_name, true));
        let waiter = place.map(|(_, name)| name.clone());
        state.served.extend(waiter.clone());
        Some(Reservation { cache: self, members, waiter })
    }

    /// Makes room for a newcomer in its pool's queue, unless `limit` are there already.
    pub fn join_queue<'a>(&'a self, spec: &'a ClaimSpec, limit: usize, now: Timestamp) -> Option<Ticket<'a>> {
        let mut state = self.state.lock();
        let index = state.pool(&spec.pool);
        let has_room = |waiting: usize| waiting + index.joining.len() < limit;
        // Only a queue that seems full is searched for those that have lapsed.
        (has_room(index.queue.len()) || has_room(index.ahead_of(None, now).count())).then(|| {
            index.joining.push(spec.size());
            Ticket { cache: self, pool: &spec.pool, size: spec.size() }
        })
    }

    pub fn node_count(&self) -> usize {
        self.state.lock().nodes.as_ref().map_or(0, BTreeMap::len)
    }

    pub fn random(&self) -> u64 {
        self.state.lock().random.random()
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let standings = state.standings.values().map(|listing| listing.standing.clone());
        Snapshot {
            pods: state.pods.values().cloned().zip(standings).collect(),
            claims: state.claims.values().cloned().collect(),
            served: state.served.clone(),
            nodes: state.nodes.clone().unwrap_or_default(),
            freed_ports: state.freed_ports.clone(),
            refused_ports: state.refused_ports.clone(),
        }
    }
}

impl State {
    fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.as_ref()?.get(name)
    }

    /// `None` too for a pod of an earlier pool of the same name, which is about to be retired.
    fn member(&self, pod: &str, spec: &ClaimSpec) -> Option<Member> {
        let pod =
            self.pods.get(pod).filter(|pod| pod.kind == (spec.architecture, spec.kubernetes_version))?;
        let (node, mut member) = (self.node(pod.node.as_ref()?)?, Member::default());
        (member.pod_name, member.pod_uid) = (pod.meta.name.clone(), pod.meta.uid.clone());
        (member.node_name, member.host, member.port) =
            (node.name.clone(), node.address.clone()?, pod.host_port?);
        Some(member)
    }

    fn pool(&mut self, name: &str) -> &mut PoolIndex {
        self.pools.entry(name.to_owned()).or_default()
    }

    fn pod_edited(&mut self, (old, new): Edit<Pod>) {
        if let (Some(port), None) = (old.as_ref().and_then(|pod| pod.host_port), &new) {
            self.ports_freed += 1;
            self.freed_ports.insert(port, self.ports_freed);
        }
        let Some(pod) = new.or(old) else { return };
        match (pod.host_port, &pod.state) {
            (Some(port), PodState::Unschedulable { port_conflict: true, .. }) => {
                self.refused_ports.insert(port);
            }
            (Some(port), _) if pod.node.is_some() => drop(self.refused_ports.remove(&port)),
            _ => {}
        }
        self.index_pod(&pod.meta.name);
    }

    fn index_pod(&mut self, name: &str) {
        if let Some(listing) = self.standings.remove(name) {
            self.pool(&listing.pool).remove(name, &listing);
        }
        if let Some(pod) = self.pods.get(name).cloned() {
            let node = pod.node.as_ref().and_then(|node| self.node(node));
            let has_node = pod.node.is_some() && node.is_none_or(Node::is_open);
            let standing = Standing::of(&pod, node, self.chosen.contains_key(name));
            let listing = Listing { pool: pod.pool.clone(), standing, has_node };
            self.pool(&pod.pool).add(name, &listing);
            self.standings.insert(name.to_owned(), listing);
        }
    }

    fn choose(&mut self, pod: &str, chosen: bool) {
        let count = self.chosen.entry(pod.to_owned()).or_default();
        *count = if chosen { *count + 1 } else { count.saturating_sub(1) };
        if *count == 0 {
            self.chosen.remove(pod);
        }
        self.index_pod(pod);
    }

    fn wake_next_in_line(&self) {
        for (pool, index) in &self.pools {
            index.next_in_line(self.failures.contains_key(pool)).for_each(|claim| self.waiters.wake(claim));
        }
    }

    fn claim_edited(&mut self, (old, new): Edit<Claim>) {
        new.as_ref().or(old.as_ref()).inspect(|claim| self.waiters.wake(&claim.meta.name));
        old.inspect(|claim| self.index_claim(claim, false));
        new.inspect(|claim| self.index_claim(claim, true));
    }

    fn index_claim(&mut self, claim: &Claim, present: bool) {
        let (name, caller, status) = (&claim.meta.name, &claim.spec.caller, &claim.status);
        let names = self.by_caller.entry(caller.clone()).or_default();
        if present {
            names.insert(name.clone());
        } else if names.remove(name) && names.is_empty() {
            self.by_caller.remove(caller);
        }
        if status.is_waiting() {
            let (queue, place) = (&mut self.pool(&claim.spec.pool).queue, (status.since, name.clone()));
            match status.pending_until.filter(|_| present) {
                Some(until) => queue.insert(place, Waiter { until, size: claim.spec.size() }),
                None => queue.remove(&place),
            };
        } else if !status.phase.has_ended() {
            status.members.iter().for_each(|member| self.choose(&member.pod_name, present));
            let (demand, size) = (&mut self.pool(&claim.spec.pool).demand, status.members.len());
            *demand = if present { *demand + size } else { demand.saturating_sub(size) };
        }
    }
}
