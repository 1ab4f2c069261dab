//! Runs a [`Reconciler`] on kube-runtime's `Controller`.
//!
//! ```text
//! watch or QueueHandle → Controller → due? (schedule) → permit (gate) → reconcile → requeue
//! ```

use std::{collections::HashMap, convert::Infallible, fmt::Debug, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc, future::ready, stream};
use hangar_crds::names::ClusterId;
use kube::{
    Api, Resource,
    runtime::{
        Controller,
        controller::{self, Error::ObjectNotFound},
        reflector::ObjectRef,
    },
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{sync::Notify, time::Instant};
use tracing::Instrument;

use crate::{
    Action, Context, Key, Reconciler, Reflected, Store, Trigger, deadline, fingerprint,
    gate::{Gate, Permit, Priority},
    metrics::ControllerMetrics,
    schedule::{Due, Outcome, Schedule},
};

/// Between the reconciles of an object whose surroundings never stop changing.
const THROTTLE_INTERVAL: Duration = Duration::from_secs(1);

/// The objects of one kind, and the requests to reconcile them.
pub struct Queue<K: Resource<DynamicType = ()> + Clone + 'static> {
    handle: QueueHandle<K>,
    requests: mpsc::UnboundedReceiver<Key>,
    objects: Reflected<K>,
    has_own_watch: bool,
    interval: Duration,
}

/// Asks a [`Queue`] for reconciles. It never blocks, so a watch can call it.
pub struct QueueHandle<K> {
    objects: Store<Arc<K>>,
    entries: Arc<Mutex<Entries>>,
    requests: mpsc::UnboundedSender<Key>,
    trigger: Trigger,
}

#[derive(Default)]
struct Entries {
    /// Requests are dropped until then, since the queue starts with every object.
    is_running: bool,
    by_key: HashMap<Key, Entry>,
}

#[derive(Default)]
struct Entry {
    schedule: Schedule,
    /// The fingerprint of the UID that was last reconciled.
    uid: Option<u64>,
    /// While it waits at the gate: tells it of a request of high priority.
    promoted: Option<Arc<Notify>>,
}

impl<K> Clone for QueueHandle<K> {
    fn clone(&self) -> Self {
        self.with_trigger(self.trigger)
    }
}

impl<K> QueueHandle<K> {
    /// A handle whose requests give another reason than [`Trigger::Change`].
    pub fn with_trigger(&self, trigger: Trigger) -> Self {
        Self {
            objects: self.objects.clone(),
            entries: Arc::clone(&self.entries),
            requests: self.requests.clone(),
            trigger,
        }
    }

    /// Whether the queue's cache holds this object.
    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.objects.get(namespace, name).is_some()
    }

    /// Asks for a reconcile of one object.
    pub fn enqueue(&self, namespace: &str, name: &str) {
        self.request([Key::new(namespace, name)], Priority::High);
    }

    /// Enqueues the object that has the cluster's namespace and name.
    pub fn enqueue_cluster(&self, cluster: &ClusterId) {
        self.enqueue(&cluster.namespace, &cluster.name);
    }

    /// Enqueues every object that `is_affected`.
    pub fn enqueue_where(&self, is_affected: impl Fn(&K) -> bool) {
        self.request(self.keys(None, is_affected), Priority::High);
    }

    /// Enqueues every object in `namespace` that `is_affected`.
    pub fn enqueue_within(&self, namespace: &str, is_affected: impl Fn(&K) -> bool) {
        self.request(self.keys(Some(namespace), is_affected), Priority::High);
    }

    /// For a reconcile that nobody is waiting on. It holds up no object that has changed.
    pub fn enqueue_low_priority(&self, namespace: &str, name: &str) {
        self.request([Key::new(namespace, name)], Priority::Low);
    }

    /// Like [`QueueHandle::enqueue_within`], at low priority.
    pub fn enqueue_low_priority_within(&self, namespace: &str, is_affected: impl Fn(&K) -> bool) {
        self.request(self.keys(Some(namespace), is_affected), Priority::Low);
    }

    /// Enqueues every object, at low priority.
    pub fn enqueue_all(&self) {
        self.request(self.keys(None, |_| true), Priority::Low);
    }

    fn keys(&self, namespace: Option<&str>, is_wanted: impl Fn(&K) -> bool) -> Vec<Key> {
        self.objects.select(namespace, |key, object| is_wanted(object).then(|| Key::unpack(key)))
    }

    fn request(&self, keys: impl IntoIterator<Item = Key>, priority: Priority) {
        let mut entries = self.entries.lock();
        if !entries.is_running {
            return;
        }
        for key in keys {
            let entry = entries.by_key.entry(key.clone()).or_default();
            entry.schedule.request(self.trigger, priority);
            if let Some(promoted) = entry.promoted.as_ref().filter(|_| priority == Priority::High) {
                promoted.notify_one();
            }
            self.requests.unbounded_send(key).ok();
        }
    }

    fn with_entry<T>(&self, key: &Key, edit: impl FnOnce(&mut Entry) -> T) -> T {
        edit(self.entries.lock().by_key.entry(key.clone()).or_default())
    }
}

