//! The conditions about etcd's recovery and space, hibernation, size and rotation.

use hangar_blueprint::component::Component::Etcd;
use hangar_controller_kit::{ConditionUpdate, Conditions};
use hangar_crds::{
    HostedCluster,
    conditions::{
        cluster::{
            CLUSTER_SIZE_COMPUTED, ETCD_HAS_SPACE, ETCD_RECOVERY_ACTIVE, HIBERNATING,
            ROTATION_ACTIVE,
        },
        is_true,
    },
    names::annotation::HIBERNATE,
};

use super::Outcome;
use crate::{
    etcd::{self, Space},
    health,
    workloads::Workloads,
};

/// True once the control plane is stopped, and for as long as no spec can be applied after that.
pub(super) fn hibernating(cluster: &HostedCluster, outcome: &Outcome) -> ConditionUpdate {
    let is_asleep = match outcome {
        Outcome::Applied(applied) => applied.maintenance.is_asleep,
        _ => cluster.status.as_ref().is_some_and(|status| is_true(&status.conditions, HIBERNATING)),
    };
    match (is_asleep, cluster.is_hibernating(), outcome.blocked()) {
        (true, ..) => {
            ConditionUpdate::new(true, "Hibernated", format!("hibernated by {HIBERNATE}"))
        }
        (_, true, Some(cause)) => {
            ConditionUpdate::new(false, cause.reason(), format!("the spec is not applied: {cause}"))
        }
        (_, true, None) => {
            ConditionUpdate::new(false, "Stopping", "waiting for the pools' machines to go")
        }
        _ => ConditionUpdate::as_expected(false, ""),
    }
}

/// What makes a cluster degraded without the usual ten minutes' wait.
pub(super) fn emergency(cluster: &HostedCluster, workloads: &Workloads) -> Option<ConditionUpdate> {
    let full = workloads.etcd.as_ref().filter(|report| report.space == Some(Space::Full));
    etcd::conditions::loss(cluster, workloads)
        .or_else(|| etcd::conditions::corruption(workloads))
        .or_else(|| {
            etcd::conditions::outage(cluster, workloads, || {
                health::component(cluster, workloads, Etcd).message
            })
        })
        .or(full.map(etcd::conditions::has_space))
        .or_else(|| etcd::conditions::missing_votes(workloads))
}

pub(super) fn describe(conditions: &mut Conditions, outcome: &Outcome, workloads: &Workloads) {
    let applied = if let Outcome::Applied(applied) = outcome { Some(applied) } else { None };
    let maintenance = applied.map(|applied| &applied.maintenance);
    let report = workloads.etcd.as_ref();
    let size = maintenance
        .map(|it| ConditionUpdate::as_expected(true, format!("the size class is {}", it.size)));
    let recovery = maintenance.zip(report).map(|(state, report)| {
        etcd::conditions::recovery_active(state.recovery, report, workloads)
    });
    for (kind, condition) in [
        (CLUSTER_SIZE_COMPUTED, size),
        (ETCD_RECOVERY_ACTIVE, recovery),
        (ETCD_HAS_SPACE, report.map(etcd::conditions::has_space)),
        (ROTATION_ACTIVE, applied.and_then(|applied| applied.rotation.clone())),
    ] {
        match condition {
            Some(condition) => drop(conditions.set(kind, condition)),
            None => conditions.keep(kind),
        }
    }
}

#[cfg(test)]
mod tests {
    use hangar_blueprint::maintenance::Joined;
    use serde_json::json;

    use super::*;
    use crate::{
        etcd::Report,
        samples::{cluster, running},
    };

    #[test]
    fn an_outage_a_corruption_and_a_missing_vote_are_told_at_once() {
        let mut cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let mut workloads = running(&cluster).workloads;
        let mut reason = |cluster: &HostedCluster, ready, report: Option<Report>| {
            (workloads.rollouts.get_mut(&Etcd).unwrap().ready, workloads.etcd) = (ready, report);
            emergency(cluster, &workloads).map_or("", |condition| condition.reason)
        };
        let silent = Report::default();
        let sound = Report { space: Some(Space::Enough), ..Report::default() };
        let overdue = Report { is_overdue: true, ..Report::default() };
        let membership = [("etcd-1".into(), Joined { id: "1".into(), votes: false })].into();
        for (ready, report, expected) in [
            (1, silent.clone(), ""),
            (1, overdue.clone(), "EtcdNoQuorum"),
            // It is only Hangar that cannot reach etcd.
            (3, overdue, ""),
            (0, Report { is_corrupt: true, ..sound.clone() }, "EtcdCorrupt"),
            (3, Report { membership, ..sound.clone() }, "EtcdMemberNotVoting"),
        ] {
            assert_eq!(reason(&cluster, ready, Some(report)), expected);
        }

        let reported = json!({ "type": "Degraded", "status": "True", "reason": "EtcdNoQuorum" });
        cluster.status = serde_json::from_value(json!({ "conditions": [reported] })).unwrap();
        let after_a_restart = [None, Some(silent), Some(sound)].map(|it| reason(&cluster, 1, it));
        assert_eq!(after_a_restart, ["EtcdNoQuorum", "EtcdNoQuorum", ""]);
    }

    #[test]
    fn a_recovery_is_advised_in_an_outage_and_not_while_etcd_starts() {
        let cluster = cluster(json!({ "controllerAvailabilityPolicy": "HighlyAvailable" }));
        let advises = [false, true].map(|is_overdue| {
            let etcd = Some(Report { is_overdue, ..Report::default() });
            let workloads = Workloads { etcd, ..Workloads::default() };
            health::component(&cluster, &workloads, Etcd).message.contains("recover-etcd")
        });
        assert_eq!(advises, [false, true]);
    }
}
