//! The claims, by name, by caller and by pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::table::Table;
use crate::model::{Claim, Need};

#[derive(Default)]
pub(super) struct ClaimIndex {
    /// After an edit of this, [`remove`](Self::remove) the old claim and [`add`](Self::add) the new.
    pub table: Table<Claim>,
    by_caller: BTreeMap<String, BTreeSet<String>>,
    /// How many pods the live claims of each pool hold.
    demand: BTreeMap<String, usize>,
}

impl ClaimIndex {
    pub fn add(&mut self, claim: &Claim) {
        self.by_caller.entry(claim.spec.caller.clone()).or_default().insert(claim.meta.name.clone());
        for need in held(claim) {
            *self.demand.entry(need.pool).or_default() += need.count;
        }
    }

    pub fn remove(&mut self, claim: &Claim) {
        let names = self.by_caller.entry(claim.spec.caller.clone()).or_default();
        names.remove(&claim.meta.name);
        if names.is_empty() {
            self.by_caller.remove(&claim.spec.caller);
        }
        for need in held(claim) {
            let demand = self.demand.entry(need.pool).or_default();
            *demand = demand.saturating_sub(need.count);
        }
    }

    pub fn of_caller(&self, caller: &str) -> Vec<Arc<Claim>> {
        let names = self.by_caller.get(caller).into_iter().flatten();
        names.filter_map(|name| self.table.get(name).cloned()).collect()
    }

    pub fn demand(&self, pool: &str) -> usize {
        self.demand.get(pool).copied().unwrap_or_default()
    }
}

/// A claim holds all that it needs, or nothing.
fn held(claim: &Claim) -> Vec<Need> {
    if claim.held_members().is_empty() { Vec::new() } else { claim.spec.needs() }
}
