//! Ends a reconcile that takes too long, and has it say so.

use std::{sync::Arc, time::Duration};

use kube::Resource;
use tokio::time::timeout;

use crate::{Action, ConditionUpdate, Context, Reconciler};

/// The default of [`Reconciler::TIMEOUT`].
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
/// What held up the reconcile may hold up its report too.
const REPORT_DEADLINE: Duration = Duration::from_secs(10);

/// A reconcile took longer than [`Reconciler::TIMEOUT`], and was cancelled.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the reconcile timed out, and will be retried: look for a slow admission \
     webhook, or for an API server or a cloud that is throttling Hangar or not answering"
)]
pub struct TimedOut;

impl TimedOut {
    /// The reason in conditions and Events.
    pub const REASON: &str = "ReconcileTimedOut";

    /// For a condition that is true when all is well.
    pub fn condition(self) -> ConditionUpdate {
        ConditionUpdate::new(false, Self::REASON, self)
    }
}

/// One reconcile, or what went wrong with it. `latest` gives the object as it is cached by then.
pub(crate) async fn reconcile<R: Reconciler>(
    reconciler: &R,
    object: &R::Object,
    latest: impl FnOnce() -> Option<Arc<R::Object>>,
    context: &Context,
) -> Result<Action, String> {
    if let Ok(result) = timeout(R::TIMEOUT, Box::pin(reconciler.reconcile(object))).await {
        return result.map_err(|error| error.to_string());
    }
    // The reconcile may have written to the object, and a status written over a stale copy is lost.
    let latest = latest().filter(|latest| latest.meta().uid == object.meta().uid);
    let Some(object) = latest.as_deref() else { return Err(TimedOut.to_string()) };
    let report = timeout(REPORT_DEADLINE, Box::pin(reconciler.report_timeout(object))).await;
    let report = report.map(|report| report.map_err(|error| error.to_string()));
    let subject = object.object_ref(&());
    let note = TimedOut.to_string();
    Box::pin(context.warning(&subject, TimedOut::REASON, &note)).await;
    Err(match report {
        Ok(Ok(())) => note,
        Ok(Err(error)) => format!("{note}; the status cannot say so: {error}"),
        Err(_) => format!("{note}; writing the status timed out too"),
    })
}
