//! What the pools are made from, and what they come to.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Cache;
use crate::{
    autoscaling::Jobs,
    backend::Change,
    model::{Declaration, Pool},
};

#[derive(Default)]
pub(crate) struct Wishes {
    /// By name. `None` before the first list.
    pub declarations: Option<BTreeMap<String, Arc<Declaration>>>,
    pub jobs: Jobs,
}

pub(super) struct Fleet {
    wishes: watch::Sender<Wishes>,
    built_in: Arc<[Pool]>,
    /// `None` until the declarations have been looked at.
    pools: RwLock<Option<Arc<[Pool]>>>,
}

impl Fleet {
    pub fn new(built_in: Arc<[Pool]>) -> Self {
        Self { wishes: watch::Sender::default(), built_in, pools: RwLock::default() }
    }

    pub fn is_known(&self) -> bool {
        self.pools.read().is_some()
    }
}

impl Cache {
    pub fn apply_declarations(&self, change: Change<Declaration>) {
        let entry = |declaration: Declaration| (declaration.meta.name.clone(), Arc::new(declaration));
        self.fleet.wishes.send_modify(|wishes| {
            let declarations = wishes.declarations.get_or_insert_default();
            match change {
                Change::Listed(all) => *declarations = all.into_iter().map(entry).collect(),
                Change::Applied(declaration) => declarations.extend([entry(declaration)]),
                Change::Deleted(declaration) => drop(declarations.remove(&declaration.meta.name)),
            }
        });
    }

    /// Takes the text of the note of CI jobs. One that cannot be read reserves nothing.
    pub fn apply_jobs(&self, text: Option<&str>) {
        let jobs = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        self.fleet.wishes.send_modify(|wishes| wishes.jobs = jobs);
    }

    pub fn wishes(&self) -> watch::Receiver<Wishes> {
        self.fleet.wishes.subscribe()
    }

    /// The built-in pools, and after them the declared ones.
    pub fn pools(&self) -> Arc<[Pool]> {
        self.fleet.pools.read().as_ref().unwrap_or(&self.fleet.built_in).clone()
    }

    pub fn set_declared_pools(&self, declared: impl Iterator<Item = Pool>) {
        let pools = Some(self.fleet.built_in.iter().cloned().chain(declared).collect());
        if *self.fleet.pools.read() != pools {
            *self.fleet.pools.write() = pools;
            self.changed.send_replace(());
        }
    }
}
