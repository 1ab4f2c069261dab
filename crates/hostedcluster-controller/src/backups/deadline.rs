//! When a Backup has waited, or run, for long enough.

use std::time::Duration;

use hangar_crds::{Backup, backup::BackupPhase};
use jiff::Timestamp;
use kube::ResourceExt;

/// A Backup has this long to start, and then this long for its transfer.
pub(super) const TIMEOUT: Duration = Duration::from_hours(1);

/// Why a pending Backup may wait no longer.
#[derive(Debug, thiserror::Error)]
pub(super) enum Expired {
    #[error("it had not started when {0} took its place")]
    Superseded(String),
    #[error("it could not start within an hour")]
    TimedOut,
}

fn age(backup: &Backup, now: Timestamp) -> Duration {
    let created = backup.creation_timestamp().map_or(now, |time| time.0);
    now.duration_since(created).try_into().unwrap_or_default()
}

/// How much longer a Backup that cannot start may wait, or else why it may not. `successor` is a
/// later Backup of its schedule.
pub(super) fn may_wait(
    backup: &Backup,
    successor: Option<&str>,
    now: Timestamp,
) -> Result<Duration, Expired> {
    match (successor, TIMEOUT.saturating_sub(age(backup, now))) {
        (Some(next), _) => Err(Expired::Superseded(next.into())),
        (None, Duration::ZERO) => Err(Expired::TimedOut),
        (None, left) => Ok(left),
    }
}

/// A transfer starts over with the controller, and so does its time limit.
pub(super) fn may_start(backup: &Backup, now: Timestamp) -> bool {
    backup.phase() != BackupPhase::Running || age(backup, now) < 2 * TIMEOUT
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    fn backup(phase: &str) -> Backup {
        let storage = json!({ "url": "s3://b", "credentialsSecret": {}, "keySecret": {} });
        let backup = json!({
            "metadata": { "creationTimestamp": minute(10) },
            "spec": { "clusterName": "one", "storage": storage },
            "status": { "phase": phase },
        });
        serde_json::from_value(backup).unwrap()
    }

    #[test]
    fn a_wait_ends_after_an_hour_or_with_the_next_backup() {
        for (now, successor, minutes_left) in [
            (0, None, Some(60)),
            (10, None, Some(60)),
            (69, None, Some(1)),
            (70, None, None),
            (9000, None, None),
            (11, Some("next"), None),
        ] {
            let left = may_wait(&backup("Pending"), successor, minute(now)).ok();
            assert_eq!(left, minutes_left.map(Duration::from_mins), "at {now}");
        }
    }

    #[test]
    fn a_transfer_does_not_start_over_for_ever() {
        for (phase, now, expected) in
            [("Running", 129, true), ("Running", 130, false), ("Pending", 9000, true)]
        {
            assert_eq!(may_start(&backup(phase), minute(now)), expected, "{phase} at {now}");
        }
    }
}
