//! What a controller implements.

use std::{fmt::Debug, time::Duration};

use kube::Resource;
use serde::de::DeserializeOwned;

use crate::{Key, ListWatch, deadline::DEADLINE, schedule::Outcome};

/// When to reconcile an object again, if nothing changes before. Unlike kube-runtime's, it can
/// also ask for a retry that backs off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(pub(crate) Outcome);

impl Action {
    /// The reconcile succeeded, and is to be repeated `after` this long.
    pub fn requeue(after: Duration) -> Self {
        Self(Outcome::Done { again_in: Some(after) })
    }

    /// The reconcile succeeded, and only a change brings another.
    pub fn await_change() -> Self {
        Self(Outcome::Done { again_in: None })
    }

    /// It failed, and has reported that. It backs off as after an error, from about `least_pause`.
    pub fn retry(least_pause: Duration) -> Self {
        Self(Outcome::Failed { least_pause })
    }
}

/// Takes the objects of one kind towards their specs. [`Queue::run`](crate::Queue::run) calls it.
///
/// # Guarantees
///
/// - No two reconciles of one object overlap, and none starts before the cache has had its list.
/// - Every object is reconciled once after the process becomes the leader, and again after each
///   change or request. Several of those may be answered by one reconcile.
/// - After an error the object is retried, with pauses that grow to a minute. Writing its status
///   does not shorten them, and a user's edit ends them.
/// - [`Reconciler::forget`] is called between the last reconcile of an object and the first of
///   another with its name.
///
/// # Assumptions
///
/// - A reconcile is idempotent, and may be cancelled at any `await`: it can time out, and the
///   process can be killed.
/// - The object comes from a cache, and may lack the last reconcile's own writes. A step that must
///   not be repeated reads afresh, or writes against the object's resource version.
/// - An object with no finalizer can vanish without a last reconcile.
pub trait Reconciler: Send + Sync + 'static {
    /// The kind that it reconciles.
    type Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync;
    /// It is logged, so it must hold no secret.
    type Error: std::error::Error + Send;
    /// How many reconciles that follow a change may run at once, apart from any that have stalled.
    const CONCURRENCY: usize = 32;
    /// How many reconciles of one priority may be in flight for the objects of one namespace.
    const PER_NAMESPACE: Option<usize> = None;
    /// The most that one reconcile may take, whatever it calls.
    const TIMEOUT: Duration = DEADLINE;

    /// Which objects of the kind it is for, if its queue has a watch of its own.
    fn select(all: ListWatch<Self::Object>) -> ListWatch<Self::Object> {
        all
    }

    /// Whether someone is waiting for `object`, which then comes first after a restart.
    fn is_urgent_at_startup(_object: &Self::Object) -> bool {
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

    /// Drops whatever is remembered of an object that is gone.
    fn forget(&self, _key: &Key) {}
}
