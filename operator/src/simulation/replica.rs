//! One of the operator's two processes, put together as `Operator` does it.

use std::sync::Arc;

use futures::future::{AbortHandle, Abortable};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    backend::Faulty,
    world::{State, World},
};
use crate::{
    allocator::Allocator,
    cache::Cache,
    fleet::Fleet,
    metrics::Metrics,
    model::{Pool, PoolFailures},
    reconciler::Reconciler,
    store::Store,
};

#[derive(Default)]
pub struct Replica {
    /// `None` before the first start.
    pub allocator: Option<Arc<Allocator>>,
    /// The built-in pools that it was started with.
    pub pools: Arc<[Pool]>,
    pub leads: bool,
    /// For each kind of watch.
    pub stalled_until: [Option<Instant>; 4],
    /// Everything that ends when the process does.
    pub work: Vec<AbortHandle>,
}

impl Replica {
    pub fn cache(&self) -> Option<&Cache> {
        self.allocator.as_ref().map(|allocator| &*allocator.store.cache)
    }
}

impl World {
    /// Starts both replicas, with the first as the leader.
    pub fn boot(&self) {
        self.lock().set_leaders([true, false]);
        self.restart(0);
        self.restart(1);
    }

    /// Drops all that a replica is doing and all that it knows, and starts it with the present settings.
    pub fn restart(&self, index: usize) {
        let state = &mut *self.lock();
        state.note(format_args!("replica {index} starts"));
        state.replicas[index].work.drain(..).for_each(|work| work.abort());
        state.audit.replica_started(index);

        state.replicas[index].pools = state.pools();
        let backend =
            Arc::new(Faulty { world: self.clone(), replica: index, template: state.template.clone() });
        let store = Store { backend, cache: Arc::new(Cache::new(state.dice.seed(), state.pools())) };
        let (failures, published) = watch::channel(PoolFailures::new());
        let (config, metrics) = (state.config.clone(), Arc::new(Metrics::new()));
        let reconciler = Reconciler::new(store.clone(), config.clone(), metrics, failures);
        state.spawn_in(index, Fleet::new(store.clone(), config.clone()).run());
        state.replicas[index].allocator = Some(Arc::new(Allocator::new(store.clone(), config)));

        let Store { backend, cache } = store.clone();
        state.spawn_in(index, async move { backend.watch(cache, CancellationToken::new()).await });
        let Store { backend, cache } = store;
        state.spawn_in(index, async move { backend.lead(cache, published, CancellationToken::new()).await });
        state.spawn_in(index, reconciler.run());
    }
}

impl State {
    fn spawn_in(&mut self, replica: usize, task: impl Future<Output = ()> + Send + 'static) {
        let (handle, registration) = AbortHandle::new_pair();
        self.replicas[replica].work.push(handle);
        self.scheduler.spawn(async move { Abortable::new(task, registration).await.unwrap_or_default() });
    }

    /// Tells each replica whether it leads. Both may, or neither.
    pub fn set_leaders(&mut self, leaders: [bool; 2]) {
        self.note(format_args!("the leaders are {leaders:?}"));
        for (replica, leads) in self.replicas.iter_mut().zip(leaders) {
            replica.leads = leads;
            replica.cache().inspect(|cache| cache.set_leading(leads));
        }
    }
}
