//! When a pool is next reconciled, if no event comes first.

use std::time::Duration;

use hangar_blueprint::inputs::InputError;
use hangar_controller_kit::Action;
use hangar_crds::common::Pause;
use hangar_planner::pool::{Repair, RepairHold};
use jiff::Timestamp;

use super::validate::Blocked;
use crate::{Error, MANUAL_FIX_RETRY_INTERVAL};

/// While the cloud prepares for a pool's machines, as by importing their image.
const PREPARATION_POLL_INTERVAL: Duration = Duration::from_secs(3);

/// For a reconcile whose own writes succeeded.
pub(super) fn next_action(
    blocked: Option<&Blocked>,
    repair: Option<&Repair>,
    pause: Option<Pause>,
    now: Timestamp,
) -> Result<Action, Error> {
    let poll = Action::requeue(MANUAL_FIX_RETRY_INTERVAL);
    let until = |end: Timestamp| Action::requeue(end.duration_since(now).unsigned_abs());
    match blocked {
        Some(Blocked::Cloud(error)) => return Error::Cloud(error.clone()).retry(),
        Some(Blocked::Preparing(_)) => return Ok(Action::requeue(PREPARATION_POLL_INTERVAL)),
        // These waits turn into faults after a while, which no event announces.
        Some(Blocked::Release(_) | Blocked::Config(InputError::Missing(_))) => return Ok(poll),
        _ => {}
    }
    Ok(match (repair, pause) {
        // These depend on other pools and on the cloud, whose changes do not enqueue this pool.
        (Some(Repair::Held(RepairHold::MaybeCutOff) | Repair::Replace { .. }), _) => poll,
        (_, Some(Pause::Until(end))) => until(end),
        (Some(Repair::At(due)), _) => until(*due),
        _ => Action::await_change(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_is_requeued_only_for_what_no_event_announces() {
        let later = Timestamp::constant(60, 0);
        let after = |seconds| Some(Action::requeue(Duration::from_secs(seconds)));
        let cloud = |error| Some(Blocked::Cloud(error));
        for (blocked, repair, pause, expected) in [
            (None, Some(Repair::Idle), None, Some(Action::await_change())),
            (Some(Blocked::Unavailable("one".into())), None, None, Some(Action::await_change())),
            (None, None, Some(Pause::Indefinitely), Some(Action::await_change())),
            (None, None, Some(Pause::Until(later)), after(60)),
            (None, Some(Repair::At(later)), None, after(60)),
            (None, Some(Repair::Held(RepairHold::MaybeCutOff)), None, after(20)),
            (Some(Blocked::Preparing("an image".into())), Some(Repair::At(later)), None, after(3)),
            (
                cloud(hangar_cloud::Error::invalid("no image")),
                None,
                None,
                Some(Action::retry(MANUAL_FIX_RETRY_INTERVAL)),
            ),
            (cloud(hangar_cloud::Error::transient("no answer")), None, None, None),
        ] {
            let action =
                next_action(blocked.as_ref(), repair.as_ref(), pause, Timestamp::UNIX_EPOCH);
            assert_eq!(action.ok(), expected, "{blocked:?} {repair:?} {pause:?}");
        }
    }
}
