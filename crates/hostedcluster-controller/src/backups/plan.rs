//! What a schedule is to do now, and whether it is Ready.

use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    Backup, BackupSchedule, HostedCluster,
    backup::{
        BackupPhase::{Completed, Failed},
        BackupSpec, OWNED_ELSEWHERE, SCHEDULE, STOPPED,
    },
    conditions::{cluster::HIBERNATING, is_true, reason},
};
use jiff::Timestamp;
use kube::ResourceExt;

use super::cron::{Cron, CronError};

/// A schedule's name is a label value on its Backups.
pub(super) const MAX_NAME: usize = 63;
const FAILURES_KEPT: usize = 3;

pub(super) struct Plan<'a> {
    pub(super) is_due: bool,
    /// It is meant to make no backups for now.
    pub(super) is_stopped: bool,
    pub(super) next: Option<Timestamp>,
    /// When the newest completed backup was taken.
    pub(super) last_success: Option<Timestamp>,
    /// The schedule's second time after that, or after its creation if there is no such backup.
    pub(super) overdue_at: Option<Timestamp>,
    pub(super) expired: Vec<&'a Backup>,
    pub(super) ready: ConditionUpdate,
}

/// However many times were missed, one backup makes up for them, and no earlier one holds it up.
/// `backups` has the newest first.
pub(super) fn plan<'a>(
    schedule: &BackupSchedule,
    cluster: Option<&HostedCluster>,
    backups: &'a [Backup],
    now: Timestamp,
) -> Plan<'a> {
    let completed = backups.iter().filter(|backup| backup.phase() == Completed);
    let last_success =
        completed.filter_map(|b| Some(b.status.as_ref()?.taken_at.as_ref()?.0)).max();
    let idle = |is_stopped, ready| Plan {
        is_due: false,
        is_stopped,
        next: None,
        last_success,
        overdue_at: None,
        expired: Vec::new(),
        ready,
    };
    let cron = match (cron_of(schedule, now), stop(schedule, cluster)) {
        (Err(fault), _) => {
            return idle(false, ConditionUpdate::new(false, reason::INVALID_CONFIGURATION, fault));
        }
        (_, Some(ready)) => return idle(true, ready),
        (Ok(cron), None) => cron,
    };
    let created = schedule.creation_timestamp().map_or(now, |time| time.0);
    let scheduled = [
        schedule.status.as_ref().and_then(|status| status.last_scheduled_at.clone()),
        backups.first().and_then(ResourceExt::creation_timestamp),
    ];
    let last = scheduled.into_iter().flatten().map(|time| time.0).fold(created, Ord::max);
    let first_missed = cron.next_after(last_success.unwrap_or(created));
    let overdue_at = first_missed.and_then(|time| cron.next_after(time));
    Plan {
        is_due: cron.next_after(last).is_some_and(|due| due <= now),
        is_stopped: false,
        next: cron.next_after(now),
        last_success,
        overdue_at,
        expired: expired(schedule, cluster.and_then(HostedCluster::backup_to_restore), backups),
        ready: readiness(backups, last_success, overdue_at.is_some_and(|time| time <= now)),
    }
}

fn readiness(
    backups: &[Backup],
    last_success: Option<Timestamp>,
    is_overdue: bool,
) -> ConditionUpdate {
    let message_of = |backup: &Backup| {
        Some(format!("{}: {}", backup.name_any(), backup.status.as_ref()?.message.as_ref()?))
    };
    let last_ended = backups.iter().find(|backup| [Completed, Failed].contains(&backup.phase()));
    let failure = last_ended.filter(|last| last.phase() == Failed).map(message_of);
    let wait = backups.first().and_then(message_of);
    if is_overdue {
        let since = last_success.map_or("the schedule was created".into(), |time| time.to_string());
        let cause =
            wait.or(failure.flatten()).map(|cause| format!("; {cause}")).unwrap_or_default();
        let message = format!("no backup has been completed since {since}{cause}");
        return ConditionUpdate::new(false, "BackupOverdue", message);
    }
    match failure {
        Some(cause) => ConditionUpdate::new(false, "BackupFailed", cause.unwrap_or_default()),
        None => ConditionUpdate::as_expected(true, wait.unwrap_or_default()),
    }
}

#[derive(Debug, thiserror::Error)]
enum InvalidSchedule {
    #[error("spec.schedule: {0}")]
    Cron(#[from] CronError),
    #[error("spec.schedule: that day never comes")]
    NeverDue,
    #[error("metadata.name: give it at most {MAX_NAME} characters")]
    NameTooLong,
}

fn cron_of(schedule: &BackupSchedule, now: Timestamp) -> Result<Cron, InvalidSchedule> {
    let cron: Cron = schedule.spec.schedule.parse()?;
    if cron.next_after(now).is_none() {
        Err(InvalidSchedule::NeverDue)
    } else if schedule.name_any().len() > MAX_NAME {
        Err(InvalidSchedule::NameTooLong)
    } else {
        Ok(cron)
    }
}

/// Why the schedule is meant to make no backups, if it is.
fn stop(schedule: &BackupSchedule, cluster: Option<&HostedCluster>) -> Option<ConditionUpdate> {
    if schedule.spec.suspend {
        Some(ConditionUpdate::new(false, "Suspended", "suspended by spec.suspend"))
    } else if cluster?.is_owned_elsewhere() {
        Some(ConditionUpdate::new(false, STOPPED, format!("the cluster has {OWNED_ELSEWHERE}")))
    } else if is_true(&cluster?.status.as_ref()?.conditions, HIBERNATING) {
        Some(ConditionUpdate::new(false, "Hibernated", "backups go on once the cluster wakes"))
    } else {
        None
    }
}

/// A cluster that was made anew under the same name pushes out none of its predecessor's backups.
fn expired<'a>(
    schedule: &BackupSchedule,
    in_use: Option<&str>,
    backups: &'a [Backup],
) -> Vec<&'a Backup> {
    let that_are = |phase| backups.iter().filter(move |backup| backup.phase() == phase);
    let mark = |backup: &'a Backup| backup.status.as_ref()?.mark.as_ref();
    let newest = that_are(Completed).next().and_then(mark);
    let retention = usize::try_from(schedule.spec.retention).unwrap_or(usize::MAX).max(1);
    let old = that_are(Completed).filter(|&backup| mark(backup) == newest).skip(retention);
    let old = old.filter(|backup| backup.metadata.name.as_deref() != in_use);
    old.chain(that_are(Failed).skip(FAILURES_KEPT)).collect()
}

