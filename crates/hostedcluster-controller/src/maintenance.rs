//! Decides the state that a spec does not give: the size class, hibernation, and each stage of an
//! etcd recovery.

use hangar_blueprint::{
    component::{
        Component::{ApiServer, Etcd},
        EtcdMember, Size,
    },
    maintenance::{MaintenanceState, Recovery},
    release::version_in_tag,
    validated::ValidatedCluster,
};
use hangar_crds::names::annotation::RECOVER_ETCD;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::{
    observe::Observed,
    workloads::{Phase, Workloads, quorum},
};

/// A change of class restarts the control plane, so a cluster shrinks only once it has stayed well
/// within the smaller class.
const SHRINK_DELAY: SignedDuration = SignedDuration::from_hours(1);
const API_SERVER_START_TIMEOUT: SignedDuration = SignedDuration::from_secs(90);

/// `validated.maintenance` is what was last recorded.
pub(crate) fn advance(
    validated: &ValidatedCluster,
    observed: &Observed,
    now: Timestamp,
) -> MaintenanceState {
    let mut maintenance = validated.maintenance.clone();
    let running = observed.workloads.pods_of(Etcd).filter(|(_, pod)| pod.phase == Phase::Running);
    let newest = running.filter_map(|(_, pod)| version_in_tag(pod.image.as_ref()?)).max();
    maintenance.newest_etcd_run = maintenance.newest_etcd_run.max(newest);
    if let Some(report) = observed.workloads.etcd.as_ref().filter(|report| report.has_quorum()) {
        maintenance.etcd_membership.clone_from(&report.membership);
    }
    if !awaits_api_servers(&maintenance, &observed.workloads, now) {
        finish_stage(&mut maintenance, validated, &observed.workloads);
    }
    take_request(&mut maintenance, validated, observed, now);

    // Machines need the API in order to leave.
    let is_hibernating = validated.cluster.is_hibernating();
    maintenance.is_asleep =
        is_hibernating && observed.machines == 0 && maintenance.recovery.is_none();
    // Restarting a member while another is down would cost the quorum.
    let lacks_member = observed.workloads.ready(Etcd) < Etcd.replicas(&validated.cluster);
    (maintenance.size, maintenance.smaller_since) = match validated.inputs.operations.size {
        Some(size) => (size, None),
        None if is_hibernating || lacks_member => (maintenance.size, None),
        None => resize(maintenance.size, maintenance.smaller_since, observed.machines, now),
    };
    maintenance
}

/// The reasons and messages of the Events for a change from `old` to `new`.
pub(crate) fn events(
    old: &MaintenanceState,
    new: &MaintenanceState,
) -> Vec<(&'static str, String)> {
    let request =
        new.recovery_request.as_ref().filter(|&r| old.recovery_request.as_ref() != Some(r));
    let recovery = request.map(|request| {
        if new.recoveries > old.recoveries {
            return ("EtcdRecoveryStarted", format!("recovering etcd, as {request} asks"));
        }
        let why = if new.is_joining(request.split('/').next().unwrap_or_default()) {
            "that member had yet to catch up, so name another"
        } else {
            "no quorum is lost, or a restore has yet to be withdrawn"
        };
        ("EtcdRecoveryDeclined", format!("{request} is declined: {why}"))
    });
    let size = (new.size != old.size)
        .then(|| ("Resized", format!("the control plane is now {}", new.size)));
    recovery.into_iter().chain(size).collect()
}

/// Whether a change to etcd's pods must wait. A StatefulSet takes a member that does not vote for a
/// ready one, and would stop a voter that the quorum needs.
pub(crate) fn must_delay_etcd_rollout(validated: &ValidatedCluster, workloads: &Workloads) -> bool {
    let maintenance = &validated.maintenance;
    let replicas = Etcd.replicas(&validated.cluster);
    // The change may be what lets such a pod start.
    let is_stuck = workloads.pods_of(Etcd).any(|(_, pod)| match &pod.phase {
        Phase::Unschedulable(cause) => !cause.to_lowercase().contains("volumeclaim"),
        phase => matches!(phase, Phase::CannotPull(_)),
    });
    let may_lack_voter = match &workloads.etcd {
        Some(report) => report.has_quorum() && maintenance.lacks_voter(replicas),
        // The monitor is about to make its first report.
        None => workloads.pods_of(Etcd).filter(|(_, pod)| pod.is_ready).count() > 1,
    };
    may_lack_voter && maintenance.recovery.is_none() && !maintenance.is_asleep && !is_stuck
}

