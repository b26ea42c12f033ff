//! The pods, sorted by pool and by what each is good for, so that no request has to count them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use indexmap::IndexSet;

use super::{nodes::NodeIndex, table::Table};
use crate::model::{Availability, Node, Pod};

#[derive(Default)]
pub(super) struct PodIndex {
    /// After an edit of this, or a change to the nodes, [`sort`](Self::sort) what it concerns.
    pub table: Table<Pod>,
    /// Where each pod is counted.
    listings: BTreeMap<String, Listing>,
    /// The names of the pods on each node.
    by_node: BTreeMap<String, BTreeSet<String>>,
    /// How many live claims, and requests of this replica, have chosen each pod.
    chosen: BTreeMap<String, usize>,
    pools: BTreeMap<String, PoolPods>,
    /// The most pods of all pools that have had a node together.
    pub most_placed: usize,
}

struct Listing {
    pool: String,
    availability: Availability,
    node: Option<String>,
    /// Whether that is open.
    has_node: bool,
}

/// The pods of one pool.
#[derive(Default)]
pub(super) struct PoolPods {
    /// Names of available pods, in a form from which one can be drawn at random.
    pub available: IndexSet<String>,
    pub counts: BTreeMap<Availability, usize>,
    /// How many pods have a node that is open, and the most that ever had one together.
    placed: usize,
    most_placed: usize,
    /// Whether any has been ready since that record began.
    has_worked: bool,
}

impl PodIndex {
    pub fn of_pool(&self, pool: &str) -> Option<&PoolPods> {
        self.pools.get(pool)
    }

    /// In the order of their names.
    pub fn with_availability(&self) -> Vec<(Arc<Pod>, Availability)> {
        let availabilities = self.listings.values().map(|listing| listing.availability.clone());
        self.table.values().cloned().zip(availabilities).collect()
    }

    /// Counts the pod as what it now is, or no longer counts it if it has gone.
    pub fn sort(&mut self, name: &str, nodes: &NodeIndex) {
        if let Some(listing) = self.listings.remove(name) {
            self.pools.entry(listing.pool.clone()).or_default().remove(name, &listing);
            if let Some(node) = &listing.node
                && let Some(names) = self.by_node.get_mut(node)
                && names.remove(name)
                && names.is_empty()
            {
                self.by_node.remove(node);
            }
        }
        let Some(pod) = self.table.get(name) else { return };
        let node = pod.node.as_ref().and_then(|node| nodes.get(node));
        let listing = Listing {
            pool: pod.pool.clone(),
            availability: Availability::of(pod, node, self.chosen.contains_key(name)),
            node: pod.node.clone(),
            has_node: pod.node.is_some() && node.is_none_or(Node::is_open),
        };
        self.pools.entry(pod.pool.clone()).or_default().add(name, &listing);
        if let Some(node) = &listing.node {
            self.by_node.entry(node.clone()).or_default().insert(name.to_owned());
        }
        self.listings.insert(name.to_owned(), listing);
        self.most_placed = self.most_placed.max(self.placed());
    }

    fn placed(&self) -> usize {
        self.pools.values().map(|pods| pods.placed).sum()
    }

    pub fn sort_those_on(&mut self, node: &str, nodes: &NodeIndex) {
        for name in self.by_node.get(node).cloned().unwrap_or_default() {
            self.sort(&name, nodes);
        }
    }

    pub fn sort_all(&mut self, nodes: &NodeIndex) {
        for name in Vec::from_iter(self.listings.keys().cloned()) {
            self.sort(&name, nodes);
        }
    }

    /// Counts the pod as claimed, until it has been unchosen as often.
    pub fn choose(&mut self, name: &str, nodes: &NodeIndex) {
        *self.chosen.entry(name.to_owned()).or_default() += 1;
        self.sort(name, nodes);
    }

    pub fn unchoose(&mut self, name: &str, nodes: &NodeIndex) {
        match self.chosen.get_mut(name) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.chosen.remove(name)),
        }
        self.sort(name, nodes);
    }

    /// Forgets how large these pools have been, for when the nodes may no longer have room for as many.
    pub fn forget_sizes(&mut self, is_meant: impl Fn(&str) -> bool) {
        for (_, pods) in self.pools.iter_mut().filter(|(pool, _)| is_meant(pool)) {
            pods.most_placed = pods.placed;
            pods.has_worked = !pods.available.is_empty();
        }
        self.most_placed = self.placed();
    }
}

impl PoolPods {
    fn add(&mut self, pod: &str, Listing { availability, has_node, .. }: &Listing) {
        if *availability == Availability::Available {
            self.available.insert(pod.to_owned());
            self.has_worked = true;
        }
        *self.counts.entry(availability.clone()).or_default() += 1;
        self.placed += usize::from(*has_node);
        self.most_placed = self.most_placed.max(self.placed);
    }

    fn remove(&mut self, pod: &str, Listing { availability, has_node, .. }: &Listing) {
        self.available.swap_remove(pod);
        match self.counts.get_mut(availability) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(availability)),
        }
        self.placed -= usize::from(*has_node);
    }

    pub fn claimed(&self) -> usize {
        self.counts.get(&Availability::Claimed).copied().unwrap_or_default()
    }

    /// Whether the nodes have no room for one of them.
    pub fn is_full(&self) -> bool {
        self.counts.keys().any(|availability| matches!(availability, Availability::Unschedulable(_)))
    }

    /// The size of the largest request that pods are kept for when it is ahead in the queue.
    ///
    /// While the pool cannot grow, none are kept for a request that is larger than it has ever been: that one needs
    /// a new node or a larger quota, and until then it would stop the whole pool.
    pub fn largest_request(&self, is_failing: bool) -> usize {
        match is_failing {
            // Its pods have found room, and then crashed.
            true if !self.has_worked => 0,
            false if !self.is_full() => usize::MAX,
            _ => self.most_placed,
        }
    }
}
