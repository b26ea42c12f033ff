//! Turns declarations into the pools that the allocator and the planner work with.
//!
//! Every replica does this, so each can admit a request by itself, and a new leader knows the recent demand. Only the
//! leader writes statuses.

mod declared;
mod status;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use playpen_api::pool::PoolSpec;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use self::declared::Declared;
pub(crate) use self::declared::{built_in_pools, declare};
use crate::{
    Config,
    autoscaling::{Autoscaler, Jobs},
    index::{GoodImages, PoolInputs},
    model::{Declaration, Pool},
    store::Store,
};

/// The least time between two looks, so that a burst of claims costs one.
const SPACING: Duration = Duration::from_millis(25);

/// The longest. Schedules go by the wall clock, which may be set while a timer runs.
const LONGEST_REST: Duration = Duration::from_secs(60);

pub(crate) struct Fleet {
    store: Store,
    config: Arc<Config>,
    /// By the declaration's UID, so that a pool that is made anew starts afresh.
    members: BTreeMap<String, (Declared, Autoscaler)>,
}

impl Fleet {
    pub fn new(store: Store, config: Arc<Config>) -> Self {
        Self { store, config, members: BTreeMap::new() }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let store = self.store.clone();
        let (publish, published) = watch::channel(Vec::new());
        tokio::join!(self.follow(publish), status::report(&store, published));
    }

    async fn follow(&mut self, publish: watch::Sender<Vec<Declared>>) {
        let mut inputs = self.store.indexes.declarations.subscribe();
        let mut changes = self.store.indexes.inventory.subscribe();
        let mut jobs_text = Arc::default();
        let mut jobs = Jobs::default();
        loop {
            changes.mark_unchanged();
            let PoolInputs { declarations, jobs: text, good_images } = inputs.borrow_and_update().clone();
            if text != jobs_text {
                // A note that cannot be read reserves nothing.
                jobs = serde_json::from_str(&text).unwrap_or_default();
                jobs_text = text;
            }
            let now = self.store.now();
            let mut until = None;
            if let Some(declarations) = declarations {
                self.adopt(declarations.into_values());
                until = self.scale(&jobs, now);
                let all = self.set_pools(&good_images);
                publish.send_if_modified(|told| std::mem::replace(told, all) != *told);
            }
            let rest =
                until.map_or(LONGEST_REST, |time| time.duration_since(now).unsigned_abs().min(LONGEST_REST));
            tokio::select! {
                biased;
                _ = inputs.changed() => {}
                _ = changes.changed(), if !self.members.is_empty() => sleep(SPACING).await,
                () = sleep(rest), if until.is_some() => {}
            }
        }
    }

    /// Tells the index which pools there are, and returns the declared ones by name.
    fn set_pools(&self, good_images: &GoodImages) -> Vec<Declared> {
        let mut declared: Vec<_> = self.members.values().map(|(declared, _)| declared.clone()).collect();
        declared.sort_by(|a, b| a.declaration.meta.name.cmp(&b.declaration.meta.name));
        let mut pools = self.store.indexes.pools.built_in().to_vec();
        for pool in pools.iter_mut().chain(declared.iter_mut().flat_map(|declared| &mut declared.pool)) {
            self.fall_back_to_good_image(pool, good_images);
        }
        pools.extend(declared.iter().filter_map(|declared| declared.pool.clone()));
        self.store.indexes.set_pools(pools.into());
        declared
    }

    fn adopt(&mut self, declarations: impl Iterator<Item = Arc<Declaration>>) {
        let mut earlier = std::mem::take(&mut self.members);
        for declaration in declarations {
            let uid = declaration.meta.uid.clone();
            let (known, scaler) = earlier.remove(&uid).unzip();
            let declared = match known {
                Some(known) if known.declaration.meta == declaration.meta => known,
                known => self.resolve(declaration, known.and_then(|known| known.pool)),
            };
            self.members.insert(uid, (declared, scaler.unwrap_or_default()));
        }
    }

    /// A spec that is refused leaves the pool as it was: `running`, or after a restart as its status records it.
    fn resolve(&self, declaration: Arc<Declaration>, running: Option<Pool>) -> Declared {
        let make = |spec| declare(&declaration.meta.name, spec, &self.config, &*self.store.backend);
        let recorded = |spec: &Option<Value>| PoolSpec::read(spec.clone()?).and_then(make).ok();
        let last = running.or_else(|| recorded(&declaration.status.accepted));
        let wanted = declaration.spec.clone().and_then(|spec| {
            last.iter().try_for_each(|last| spec.validate_change(&last.spec))?;
            make(spec)
        });
        let (mut pool, problem) = match wanted {
            Ok(pool) => (Some(pool), None),
            Err(problem) => (last, Some(problem)),
        };
        if let Some(pool) = &mut pool {
            let proven = recorded(&declaration.status.proven);
            pool.proven =
                proven.filter(|old| old.template != pool.template && old.kind == pool.kind).map(Arc::new);
        }
        Declared { declaration, problem, pool, schedule: None }
    }

    /// No spec records the image that earlier flags named, but the pool's pods do. While the one that the flags name now
    /// has made no ready pod, the last that did stands in as proven.
    fn fall_back_to_good_image(&self, pool: &mut Pool, good_images: &GoodImages) {
        let base = pool.proven.as_deref().unwrap_or(pool);
        let good = good_images.get(&(pool.name.clone(), pool.kind));
        let is_untried = |good: &&Vec<String>| {
            base.spec.image.is_none() && base.image.iter().any(|image| !good.contains(image))
        };
        if let Some(good) = good.filter(is_untried) {
            let mut spec = (*base.spec).clone();
            spec.image = good.last().cloned();
            let proven =
                self.store.backend.with_template(Pool { spec: spec.into(), proven: None, ..base.clone() });
            pool.proven = (proven.template != pool.template).then(|| proven.into());
        }
    }

    /// Sizes each pool, and returns when the passing of time alone will change one.
    fn scale(&mut self, jobs: &Jobs, now: Timestamp) -> Option<Timestamp> {
        let sizes = self.members.values_mut().filter_map(|(declared, scaler)| {
            let pool = declared.pool.as_mut()?;
            let size = scaler.size(pool, self.store.indexes.inventory.demand(&pool.name), jobs, now);
            pool.target = size.target;
            pool.hold = size.hold;
            declared.schedule = size.schedule;
            size.until
        });
        sizes.min()
    }
}
