//! Calls a reconciler for each change: one call at a time for an object, with backoff of its own.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use hangar_crds::names::ClusterId;
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::Notify,
    task::coop::consume_budget,
    time::{Instant, sleep_until, timeout},
};
use tracing::Instrument;

use crate::{
    Cache, Context, ControllerMetrics, Key, ListWatch, Store, Trigger,
    agenda::{Agenda, Lane, Name, Outcome, Room},
    deadline::{self, DEADLINE},
    fingerprint,
    key::pack,
};

/// Between the reconciles of an object whose surroundings never stop changing.
const THROTTLED: Duration = Duration::from_secs(1);

/// A server that is up answers sooner than this.
const PROMPT: Duration = Duration::from_millis(250);

tokio::task_local! {
    /// Gives the place of the reconcile that is being polled to the next in its queue.
    static MAKE_WAY: Box<dyn Fn() + Send + Sync>;
}

/// Awaits a `call` to a tenant's server. Unless that is prompt, the reconcile which made the call
/// stops counting against [`Reconciler::AT_ONCE`].
pub async fn release_slot_if_slow<T>(call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    if let Ok(answer) = timeout(PROMPT, &mut call).await {
        return answer;
    }
    // A watch belongs to no reconcile.
    MAKE_WAY.try_with(|make_way| make_way()).ok();
    call.await
}

/// When to reconcile an object again, if nothing changes before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(Outcome);

impl Action {
    pub fn requeue(after: Duration) -> Self {
        Self(Outcome::Done { again_in: Some(after) })
    }

    pub fn await_change() -> Self {
        Self(Outcome::Done { again_in: None })
    }

    /// It failed, and has reported that. It backs off as after an error, from about `least_pause`.
    pub fn retry(least_pause: Duration) -> Self {
        Self(Outcome::Failed { least_pause })
    }
}

pub trait Reconciler: Send + Sync + 'static {
    type Object: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync;
    type Error: std::error::Error + Send;
    /// How many reconciles that follow a change may be under way, apart from any that have stalled.
    const AT_ONCE: usize = 32;
    /// How many of all that are under way may be for objects of one namespace.
    const PER_NAMESPACE: usize = usize::MAX;

    /// Which objects of the kind it is for, if its queue has a watch of its own.
    fn select(all: ListWatch<Self::Object>) -> ListWatch<Self::Object> {
        all
    }

    /// Whether someone is waiting for `object`, which then comes first after a restart.
    fn is_awaited(_object: &Self::Object) -> bool {
        false
    }

    /// Takes `object` as far towards its spec as it can go now, and says when to look again.
    fn reconcile(
        &self,
        object: &Self::Object,
    ) -> impl Future<Output = Result<Action, Self::Error>> + Send;

    /// Says in a status that the object's reconcile [timed out](crate::TimedOut).
    fn report_timeout(
        &self,
        object: &Self::Object,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// The object is gone.
    fn forget(&self, _key: &Key) {}
}

/// The objects of one kind, and the requests to reconcile them.
pub struct Queue<K> {
    waker: QueueHandle<K>,
    has_own_watch: bool,
    interval: Duration,
}

/// Asks a [`Queue`] for reconciles.
pub struct QueueHandle<K> {
    objects: Store<Arc<K>>,
    /// None until the queue runs, which starts with every object.
    agenda: Arc<(Mutex<Option<Agenda>>, Notify)>,
    cause: Trigger,
}

impl<K> Clone for QueueHandle<K> {
    fn clone(&self) -> Self {
        self.with_trigger(self.cause)
    }
}

impl<K> QueueHandle<K> {
    /// One that gives another cause than [`Trigger::Change`].
    pub fn with_trigger(&self, cause: Trigger) -> Self {
        Self { objects: self.objects.clone(), agenda: Arc::clone(&self.agenda), cause }
    }

    pub fn enqueue(&self, namespace: &str, name: &str) {
        self.send([pack(namespace, name)], Lane::News);
    }

    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.objects.get(namespace, name).is_some()
    }

    /// Wakes the object that has the cluster's namespace and name.
    pub fn enqueue_cluster(&self, cluster: &ClusterId) {
        self.enqueue(&cluster.namespace, &cluster.name);
    }

    pub fn enqueue_where(&self, is_affected: impl Fn(&K) -> bool) {
        self.send(self.names(None, is_affected), Lane::News);
    }

    pub fn enqueue_within(&self, namespace: &str, is_affected: impl Fn(&K) -> bool) {
        self.send(self.names(Some(namespace), is_affected), Lane::News);
    }

    /// Like [`QueueHandle::enqueue`], for what nobody is waiting on. It holds up no object that has changed.
    pub fn enqueue_low_priority(&self, namespace: &str, name: &str) {
        self.send([pack(namespace, name)], Lane::Routine);
    }

    pub fn enqueue_low_priority_within(&self, namespace: &str, is_affected: impl Fn(&K) -> bool) {
        self.send(self.names(Some(namespace), is_affected), Lane::Routine);
    }

    /// Has every object reconciled, behind any that has changed itself.
    pub fn enqueue_all(&self) {
        self.send(self.names(None, |_| true), Lane::Routine);
    }

    fn names(&self, namespace: Option<&str>, is_wanted: impl Fn(&K) -> bool) -> Vec<String> {
        self.objects.select(namespace, |name, object| is_wanted(object).then(|| name.into()))
    }

    fn send(&self, names: impl IntoIterator<Item = String>, lane: Lane) {
        for name in names {
            self.consult(|agenda| agenda.enqueue(&name, lane, self.cause, Instant::now()));
            self.agenda.1.notify_one();
        }
    }

    fn stall(&self, name: &str) {
        self.consult(|agenda| agenda.stall(name, Instant::now()));
        self.agenda.1.notify_one();
    }

    fn consult<T>(&self, ask: impl FnOnce(&mut Agenda) -> T) -> Option<T> {
        self.agenda.0.lock().as_mut().map(ask)
    }
}

