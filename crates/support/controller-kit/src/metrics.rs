//! Prometheus metrics.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use kube::Resource;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::Context;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    pub(crate) registry: Mutex<Registry>,
    pub(crate) leader: Gauge,
    active: Family<Labels<1>, Gauge>,
    wanted: Family<Labels<1>, Gauge>,
    objects: Family<Labels<2>, Gauge>,
    reconciles: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.005, 3.0, 9));
        let mut metrics = Self {
            registry: Mutex::new(Registry::with_prefix("hangar")),
            leader: Gauge::default(),
            active: Family::default(),
            wanted: Family::default(),
            objects: Family::default(),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(buckets),
        };
        let Self { registry, leader, active, wanted, objects, reconciles, durations } =
            &mut metrics;
        let registry = registry.get_mut();
        registry.register("leader", "Whether this process holds its lease", leader.clone());
        registry.register("role_active", "The role whose work this process does", active.clone());
        registry.register(
            "role_wanted",
            "Whether a role that it deploys should run",
            wanted.clone(),
        );
        registry.register("objects", "Objects that this process reconciles", objects.clone());
        registry.register("reconciles", "Reconciles, by their result", reconciles.clone());
        let help = "The time that reconciles take";
        registry.register_with_unit("reconcile_duration", help, Unit::Seconds, durations.clone());
        metrics
    }
}

/// Counts the objects and the reconciles of one controller.
pub(crate) struct ControllerMetrics {
    objects: AtomicI64,
    metrics: Arc<Metrics>,
    labels: Labels<2>,
}

impl Context {
    /// The series exists only from then on, so that an alert can tell by its absence.
    pub(crate) fn note_active(&self) {
        self.metrics.active.get_or_create(&[("role", self.role.into())]).set(1);
    }

    /// For a role that this one deploys, and whose absence is otherwise no fault.
    pub fn note_wanted(&self, role: &str, is_wanted: bool) {
        self.metrics.wanted.get_or_create(&[("role", role.into())]).set(is_wanted.into());
    }

    /// `controller` is a name that no other reconciler in any of Hangar's processes has.
    pub(crate) fn meter<K: Resource<DynamicType = ()>>(
        &self,
        controller: &'static str,
    ) -> ControllerMetrics {
        let labels = [("controller", controller.into()), ("kind", K::kind(&()).into_owned())];
        ControllerMetrics { objects: AtomicI64::new(0), metrics: Arc::clone(&self.metrics), labels }
    }
}

impl ControllerMetrics {
    pub(crate) fn controller(&self) -> &str {
        let [(_, controller), _] = &self.labels;
        controller
    }

    /// The series exists from the first call, so call this only in the process that leads. It is
    /// the sum over the controller's queues, of which there may be one for each namespace.
    pub(crate) fn set_objects(&self, count: usize) {
        let count = count.try_into().unwrap_or(i64::MAX);
        let change = count - self.objects.swap(count, Ordering::Relaxed);
        self.metrics.objects.get_or_create(&self.labels).inc_by(change);
    }

    /// Counts one reconcile, and the time that it took.
    pub(crate) fn reconciled(&self, succeeded: bool, took: Duration) {
        let [controller, kind] = self.labels.clone();
        let result = ("result", if succeeded { "success" } else { "error" }.into());
        self.metrics.reconciles.get_or_create(&[controller, kind, result]).inc();
        self.metrics.durations.get_or_create(&self.labels).observe(took.as_secs_f64());
    }
}
