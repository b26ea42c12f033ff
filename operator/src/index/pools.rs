//! The pools that requests are admitted to and that the planner fills.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::model::Pool;

pub(crate) struct PoolIndex {
    built_in: Arc<[Pool]>,
    /// `None` until the declarations have been looked at.
    all: RwLock<Option<Arc<[Pool]>>>,
}

impl PoolIndex {
    pub(super) fn new(built_in: Arc<[Pool]>) -> Self {
        Self { built_in, all: RwLock::default() }
    }

    /// The built-in pools, and after them the declared ones.
    pub fn all(&self) -> Arc<[Pool]> {
        self.all.read().as_ref().unwrap_or(&self.built_in).clone()
    }

    /// The pools as the flags define them.
    pub fn built_in(&self) -> &[Pool] {
        &self.built_in
    }

    pub(super) fn is_known(&self) -> bool {
        self.all.read().is_some()
    }

    pub(super) fn replace(&self, pools: Arc<[Pool]>) -> Option<Arc<[Pool]>> {
        self.all.write().replace(pools)
    }
}
