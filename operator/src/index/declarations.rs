//! What the pools are made from.

use std::{collections::BTreeMap, slice, sync::Arc};

use tokio::sync::watch;

use crate::model::{Change, Declaration, Kind, Pod, Pool};

/// Bounds the images that are remembered for one pool.
const MAX_IMAGES: usize = 4;

/// By the name of a pool and what it holds: images that have made a ready pod, the latest last.
pub(crate) type GoodImages = BTreeMap<(String, Kind), Vec<String>>;

#[derive(Clone, Default)]
pub(crate) struct PoolInputs {
    /// By name. `None` before the first list.
    pub declarations: Option<BTreeMap<String, Arc<Declaration>>>,
    /// The text of the note of CI jobs.
    pub jobs: Arc<str>,
    pub good_images: GoodImages,
}

#[derive(Default)]
pub(crate) struct Declarations(watch::Sender<PoolInputs>);

impl Declarations {
    pub fn subscribe(&self) -> watch::Receiver<PoolInputs> {
        self.0.subscribe()
    }

    pub(super) fn apply(&self, change: Change<Declaration>) {
        let entry = |declaration: Declaration| (declaration.meta.name.clone(), Arc::new(declaration));
        self.0.send_modify(|inputs| change.apply_to(inputs.declarations.get_or_insert_default(), entry));
    }

    pub(super) fn set_jobs(&self, text: Option<String>) {
        self.0.send_modify(|inputs| inputs.jobs = text.unwrap_or_default().into());
    }

    pub(super) fn note_images(&self, change: &Change<Pod>) {
        let pods = match change {
            Change::Listed(pods) => pods,
            Change::Applied(pod) | Change::Deleted(pod) => slice::from_ref(pod),
        };
        let mut pods = Vec::from_iter(pods.iter().filter(|pod| pod.pinned.is_some()));
        pods.sort_by_key(|pod| pod.meta.created_at);
        for pod in pods {
            let Some(image) = &pod.image else { continue };
            self.0.send_if_modified(|inputs| {
                let images = inputs.good_images.entry((pod.pool.clone(), pod.kind)).or_default();
                let is_new = !images.contains(image);
                images.extend(is_new.then(|| image.clone()));
                images.drain(..images.len().saturating_sub(MAX_IMAGES));
                is_new
            });
        }
    }

    /// Forgets the images of other pools than these, which is no news to anybody.
    pub(super) fn keep_images_of(&self, pools: &[Pool]) {
        self.0.send_if_modified(|inputs| {
            inputs.good_images.retain(|(name, _), _| pools.iter().any(|pool| pool.name == *name));
            false
        });
    }
}
