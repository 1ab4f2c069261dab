//! The conditions about etcd's care, hibernation, size and rotation.

use hangar_controller_kit::{Conditions, Verdict};
use hangar_crds::{
    HostedCluster,
    conditions::{
        cluster::{
            CLUSTER_SIZE_COMPUTED, ETCD_HAS_SPACE, ETCD_RECOVERY_ACTIVE, HIBERNATING,
            ROTATION_ACTIVE,
        },
        is_true,
    },
    names::annotation::{HIBERNATE, SIZE_OVERRIDE},
};

use super::Outcome;
use crate::{
    etcd::{Space, verdicts},
    workloads::Workloads,
};

/// True once the control plane is stopped, and for as long as no spec can be applied after that.
pub(super) fn hibernating(cluster: &HostedCluster, outcome: &Outcome) -> Verdict {
    let is_asleep = match outcome {
        Outcome::Applied(applied) => applied.upkeep.is_asleep,
        _ => cluster.status.as_ref().is_some_and(|status| is_true(&status.conditions, HIBERNATING)),
    };
    match (is_asleep, cluster.is_hibernating()) {
        (true, _) => Verdict::new(true, "Hibernated", format!("hibernated by {HIBERNATE}")),
        (_, true) if outcome.blocked().is_some() => {
            Verdict::new(false, "Stopping", "the spec is not applied: see ReconciliationSucceeded")
        }
        (_, true) => Verdict::new(false, "Stopping", "waiting for the pools' machines to go"),
        _ => Verdict::as_expected(false, ""),
    }
}

/// What waiting will not mend.
pub(super) fn emergency(cluster: &HostedCluster, seen: &Workloads) -> Option<Verdict> {
    let full = seen.etcd.as_ref().filter(|report| report.space == Some(Space::Full));
    verdicts::loss(cluster, seen).or(full.map(verdicts::has_space))
}

pub(super) fn describe(conditions: &mut Conditions, outcome: &Outcome, seen: &Workloads) {
    let applied = if let Outcome::Applied(applied) = outcome { Some(applied) } else { None };
    let upkeep = applied.map(|applied| &applied.upkeep);
    let report = seen.etcd.as_ref();
    let size = upkeep.map(|upkeep| match upkeep.size {
        Some(size) => Verdict::as_expected(true, format!("the size class is {size}")),
        None => Verdict::new(
            false,
            "NeverSized",
            format!("a class would restart the control plane: set {SIZE_OVERRIDE} when it may"),
        ),
    });
    let recovery = upkeep.zip(report).map(|(u, r)| verdicts::recovery_active(u.recovery, r));
    for (kind, verdict) in [
        (CLUSTER_SIZE_COMPUTED, size),
        (ETCD_RECOVERY_ACTIVE, recovery),
        (ETCD_HAS_SPACE, report.map(verdicts::has_space)),
        (ROTATION_ACTIVE, applied.and_then(|applied| applied.rotation.clone())),
    ] {
        match verdict {
            Some(verdict) => drop(conditions.set(kind, verdict)),
            None => conditions.keep(kind),
        }
    }
}