/// A learner refuses requests, and an API server that meets one as it starts gives up only a minute
/// later. So after a restore they start first, unless one cannot.
fn awaits_api_servers(
    maintenance: &MaintenanceState,
    workloads: &Workloads,
    now: Timestamp,
) -> bool {
    let have_started =
        workloads.rollouts.get(&ApiServer).is_some_and(|rollout| rollout.is_complete);
    let is_recent = |since| now.duration_since(since) < API_SERVER_START_TIMEOUT;
    !have_started && maintenance.restored_alone_since().is_some_and(is_recent)
}

fn finish_stage(
    maintenance: &mut MaintenanceState,
    validated: &ValidatedCluster,
    workloads: &Workloads,
) {
    let Some(stage) = maintenance.recovery else { return };
    if stage.is_copying() {
        // A ready pod shows that etcd starts on the copy.
        let ready = workloads.pods_of(Etcd).filter(|(_, pod)| pod.is_ready);
        let mut copies = ready.filter_map(|(_, pod)| pod.member.as_ref()?.copy.as_ref());
        let prefix = maintenance.copy_prefix();
        let Some(copy) = copies.find(|copy| copy.starts_with(&prefix)) else { return };
        maintenance.recovered_directory = Some(copy.clone());
    } else if workloads
        .etcd
        .as_ref()
        .is_none_or(|r| r.completed != Some((maintenance.recoveries, stage)))
    {
        return;
    }
    let next = Recovery { members: stage.members + 1, ..stage };
    maintenance.recovery = (stage.members < Etcd.replicas(&validated.cluster)).then_some(next);
}

/// A request is consumed even when it is declined, so that it cannot start a recovery in a later
/// outage.
fn take_request(
    maintenance: &mut MaintenanceState,
    validated: &ValidatedCluster,
    observed: &Observed,
    now: Timestamp,
) {
    let workloads = &observed.workloads;
    let replicas = Etcd.replicas(&validated.cluster);
    let request = validated.cluster.annotations().get(RECOVER_ETCD);
    let is_new = request != maintenance.recovery_request.as_ref();
    let Some(survivor) = validated.inputs.operations.survivor.filter(|_| is_new) else { return };
    // A restore's Job removes every data directory but the one that was in use when it was made.
    let is_declined = maintenance.is_asleep
        || observed.has_restore_job
        || maintenance.is_joining(&EtcdMember::new(&validated.id, survivor).name)
        || workloads.etcd.as_ref().is_some_and(|report| report.is_corrupt)
        || !observed.record().is_some_and(|record| record.etcd_bootstrapped)
        || workloads.ready(Etcd) >= quorum(Etcd, replicas);
    match &workloads.etcd {
        _ if is_declined => {}
        // Pod readiness lags, so the request waits until the monitor confirms that the quorum is
        // lost.
        None => return,
        Some(report) if report.has_quorum() => return,
        Some(_) => {
            maintenance.recovery = Some(Recovery { survivor, members: 0 });
            maintenance.recovery_began = Some(now);
            maintenance.recoveries = maintenance.recoveries.saturating_add(1);
        }
    }
    maintenance.recovery_request = request.cloned();
}

