//! One of the operator's two processes, put together as `Operator` does it.

use std::sync::Arc;

use futures::future::{AbortHandle, Abortable};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    backend::Faulty,
    world::{State, World},
};
use crate::{
    fleet::Fleet,
    index::Indexes,
    model::{Event, PoolFailures},
    reconciler::Reconciler,
    service::Service,
    store::Store,
};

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
        let indexes = Arc::new(Indexes::new(state.dice.seed(), state.pools()));
        let store = Store { backend: backend.clone(), indexes };
        let config = Arc::new(state.config.clone());
        let service =
            Service::new(config.clone(), store.clone(), backend.clone(), backend.clone(), b"secret");
        let (failures, published) = watch::channel(PoolFailures::new());
        let reconciler =
            Reconciler::new(store.clone(), backend, config.clone(), service.metrics.clone(), failures);
        state.spawn_in(index, Fleet::new(store.clone(), config).run());
        state.replicas[index].service = Some(service.into());

        let watcher = store.clone();
        state.spawn_in(index, async move {
            watcher.backend.watch(watcher.feed(), CancellationToken::new()).await
        });
        state.spawn_in(index, async move {
            store.backend.lead(store.feed(), published, CancellationToken::new()).await
        });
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
            replica.indexes().inspect(|indexes| indexes.apply(Event::Leading(leads)));
        }
    }
}
