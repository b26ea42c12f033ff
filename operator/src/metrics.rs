//! Prometheus metrics. No label comes from a caller, so their number is bounded.

use std::time::Duration;

use parking_lot::Mutex;
use playpen_api::Capacity;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::RefusalKind;

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Histogram>,
    reconcile_errors: Family<Labels, Counter>,
    pods: Family<Labels, Gauge>,
    targets: Family<Labels, Gauge>,
    queues: Family<Labels, Gauge>,
    failing: Family<Labels, Gauge>,
    leader: Gauge,
    rendering: Mutex<()>,
}

impl Metrics {
    pub fn new() -> Self {
        // From 1 ms to past the longest hold.
        let requests =
            Family::<_, _>::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 17)));
        let (reconcile_errors, pods, targets, queues, failing, leader) = Default::default();
        let mut registry = Registry::with_prefix("playpen");
        let help = "Time taken by each kind of request, waiting included, by result";
        registry.register_with_unit("request_duration", help, Unit::Seconds, requests.clone());
        registry.register(
            "reconcile_errors",
            "Actions of the reconciler that failed",
            Family::clone(&reconcile_errors),
        );
        registry.register("pods", "Pods by pool and state", Family::clone(&pods));
        registry.register("pool_target", "Machines that a pool keeps ready", Family::clone(&targets));
        registry.register("queue_depth", "Requests that wait for a machine", Family::clone(&queues));
        registry.register("pool_failing", "1 while a pool's pods fail to start", Family::clone(&failing));
        registry.register("leader", "1 on the replica that runs the pools", Gauge::clone(&leader));
        Self {
            registry,
            requests,
            reconcile_errors,
            pods,
            targets,
            queues,
            failing,
            leader,
            rendering: Mutex::new(()),
        }
    }

    pub fn request_ended(&self, operation: &str, refusal: Option<RefusalKind>, took: Duration) {
        let result = refusal.map_or("Success".into(), |kind| format!("{kind:?}"));
        let labels = vec![("operation", operation.to_owned()), ("result", result)];
        self.requests.get_or_create(&labels).observe(took.as_secs_f64());
    }

    /// A success makes the series exist, so that the first failure shows as an increase.
    pub fn reconciled(&self, action: &str, has_failed: bool) {
        self.reconcile_errors.get_or_create(&vec![("action", action.to_owned())]).inc_by(has_failed.into());
    }

    /// The text of `/metrics`.
    pub fn render(&self, capacity: &Capacity, leading: bool) -> String {
        let set = |family: &Family<Labels, Gauge>, labels, count: usize| {
            family.get_or_create(&labels).set(count.try_into().unwrap_or(i64::MAX));
        };
        // A pool may have been deleted.
        let _alone = self.rendering.lock();
        [&self.targets, &self.queues, &self.failing, &self.pods].into_iter().for_each(Family::clear);
        for pool in &capacity.pools {
            let name = ("pool", pool.name.clone());
            set(&self.targets, vec![name.clone()], pool.target);
            set(&self.queues, vec![name.clone()], pool.waiting);
            set(&self.failing, vec![name.clone()], pool.last_failure.is_some().into());
            for (state, count) in [
                ("ready", pool.ready),
                ("starting", pool.starting),
                ("unschedulable", pool.unschedulable),
                ("cordoned", pool.cordoned),
                ("claimed", pool.claimed),
                ("failed", pool.failed),
                ("terminating", pool.terminating),
            ] {
                set(&self.pods, vec![name.clone(), ("state", state.into())], count);
            }
        }
        self.leader.set(leading.into());
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}
