//! Priority for reconciles, which kube-runtime lacks.
//!
//! The `Controller` runs without a limit, and each reconcile takes a [`Permit`] here before it
//! builds its future. Each priority has limits of its own, so a user's change waits neither for a
//! restart's thousand reconciles nor for objects whose cloud or cluster hangs.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{AcquireError, Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

/// A reconcile that has taken this long is waiting for something, and gives up its slot.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// A server that is up answers sooner than this.
const SLOW_CALL: Duration = Duration::from_millis(250);
/// With those that have stalled, this many times the number of slots may be in flight.
const IN_FLIGHT_PER_SLOT: usize = 8;

tokio::task_local! {
    /// Tells the [`Permit`] of the current reconcile that it has stalled.
    static STALLED: Arc<Notify>;
}

/// Awaits a `call` to a tenant's server. If that is slow, the reconcile which made the call stops
/// counting against [`Reconciler::CONCURRENCY`](crate::Reconciler::CONCURRENCY).
pub async fn release_slot_if_slow<T>(call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    if let Ok(response) = timeout(SLOW_CALL, &mut call).await {
        return response;
    }
    // A watch belongs to no reconcile.
    STALLED.try_with(|stalled| stalled.notify_one()).ok();
    call.await
}

/// From the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Priority {
    /// The object, or something that it depends on, has changed.
    High,
    /// A timer, a restart, or a change that nobody is waiting on.
    Low,
    /// A retry of an object that keeps failing.
    Failing,
}

/// The limits on one controller's reconciles. Within a priority, permits are given in order.
pub(crate) struct Gate {
    high: Limits,
    low: Limits,
    failing: Limits,
    per_namespace: Option<usize>,
    namespaces: Mutex<HashMap<(Priority, String), Weak<Semaphore>>>,
}

struct Limits {
    slots: Arc<Semaphore>,
    in_flight: Arc<Semaphore>,
}

/// The right to run one reconcile.
pub(crate) struct Permit {
    slot: OwnedSemaphorePermit,
    _in_flight: OwnedSemaphorePermit,
    _namespace: Option<OwnedSemaphorePermit>,
}

impl Limits {
    fn new(slots: usize) -> Self {
        Self {
            slots: Semaphore::new(slots).into(),
            in_flight: Semaphore::new(slots * IN_FLIGHT_PER_SLOT).into(),
        }
    }
}

impl Gate {
    /// The lower priorities each have a quarter of `concurrency`.
    pub(crate) fn new(concurrency: usize, per_namespace: Option<usize>) -> Self {
        Self {
            high: Limits::new(concurrency),
            low: Limits::new(concurrency.div_ceil(4)),
            failing: Limits::new(concurrency.div_ceil(4)),
            per_namespace,
            namespaces: Mutex::default(),
        }
    }

    /// Waits for a permit. Dropping the future gives up its place, and it never fails.
    pub(crate) async fn enter(
        &self,
        priority: Priority,
        namespace: &str,
    ) -> Result<Permit, AcquireError> {
        let limits = match priority {
            Priority::High => &self.high,
            Priority::Low => &self.low,
            Priority::Failing => &self.failing,
        };
        // This comes first, so that a crowded namespace holds no slot while it waits.
        let namespace = match self.namespace_limit(priority, namespace) {
            Some(limit) => Some(limit.acquire_owned().await?),
            None => None,
        };
        let in_flight = Arc::clone(&limits.in_flight).acquire_owned().await?;
        let slot = Arc::clone(&limits.slots).acquire_owned().await?;
        Ok(Permit { slot, _in_flight: in_flight, _namespace: namespace })
    }

    fn namespace_limit(&self, priority: Priority, namespace: &str) -> Option<Arc<Semaphore>> {
        let permits = self.per_namespace?;
        let mut namespaces = self.namespaces.lock();
        let key = (priority, namespace.to_owned());
        if let Some(limit) = namespaces.get(&key).and_then(Weak::upgrade) {
            return Some(limit);
        }
        let limit = Arc::new(Semaphore::new(permits));
        namespaces.retain(|_, limit| limit.strong_count() > 0);
        namespaces.insert(key, Arc::downgrade(&limit));
        Some(limit)
    }
}

impl Permit {
    /// Runs `reconcile`, and gives the slot to the next one as soon as it ends or stalls.
    pub(crate) async fn run<T>(self, reconcile: impl Future<Output = T>) -> T {
        let stalled = Arc::new(Notify::new());
        let mut reconcile = pin!(STALLED.scope(Arc::clone(&stalled), reconcile));
        tokio::select! {
            output = &mut reconcile => return output,
            () = stalled.notified() => {}
            () = sleep(STALLED_AFTER) => {}
        }
        drop(self.slot);
        reconcile.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;

    use super::*;

    fn try_enter(gate: &Gate, priority: Priority, namespace: &str) -> Option<Permit> {
        gate.enter(priority, namespace).now_or_never().map(Result::unwrap)
    }

    #[tokio::test]
    async fn each_priority_has_slots_of_its_own() {
        let gate = Gate::new(4, None);
        let low = try_enter(&gate, Priority::Low, "a");
        assert!(low.is_some() && try_enter(&gate, Priority::Low, "b").is_none());
        assert!(try_enter(&gate, Priority::Failing, "b").is_some());
        let high = [(); 5].map(|()| try_enter(&gate, Priority::High, "b"));
        assert_eq!(high.iter().flatten().count(), 4);
        drop(low);
        assert!(try_enter(&gate, Priority::Low, "b").is_some());
    }

    #[tokio::test]
    async fn a_crowded_namespace_holds_up_no_other() {
        let gate = Gate::new(4, Some(2));
        let permits = ["a", "a", "a", "b"].map(|name| try_enter(&gate, Priority::High, name));
        assert_eq!(permits.each_ref().map(Option::is_some), [true, true, false, true]);
    }

    #[tokio::test]
    async fn stalled_reconciles_give_up_their_slots_up_to_a_limit() {
        let gate = Gate::new(1, None);
        for _ in 0..IN_FLIGHT_PER_SLOT {
            let permit = timeout(STALLED_AFTER / 2, gate.enter(Priority::High, "a")).await.unwrap();
            tokio::spawn(permit.unwrap().run(release_slot_if_slow(pending::<()>())));
        }
        assert!(timeout(SLOW_CALL * 2, gate.enter(Priority::High, "a")).await.is_err());
    }

    #[tokio::test]
    async fn a_prompt_call_keeps_the_slot() {
        let gate = Gate::new(1, None);
        let reconcile = async {
            release_slot_if_slow(async {}).await;
            sleep(SLOW_CALL * 2).await;
            try_enter(&gate, Priority::High, "a").is_none()
        };
        assert!(try_enter(&gate, Priority::High, "a").unwrap().run(reconcile).await);
    }
}