impl<K> Queue<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// A queue that watches its kind itself.
    pub fn new() -> (Self, QueueHandle<K>) {
        let (queue, handle) = Self::over(&Reflected::default());
        (Self { has_own_watch: true, ..queue }, handle)
    }

    /// For objects that are cached already. Whoever fills `objects` enqueues each that changes or goes.
    pub fn over(objects: &Reflected<K>) -> (Self, QueueHandle<K>) {
        let (sender, requests) = mpsc::unbounded();
        let handle = QueueHandle {
            objects: objects.index.clone(),
            entries: Arc::default(),
            requests: sender,
            trigger: Trigger::Change,
        };
        let queue = Self {
            handle: handle.clone(),
            requests,
            objects: objects.clone(),
            has_own_watch: false,
            interval: THROTTLE_INTERVAL,
        };
        (queue, handle)
    }

    /// Spaces out a throttled object's reconciles further, for a kind of which a tenant has many.
    pub fn throttled_to(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Runs until shutdown, and then lets the reconciles under way finish. Metrics and logs name
    /// it `controller`.
    pub async fn run<R: Reconciler<Object = K>>(
        self,
        controller: &'static str,
        reconciler: R,
        context: Context,
    ) {
        let Self { handle, requests, objects, has_own_watch, interval } = self;
        let on_change = handle.clone();
        let enqueue = move |key: &Key, old: Option<&K>, new: Option<&K>| {
            let trigger = Trigger::between(old.map(K::meta), new.map(K::meta));
            on_change.with_trigger(trigger).enqueue(&key.namespace, &key.name);
        };
        let source = R::select(Api::all(context.client.clone()).into());
        let _watch = has_own_watch.then(|| objects.fill(source, |_| {}, enqueue));
        if context.shutdown.run_until_cancelled(objects.index.synced()).await.is_none() {
            return;
        }
        handle.entries.lock().is_running = true;
        handle.enqueue_where(R::is_urgent_at_startup);
        handle.enqueue_all();

        let shutdown = context.shutdown.clone().cancelled_owned();
        let metrics = context.meter::<K>(controller);
        metrics.set_objects(objects.index.len());
        let gate = Gate::new(R::CONCURRENCY, R::PER_NAMESPACE);
        let worker = Arc::new(Worker { reconciler, handle, gate, interval, metrics, context });
        Controller::for_stream(stream::pending(), objects.reader.clone())
            .reconcile_on(requests.map(|key| key.to_ref()))
            .graceful_shutdown_on(shutdown)
            .run(
                |object, worker| Worker::call(worker, Key::of(&*object)),
                |_, never: &Infallible, _| match *never {},
                Arc::clone(&worker),
            )
            .for_each(|result| {
                if let Err(ObjectNotFound(object)) = result {
                    let ObjectRef { namespace, name, .. } = *object;
                    worker.forget_if_gone(&Key { namespace: namespace.unwrap_or_default(), name });
                }
                worker.metrics.set_objects(objects.index.len());
                ready(())
            })
            .await;
    }
}