impl<K> Queue<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    pub fn new() -> (Self, QueueHandle<K>) {
        let (queue, waker) = Self::over(&Store::default());
        (Self { has_own_watch: true, ..queue }, waker)
    }

    /// For objects that are cached already. Whoever fills the store wakes each that changes or goes.
    pub fn over(objects: &Store<Arc<K>>) -> (Self, QueueHandle<K>) {
        let waker = QueueHandle {
            objects: objects.clone(),
            agenda: Arc::default(),
            cause: Trigger::Change,
        };
        (Self { waker: waker.clone(), has_own_watch: false, interval: THROTTLED }, waker)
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
        let (waker, on_change) = (&self.waker, self.waker.clone());
        let _watch = self.has_own_watch.then(|| {
            let source = R::select(Api::all(context.client.clone()).into());
            let enqueue = move |key: &Key, old: Option<&Arc<K>>, new: Option<&Arc<K>>| {
                let cause = Trigger::between(old.map(|it| it.meta()), new.map(|it| it.meta()));
                on_change.with_trigger(cause).enqueue(&key.namespace, &key.name);
            };
            let is_same = |a: &Arc<K>, b: &Arc<K>| a.resource_version() == b.resource_version();
            waker.objects.fill_by(source, is_same, |_| 0, Cache::whole, enqueue)
        });
        if context.shutdown.run_until_cancelled(waker.objects.synced()).await.is_none() {
            return;
        }
        *waker.agenda.0.lock() = Some(Agenda::new(self.interval));
        waker.enqueue_where(R::is_awaited);
        waker.enqueue_all();

        let room = Room { for_news: R::AT_ONCE, per_namespace: R::PER_NAMESPACE };
        let meter = context.meter::<K>(controller);
        let mut under_way = FuturesUnordered::new();
        while !context.shutdown.is_cancelled() {
            meter.set_objects(waker.objects.len());
            let now = Instant::now();
            while let Some(name) = waker.consult(|agenda| agenda.next(room, now)).flatten() {
                under_way.push(self.take_turn(name, &reconciler, &context, &meter));
            }
            let timer = waker.consult(|agenda| agenda.next_chance(now)).flatten();
            tokio::select! {
                // Reconciles that wait for nothing must not keep the lease from being renewed.
                Some(()) = under_way.next() => consume_budget().await,
                () = waker.agenda.1.notified() => {}
                () = sleep_until(timer.unwrap_or(now + DEADLINE)) => {}
                () = context.shutdown.cancelled() => {}
            }
        }
        under_way.count().await;
    }

    async fn take_turn(
        &self,
        name: Name,
        reconciler: &impl Reconciler<Object = K>,
        context: &Context,
        meter: &ControllerMetrics,
    ) {
        let key = Key::unpack(&name);
        let cached = || self.waker.objects.get(&key.namespace, &key.name);
        let object = cached();
        let identity = object.as_ref().map(|object| fingerprint(&object.meta().uid));
        if self.waker.consult(|agenda| agenda.identify(&name, identity)) == Some(true) {
            reconciler.forget(&key);
        }
        let (waker, own_name) = (self.waker.clone(), name.clone());
        let make_way = Box::new(move || waker.stall(&own_name));
        let outcome = match object {
            Some(object) => {
                let attempt = attempt(reconciler, &key, &*object, cached, context, meter);
                MAKE_WAY.scope(make_way, attempt).await
            }
            None => Outcome::Gone,
        };
        self.waker.consult(|agenda| agenda.finish(&name, outcome, Instant::now()));
    }
}

async fn attempt<R: Reconciler>(
    reconciler: &R,
    key: &Key,
    object: &R::Object,
    latest: impl FnOnce() -> Option<Arc<R::Object>>,
    context: &Context,
    meter: &ControllerMetrics,
) -> Outcome {
    let (kind, started) = (R::Object::kind(&()), Instant::now());
    // Not `name`, which JSON logs give to the span itself.
    let span = tracing::info_span!("reconcile", controller = meter.controller(), %kind, namespace = key.namespace, object = key.name);
    let result =
        deadline::reconcile(reconciler, object, latest, context).instrument(span.clone()).await;
    let Action(outcome) = result.unwrap_or_else(|error| {
        tracing::warn!(parent: &span, %error, "will retry");
        Action::retry(Duration::ZERO)
    });
    meter.reconciled(matches!(outcome, Outcome::Done { .. }), started.elapsed());
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_call_that_is_kept_waiting_makes_way() {
        let made_way = Arc::new(Notify::new());
        let signal = Arc::clone(&made_way);
        let calls = async {
            release_slot_if_slow(async {}).await;
            assert!(timeout(Duration::ZERO, made_way.notified()).await.is_err());
            timeout(DEADLINE, release_slot_if_slow(made_way.notified())).await.unwrap();
        };
        MAKE_WAY.scope(Box::new(move || signal.notify_one()), calls).await;
    }
}