fn resize(
    size: Size,
    smaller_since: Option<Timestamp>,
    machines: usize,
    now: Timestamp,
) -> (Size, Option<Timestamp>) {
    let class = |[small, medium]: [usize; 2]| match machines {
        count if count <= small => Size::Small,
        count if count <= medium => Size::Medium,
        _ => Size::Large,
    };
    let needed = class([10, 100]);
    let ample = class([8, 80]);
    match smaller_since {
        _ if ample >= size => (size.max(needed), None),
        Some(since) if now.duration_since(since) >= SHRINK_DELAY => (ample, None),
        since => (size, since.or(Some(now))),
    }
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::maintenance::{Joined, Rejoin, Restored};
    use hangar_crds::{HostedCluster, names::annotation::HIBERNATE};
    use serde_json::json;

    use super::*;
    use crate::{
        etcd::{MemberPod, Report, Space},
        plan::plan,
        samples::{NOW, cluster, operator_config, pod, running},
        validate::validate,
    };

    fn replicated() -> (HostedCluster, Observed) {
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let observed = running(&cluster);
        (cluster, observed)
    }

    /// Advances and records, with this annotation on the cluster.
    fn step(
        cluster: &mut HostedCluster,
        observed: &mut Observed,
        note: (&str, &str),
    ) -> MaintenanceState {
        cluster.annotations_mut().insert(note.0.into(), note.1.into());
        let maintenance =
            advance(&validate(cluster, observed, &operator_config()).unwrap(), observed, NOW);
        observed.record.as_mut().unwrap().record.maintenance = maintenance.clone();
        maintenance
    }

    fn copying(directory: &str, is_ready: bool) -> (String, crate::workloads::PodState) {
        let (name, mut state) = pod(Etcd, if is_ready { Phase::Running } else { Phase::Starting });
        state.member.insert(MemberPod::default()).copy = Some(directory.into());
        (name, state)
    }

    /// A quorum, with these members listed as voters, and whether each votes.
    fn with_members(votes: &[bool]) -> Option<Report> {
        let joined = |(n, &votes)| (format!("etcd-{n}"), Joined { id: String::new(), votes });
        let membership = votes.iter().enumerate().map(joined).collect();
        Some(Report { membership, space: Some(Space::Enough), ..Report::default() })
    }

    #[test]
    fn a_restored_etcd_grows_once_the_api_servers_have_started_or_are_overdue() {
        for (have_started, age, members) in [(false, 10, 1), (true, 10, 2), (false, 100, 2)] {
            let (mut cluster, mut observed) = replicated();
            let record = &mut observed.record.as_mut().unwrap().record;
            let rejoin = Rejoin::of_backup(record, record, NOW - SignedDuration::from_secs(age));
            *record = record
                .clone()
                .restored(Restored { rejoin: Some(rejoin), ..Restored::default() }, 3);
            let completed =
                record.maintenance.recovery.map(|stage| (record.maintenance.recoveries, stage));
            observed.workloads.etcd = Some(Report { completed, ..Report::default() });
            observed.workloads.rollouts.get_mut(&ApiServer).unwrap().is_complete = have_started;
            let maintenance = step(&mut cluster, &mut observed, (HIBERNATE, "false"));
            assert_eq!(maintenance.recovery.unwrap().members, members);
        }
    }

    #[test]
    fn no_recovery_starts_beside_a_restores_job() {
        for has_restore_job in [true, false] {
            let (mut cluster, mut observed) = replicated();
            observed.workloads.rollouts.get_mut(&Etcd).unwrap().ready = 0;
            observed.workloads.etcd = Some(Report::default());
            observed.has_restore_job = has_restore_job;
            let maintenance = step(&mut cluster, &mut observed, (RECOVER_ETCD, "etcd-0/a"));
            assert_eq!(maintenance.recovery.is_none(), has_restore_job);
        }
    }

    #[test]
    fn a_recovery_starts_neither_from_a_member_that_was_joining_nor_from_an_earlier_copy() {
        let (mut cluster, mut observed) = replicated();
        observed.workloads.etcd = with_members(&[true, false]);
        let before = step(&mut cluster, &mut observed, (HIBERNATE, "false"));
        observed.workloads.rollouts.get_mut(&Etcd).unwrap().ready = 0;
        observed.workloads.etcd = Some(Report::default());
        let declined = step(&mut cluster, &mut observed, (RECOVER_ETCD, "etcd-2/a"));
        assert_eq!(declined.recovery, None);
        assert!(events(&before, &declined)[0].1.contains("had yet to catch up"));

        observed.workloads.pods = vec![copying("data-1-uid", true)];
        for _ in 0..2 {
            let maintenance = step(&mut cluster, &mut observed, (RECOVER_ETCD, "etcd-1/a"));
            assert!(
                maintenance.recovery.unwrap().is_copying()
                    && maintenance.data_directory() == "data"
            );
        }
    }

    #[test]
    fn no_voter_is_evicted_or_rolled_while_a_member_does_not_vote() {
        let unschedulable = |cause: &str| Phase::Unschedulable(cause.into());
        for (votes, third_pod, evictions, rolls) in [
            (&[true, true, true][..], Phase::Running, 1, true),
            (&[true, true, false], Phase::Running, 0, false),
            (&[true, true], Phase::Running, 0, false),
            (&[true, true], unschedulable("unbound immediate PersistentVolumeClaims"), 0, false),
            (&[true, true], unschedulable("didn't match Pod's node affinity"), 0, true),
        ] {
            let (mut cluster, mut observed) = replicated();
            observed.workloads.etcd = with_members(votes);
            observed.workloads.pods = vec![pod(Etcd, third_pod)];
            step(&mut cluster, &mut observed, (HIBERNATE, "false"));
            let validated = validate(&cluster, &observed, &operator_config()).unwrap();
            let plan = plan(&validated, &observed, NOW).unwrap();
            let mut budgets = plan.supporting.iter().filter(|it| it.name == "etcd");
            let budget = budgets.find_map(|it| it.body.pointer("/spec/maxUnavailable"));
            assert_eq!(budget, Some(&json!(evictions)), "{votes:?}");
            assert_eq!(plan.workloads.iter().any(|it| it.name == "etcd"), rolls, "{votes:?}");
        }
    }

    #[test]
    fn a_recovery_takes_a_new_request_and_a_lost_quorum_and_then_goes_stage_by_stage() {
        let (mut cluster, mut observed) = replicated();
        let lost = Some(Report::default());
        let done = |number, members| {
            let completed = Some((number, Recovery { survivor: 1, members }));
            Some(Report { completed, space: Some(Space::Enough), ..Report::default() })
        };
        for (row, (request, ready, report, members)) in [
            ("etcd-1/a", 3, lost.clone(), None),
            ("etcd-1/a", 0, lost.clone(), None),
            ("etcd-1/b", 0, None, None),
            ("etcd-1/b", 0, done(0, 1), None),
            ("etcd-1/b", 0, lost.clone(), Some(0)),
            ("etcd-1/b", 0, done(1, 0), Some(0)),
            ("etcd-1/b", 1, lost.clone(), Some(1)),
            ("etcd-1/b", 1, done(0, 1), Some(1)),
            ("etcd-1/b", 1, done(1, 1), Some(2)),
            ("etcd-1/b", 1, done(1, 1), Some(2)),
            ("etcd-1/b", 2, done(1, 2), Some(3)),
            ("etcd-1/b", 3, done(1, 3), None),
            ("etcd-1/b", 0, lost.clone(), None),
        ]
        .into_iter()
        .enumerate()
        {
            observed.workloads.rollouts.get_mut(&Etcd).unwrap().ready = ready;
            observed.workloads.etcd = report;
            observed.workloads.pods =
                vec![copying(&format!("data-{}-uid", NOW.as_second()), ready > 0)];
            let maintenance = step(&mut cluster, &mut observed, (RECOVER_ETCD, request));
            assert_eq!(maintenance.recovery.map(|stage| stage.members), members, "row {row}");
        }
    }

    #[test]
    fn a_control_plane_sleeps_only_once_its_machines_are_gone() {
        let (mut cluster, mut observed) = replicated();
        let sleeps = [("true", 1), ("true", 0), ("false", 0)].map(|(value, machines)| {
            observed.machines = machines;
            step(&mut cluster, &mut observed, (HIBERNATE, value)).is_asleep
        });
        assert_eq!(sleeps, [false, true, false]);
    }

    #[test]
    fn a_cluster_grows_at_once_and_shrinks_after_an_hour_well_within_the_smaller_class() {
        use Size::{Large, Medium, Small};

        let mut state = (Small, None);
        for (minute, machines, expected) in [
            (1, 10, Small),
            (2, 11, Medium),
            (100, 9, Medium),
            (200, 8, Medium),
            (230, 9, Medium),
            (270, 8, Medium),
            (329, 0, Medium),
            (330, 8, Small),
            (331, 101, Large),
            (332, 80, Large),
            (392, 9, Medium),
        ] {
            state = resize(state.0, state.1, machines, NOW + SignedDuration::from_mins(minute));
            assert_eq!(state.0, expected, "minute {minute}");
        }
    }
}
