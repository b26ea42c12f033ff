//! What the pools are made from, and what they come to.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::watch;

use super::Cache;
use crate::{
    autoscaling::Jobs,
    backend::Change,
    model::{Declaration, Kind, Pod, Pool},
};

/// Bounds the images that are remembered for one pool.
const MAX_IMAGES: usize = 4;

/// By the name of a pool and what it holds: images that have made a ready pod, the latest last.
pub(crate) type GoodImages = BTreeMap<(String, Kind), Vec<String>>;

#[derive(Clone, Default)]
pub(crate) struct Wishes {
    /// By name. `None` before the first list.
    pub declarations: Option<BTreeMap<String, Arc<Declaration>>>,
    pub jobs: Jobs,
    pub good_images: GoodImages,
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

    pub(super) fn note_image(&self, pod: &Pod) {
        let Some(image) = pod.image.as_ref().filter(|_| pod.pinned.is_some()) else { return };
        self.fleet.wishes.send_if_modified(|wishes| {
            let images = wishes.good_images.entry((pod.pool.clone(), pod.kind)).or_default();
            let is_new = !images.contains(image);
            images.extend(is_new.then(|| image.clone()));
            images.drain(..images.len().saturating_sub(MAX_IMAGES));
            is_new
        });
    }

    pub fn wishes(&self) -> watch::Receiver<Wishes> {
        self.fleet.wishes.subscribe()
    }

    /// The built-in pools, and after them the declared ones.
    pub fn pools(&self) -> Arc<[Pool]> {
        self.fleet.pools.read().as_ref().unwrap_or(&self.fleet.built_in).clone()
    }

    /// The pools as the flags define them.
    pub fn built_in_pools(&self) -> &[Pool] {
        &self.fleet.built_in
    }

    pub fn set_pools(&self, pools: Arc<[Pool]>) {
        let earlier = self.fleet.pools.write().replace(pools.clone());
        if earlier.as_ref() == Some(&pools) {
            return;
        }
        self.fleet.wishes.send_if_modified(|wishes| {
            wishes.good_images.retain(|(name, _), _| pools.iter().any(|pool| pool.name == *name));
            false
        });
        self.update(|state| {
            let is_new = |pool: &&Pool| {
                earlier.iter().flat_map(|all| all.iter()).all(|old| old.recipe() != pool.recipe())
            };
            pools.iter().filter(is_new).for_each(|pool| state.pool(&pool.name).forget_size());
        });
    }
}