pub(super) fn backup(schedule: &BackupSchedule, now: Timestamp) -> Backup {
    let name = schedule.name_any();
    let spec = schedule.spec.clone();
    let spec =
        BackupSpec { cluster_name: spec.cluster_name, storage: spec.storage, existing: false };
    let mut backup = Backup::new(&format!("{name}-{}", now.strftime("%Y%m%d-%H%M")), spec);
    backup.labels_mut().insert(SCHEDULE.into(), name);
    backup
}

#[cfg(test)]
mod tests {
    use hangar_crds::backup::RESTORE_FROM;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;
    use crate::samples::cluster;

    fn hour(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    fn schedule(cron: &str) -> BackupSchedule {
        let storage = json!({ "url": "s3://b", "credentialsSecret": {}, "keySecret": {} });
        let spec =
            json!({ "clusterName": "one", "schedule": cron, "retention": 2, "storage": storage });
        let metadata = json!({ "name": "s", "creationTimestamp": hour(0) });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    /// One an hour, named after it, from the oldest. Each word is a phase, or a completed one's mark.
    fn history(words: &str) -> Vec<Backup> {
        let one = |(word, at): (&str, i64)| {
            let mut backup = backup(&schedule(""), hour(at));
            backup.metadata.name = Some(at.to_string());
            backup.metadata.creation_timestamp = Some(Time(hour(at)));
            let completed = json!({ "phase": "Completed", "mark": word, "takenAt": hour(at) });
            let status = if word.len() == 1 { completed } else { json!({ "phase": word }) };
            backup.status = serde_json::from_value(status).unwrap();
            backup
        };
        let oldest_first: Vec<_> = words.split_whitespace().zip(1..).map(one).collect();
        oldest_first.into_iter().rev().collect()
    }

    #[test]
    fn a_backup_is_due_whatever_came_before_and_two_missed_times_are_too_many() {
        let fine = reason::AS_EXPECTED;
        let overdue = "BackupOverdue";
        for (cron, words, now, is_due, reason) in [
            ("@hourly", "", 0, false, fine),
            ("@hourly", "", 1, true, fine),
            ("@hourly", "Pending", 2, true, overdue),
            ("@hourly", "a", 1, false, fine),
            ("@hourly", "a", 2, true, fine),
            ("@hourly", "a", 50, true, overdue),
            ("@hourly", "a Pending", 2, false, fine),
            ("@hourly", "a Pending", 3, true, overdue),
            ("@hourly", "a Running", 3, true, overdue),
            ("@hourly", "a Failed", 2, false, "BackupFailed"),
            ("@hourly", "a Failed", 3, true, overdue),
            ("@hourly", "Failed a", 2, false, fine),
            // Hour 0 is a Thursday's, so the second time after it is Monday's, at hour 97.
            ("0 1 * * mon-fri", "a", 96, true, fine),
            ("0 1 * * mon-fri", "a", 97, true, overdue),
            ("0 0 30 2 *", "", 50, false, reason::INVALID_CONFIGURATION),
            ("hourly", "", 50, false, reason::INVALID_CONFIGURATION),
        ] {
            let backups = history(words);
            let Plan { is_due: due, ready, .. } = plan(&schedule(cron), None, &backups, hour(now));
            let expected = (is_due, reason, reason == fine);
            assert_eq!((due, ready.reason, ready.is_true()), expected, "{words} at {now}");
        }
    }

    #[test]
    fn a_hibernated_cluster_is_backed_up_as_it_wakes_and_is_not_overdue_until_then() {
        for (status, is_asleep) in [("True", true), ("False", false)] {
            let mut cluster = cluster(json!({}));
            let backups = history("a");
            let condition =
                json!({ "type": HIBERNATING, "status": status, "reason": "", "message": "" });
            cluster.status = serde_json::from_value(json!({ "conditions": [condition] })).unwrap();
            let plan = plan(&schedule("@hourly"), Some(&cluster), &backups, hour(50));
            assert_eq!([plan.is_stopped, !plan.is_due, plan.overdue_at.is_none()], [is_asleep; 3]);
        }
    }

    #[test]
    fn only_newer_backups_of_the_same_cluster_push_one_out() {
        for (words, annotation, expected) in [
            ("a a a a", "", "2 1"),
            ("a a Failed Running", "", ""),
            ("a a Failed Failed Failed Failed", "", "3"),
            ("a a b b b", "", "3"),
            ("a a a a", RESTORE_FROM, "2"),
            ("a a a a", OWNED_ELSEWHERE, ""),
        ] {
            let mut cluster = cluster(json!({}));
            let backups = history(words);
            cluster.annotations_mut().insert(annotation.into(), "1/again".into());
            let plan = plan(&schedule("@daily"), Some(&cluster), &backups, hour(9));
            let names: Vec<_> = plan.expired.iter().map(|backup| backup.name_any()).collect();
            assert_eq!(names.join(" "), expected, "{words} {annotation}");
        }
    }
}