/// What the `Controller` calls.
struct Worker<R: Reconciler> {
    reconciler: R,
    handle: QueueHandle<R::Object>,
    gate: Gate,
    interval: Duration,
    metrics: ControllerMetrics,
    context: Context,
}

impl<R: Reconciler> Worker<R> {
    /// Errors are part of the schedule, so the `Controller` sees none.
    async fn call(self: Arc<Self>, key: Key) -> Result<controller::Action, Infallible> {
        let next = match self.wait_for_permit(&key).await {
            Ok(permit) => Box::pin(permit.run(self.reconcile(&key))).await,
            Err(next) => next,
        };
        Ok(next.map_or(controller::Action::await_change(), |time| {
            controller::Action::requeue(time.saturating_duration_since(Instant::now()))
        }))
    }

    /// Without a permit, gives the time at which the object is due, if it ever is.
    async fn wait_for_permit(&self, key: &Key) -> Result<Permit, Option<Instant>> {
        let promoted = Arc::new(Notify::new());
        let outcome = loop {
            let due = self.handle.with_entry(key, |entry| {
                entry.promoted = Some(Arc::clone(&promoted));
                entry.schedule.due(self.interval, Instant::now())
            });
            let priority = match due {
                Due::Now(priority) => priority,
                Due::At(time) => break Err(Some(time)),
                Due::Never => break Err(None),
            };
            // A request that is still throttled must not cost the object its place.
            let promotion = async {
                let due = |entry: &mut Entry| entry.schedule.due(self.interval, Instant::now());
                while self.handle.with_entry(key, due) != Due::Now(Priority::High) {
                    promoted.notified().await;
                }
            };
            tokio::select! {
                biased;
                () = self.context.shutdown.cancelled() => break Err(None),
                permit = self.gate.enter(priority, &key.namespace) => break permit.map_err(|_| None),
                () = promotion, if priority != Priority::High => {}
            }
        };
        self.handle.with_entry(key, |entry| entry.promoted = None);
        outcome
    }

    /// Says when the object is next due.
    async fn reconcile(&self, key: &Key) -> Option<Instant> {
        let started = Instant::now();
        self.handle.with_entry(key, |entry| entry.schedule.start(self.interval, started));
        // The Controller's copy is from before the wait at the gate.
        let cached = || self.handle.objects.get(&key.namespace, &key.name);
        let object = cached()?;
        let uid = fingerprint(&object.meta().uid);
        if self.handle.with_entry(key, |entry| entry.uid.replace(uid)).is_some_and(|it| it != uid) {
            self.reconciler.forget(key);
        }

        let span = tracing::info_span!(
            parent: None,
            "reconcile",
            controller = self.metrics.controller(),
            kind = %R::Object::kind(&()),
            namespace = key.namespace,
            // Not `name`, which JSON logs give to the span itself.
            object = key.name,
        );
        let attempt = deadline::reconcile(&self.reconciler, &object, cached, &self.context);
        let Action(outcome) = attempt.instrument(span.clone()).await.unwrap_or_else(|error| {
            tracing::warn!(parent: &span, %error, "will retry");
            Action::retry(Duration::ZERO)
        });
        self.metrics.reconciled(matches!(outcome, Outcome::Done { .. }), started.elapsed());
        self.handle.with_entry(key, |entry| entry.schedule.finish(outcome, Instant::now()))
    }

    fn forget_if_gone(&self, key: &Key) {
        let mut entries = self.handle.entries.lock();
        // The object may have been created again. Its first reconcile then calls `forget`.
        if self.handle.contains(&key.namespace, &key.name) {
            return;
        }
        let entry = entries.by_key.remove(key);
        drop(entries);
        if entry.is_some_and(|entry| entry.uid.is_some()) {
            self.reconciler.forget(key);
        }
    }
}
