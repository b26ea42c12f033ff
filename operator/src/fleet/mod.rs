//! Turns declarations into the pools that the allocator and the planner work with.
//!
//! Every replica does this, so each can admit a request by itself, and a new leader knows the recent demand. Only the
//! leader writes statuses.

mod status;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use playpen_api::{Invalid, ResourceType, names, pool::PoolSpec};
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use crate::{
    Config,
    autoscaling::{Autoscaler, Jobs},
    backend::Backend,
    cache::{GoodImages, Wishes},
    model::{Declaration, Pool},
    store::Store,
};

/// The least time between two looks, so that a burst of claims costs one.
const SPACING: Duration = Duration::from_millis(25);

/// The longest. Schedules go by the wall clock, which may be set while a timer runs.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// A declaration, and what has been made of it.
#[derive(Clone, PartialEq)]
struct Declared {
    declaration: Arc<Declaration>,
    /// Why its spec is not in use.
    problem: Option<Invalid>,
    /// `None` if it has never had a valid spec.
    pool: Option<Pool>,
    schedule: Option<String>,
}

/// The pool that a valid spec declares, at its minimum, unless this server cannot run it.
pub(crate) fn declare(
    name: &str,
    spec: PoolSpec,
    config: &Config,
    backend: &dyn Backend,
) -> Result<Pool, Invalid> {
    names::check_short(name).map_err(|error| error.at("metadata.name"))?;
    let is_free = Pool::built_in(config).all(|pool| pool.name != name);
    Invalid::unless(is_free, "metadata.name", "is that of a built-in pool, which the flags define")?;
    let wants_webhook = spec.autoscaling.as_ref().is_some_and(|autoscaling| autoscaling.github.is_some());
    Invalid::unless(
        !wants_webhook || config.github_webhook_secret_file.is_some(),
        "spec.autoscaling.github",
        "needs the server's --github-webhook-secret-file",
    )?;
    let is_plane = spec.resource_type == ResourceType::ControlPlane;
    let pool = Pool {
        name: name.to_owned(),
        architecture: spec
            .architecture
            .or(is_plane.then_some(config.control_planes.architecture))
            .unwrap_or_default(),
        kubernetes_version: spec.kubernetes_version,
        target: spec.warm as usize,
        maximum: spec.maximum.map(|most| most as usize),
        spec: spec.into(),
        ..Pool::default()
    };
    backend.check_pool(&pool)?;
    Ok(backend.equip(pool))
}

pub(crate) struct Fleet {
    store: Store,
    config: Config,
    /// By the declaration's UID, so that a pool that is made anew starts afresh.
    members: BTreeMap<String, (Declared, Autoscaler)>,
}

impl Fleet {
    pub fn new(store: Store, config: Config) -> Self {
        Self { store, config, members: BTreeMap::new() }
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let (store, (publish, published)) = (self.store.clone(), watch::channel(Vec::new()));
        tokio::join!(self.follow(publish), status::report(&store, published));
    }

    async fn follow(&mut self, publish: watch::Sender<Vec<Declared>>) {
        let (mut wishes, mut changes) = (self.store.cache.wishes(), self.store.cache.subscribe());
        loop {
            changes.mark_unchanged();
            let Wishes { declarations, jobs, good_images } = wishes.borrow_and_update().clone();
            let (now, mut until) = (self.store.now(), None);
            if let Some(declarations) = declarations {
                self.adopt(declarations.into_values());
                until = self.scale(&jobs, now);
                let mut all: Vec<_> = self.members.values().map(|(declared, _)| declared.clone()).collect();
                all.sort_by(|a, b| a.declaration.meta.name.cmp(&b.declaration.meta.name));
                all.iter_mut()
                    .flat_map(|declared| &mut declared.pool)
                    .for_each(|pool| self.insure(pool, &good_images));
                let mut pools = self.store.cache.built_in_pools().to_vec();
                pools.iter_mut().for_each(|pool| self.insure(pool, &good_images));
                pools.extend(all.iter().filter_map(|declared| declared.pool.clone()));
                self.store.cache.set_pools(pools.into());
                publish.send_if_modified(|told| std::mem::replace(told, all) != *told);
            }
            let rest =
                until.map_or(LONGEST_REST, |time| time.duration_since(now).unsigned_abs().min(LONGEST_REST));
            tokio::select! {
                biased;
                _ = wishes.changed() => {}
                _ = changes.changed(), if !self.members.is_empty() => sleep(SPACING).await,
                () = sleep(rest), if until.is_some() => {}
            }
        }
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
                proven.filter(|old| old.template != pool.template && old.kind() == pool.kind()).map(Arc::new);
        }
        Declared { declaration, problem, pool, schedule: None }
    }

    /// No spec records the image that earlier flags named, but the pool's pods do. While the one that the flags name now
    /// has made no ready pod, the last that did stands in as proven.
    fn insure(&self, pool: &mut Pool, good_images: &GoodImages) {
        let (base, good) =
            (pool.proven.as_deref().unwrap_or(pool), good_images.get(&(pool.name.clone(), pool.kind())));
        let is_untried = |good: &&Vec<String>| {
            base.spec.image.is_none() && base.image.iter().any(|image| !good.contains(image))
        };
        if let Some(good) = good.filter(is_untried) {
            let mut spec = (*base.spec).clone();
            spec.image = good.last().cloned();
            let proven = self.store.backend.equip(Pool { spec: spec.into(), proven: None, ..base.clone() });
            pool.proven = (proven.template != pool.template).then(|| proven.into());
        }
    }

    /// Sizes each pool, and returns when the passing of time alone will change one.
    fn scale(&mut self, jobs: &Jobs, now: Timestamp) -> Option<Timestamp> {
        let sizes = self.members.values_mut().filter_map(|(declared, scaler)| {
            let pool = declared.pool.as_mut()?;
            let size = scaler.size(pool, self.store.cache.demand(&pool.name), jobs, now);
            (pool.target, pool.hold, declared.schedule) = (size.target, size.hold, size.schedule);
            size.until
        });
        sizes.min()
    }
}
