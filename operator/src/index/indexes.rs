//! Hands each of a backend's events to the indexes that it concerns.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{declarations::Declarations, inventory::Inventory, journal::Journal, pools::PoolIndex};
use crate::model::{Event, Pool};

pub(crate) struct Indexes {
    pub inventory: Inventory,
    pub journal: Journal,
    pub declarations: Declarations,
    pub pools: PoolIndex,
    is_leading: AtomicBool,
}

impl Indexes {
    pub fn new(seed: u64, built_in: Arc<[Pool]>) -> Self {
        Self {
            inventory: Inventory::new(seed),
            journal: Journal::default(),
            declarations: Declarations::default(),
            pools: PoolIndex::new(built_in),
            is_leading: AtomicBool::new(false),
        }
    }

    pub fn apply(&self, event: Event) {
        match event {
            Event::Pods(change) => {
                self.declarations.note_images(&change);
                self.inventory.apply_pods(change);
            }
            Event::Claims(change) => {
                // In this order, a list is never older than the version that is given with it.
                self.inventory.apply_claims(change.clone());
                self.journal.record(&change);
                self.inventory.notify();
            }
            Event::ClaimsListedAt(version) => self.journal.expect_list(version),
            Event::ClaimsConfirmed(version, claims) => self.journal.confirm(version, &claims),
            Event::Nodes(change) => self.inventory.apply_nodes(change),
            Event::Declarations(change) => self.declarations.apply(*change),
            Event::Jobs(text) => self.declarations.set_jobs(text),
            Event::Leading(is_leading) => {
                if self.is_leading.swap(is_leading, Relaxed) != is_leading {
                    self.inventory.notify();
                }
            }
            Event::Failures(failures) => self.inventory.set_failures(failures),
        }
    }

    /// Takes the pools that the declarations have come to.
    pub fn set_pools(&self, pools: Arc<[Pool]>) {
        let earlier = self.pools.replace(pools.clone());
        if earlier.as_ref() == Some(&pools) {
            return;
        }
        self.declarations.keep_images_of(&pools);
        let earlier = earlier.unwrap_or_default();
        let is_new = |pool: &&Pool| earlier.iter().all(|old| old.template_key() != pool.template_key());
        self.inventory.forget_sizes(pools.iter().filter(is_new));
    }

    pub fn is_leading(&self) -> bool {
        self.is_leading.load(Relaxed)
    }

    /// Whether every watch has delivered its first list, and the pools are known.
    pub fn is_synced(&self) -> bool {
        self.inventory.is_listed() && self.journal.is_listed() && self.pools.is_known()
    }

    /// Waits until it is.
    pub async fn synced(&self) {
        // The sender lives as long as we do.
        let _ = self.inventory.subscribe().wait_for(|()| self.is_synced()).await;
    }
}
