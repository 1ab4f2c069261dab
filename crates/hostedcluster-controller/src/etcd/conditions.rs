//! What the conditions say about etcd.

use hangar_blueprint::{component::Component::Etcd, maintenance::Recovery};
use hangar_controller_kit::ConditionUpdate;
use hangar_crds::{
    HostedCluster,
    conditions::{ConditionStatus, cluster::DEGRADED},
    names::annotation::{ETCD_QUOTA, RECOVER_ETCD},
};

use super::{MemberPod, Report, Space};
use crate::workloads::{Workloads, quorum};

const NO_QUORUM: &str = "EtcdNoQuorum";

/// The members whose pods pass `test`.
fn members(workloads: &Workloads, test: fn(&MemberPod) -> bool) -> Vec<&str> {
    let pods = workloads.pods.iter().filter(|(_, pod)| pod.member.as_ref().is_some_and(test));
    pods.map(|(name, _)| name.as_str()).collect()
}

/// The members that have joined, and that raft counts or does not count as voters.
fn joined(workloads: &Workloads, votes: bool) -> Vec<&str> {
    let all = workloads.etcd.iter().flat_map(|report| &report.membership);
    all.filter(|(_, member)| member.votes == votes).map(|(name, _)| name.as_str()).collect()
}

/// Why etcd cannot regain its quorum by itself, if it cannot.
pub(crate) fn loss(cluster: &HostedCluster, workloads: &Workloads) -> Option<ConditionUpdate> {
    let all: Vec<_> = (0..Etcd.replicas(cluster)).map(|n| format!("{Etcd}-{n}")).collect();
    let mut voters = joined(workloads, true);
    let empty = members(workloads, |pod| pod.is_empty);
    if voters.is_empty() {
        voters.extend(all.iter().map(String::as_str));
    }
    let mut others: Vec<_> = voters.iter().copied().filter(|name| !empty.contains(name)).collect();
    let has_quorum = workloads.etcd.as_ref().is_some_and(Report::has_quorum);
    if has_quorum || voters.is_empty() || others.len() > voters.len() / 2 {
        return None;
    }
    others.extend(joined(workloads, false).into_iter().filter(|name| !empty.contains(name)));
    let have = if empty.len() == 1 { "has" } else { "have" };
    let empty = empty.join(" and ");
    Some(match others.first() {
        Some(survivor) => ConditionUpdate::new(
            false,
            "EtcdQuorumLost",
            format!(
                "etcd has lost its quorum, since {empty} {have} no data. To go on from what \
                 {survivor} holds, annotate the HostedCluster with {RECOVER_ETCD}={survivor}/TEXT, \
                 where TEXT is anything new"
            ),
        ),
        None => ConditionUpdate::new(
            false,
            "EtcdDataLost",
            format!(
                "the data of {empty} is gone, and the cluster is not started empty: restore a Backup, \
                 put a volume back, or delete the HostedCluster to start afresh"
            ),
        ),
    })
}

/// The advice to append to the cause of an outage. A recovery deletes volumes, so it is not advised
/// while etcd is merely starting.
pub(crate) fn remedy(cluster: &HostedCluster, workloads: &Workloads) -> String {
    let is_lost = workloads.etcd.as_ref().is_some_and(|report| report.is_overdue);
    if !is_lost || Etcd.replicas(cluster) <= 1 {
        return String::new();
    }
    format!(
        ". etcd has no quorum: if two members are gone for good, name the third in the \
         annotation {RECOVER_ETCD}"
    )
}

/// The outage, if both the monitor and the pods' readiness show no quorum, and it has lasted too
/// long.
pub(crate) fn outage(
    cluster: &HostedCluster,
    workloads: &Workloads,
    cause: impl FnOnce() -> String,
) -> Option<ConditionUpdate> {
    // A controller that has just started has not timed the outage yet, so it goes by the last
    // status.
    let reported =
        cluster.condition(DEGRADED).filter(|reported| reported.status == ConditionStatus::True);
    let goes_on =
        reported.is_some_and(|reported| reported.reason == NO_QUORUM) && !cluster.is_hibernating();
    let is_out =
        workloads.etcd.as_ref().map_or(goes_on, |r| r.is_overdue || goes_on && !r.has_quorum());
    (is_out && workloads.ready(Etcd) < quorum(Etcd, Etcd.replicas(cluster)))
        .then(|| ConditionUpdate::new(false, NO_QUORUM, format!("the API is down: {}", cause())))
}

/// Hangar does not choose between members that differ: the majority need not be right.
pub(crate) fn corruption(workloads: &Workloads) -> Option<ConditionUpdate> {
    let remedy = "restore a Backup, or find the member that differs with `etcdctl endpoint hashkv \
                  --cluster` and delete its PVC and pod";
    let message = match members(workloads, |pod| pod.has_diverged).first() {
        _ if workloads.etcd.as_ref().is_some_and(|report| report.is_corrupt) => format!(
            "etcd has raised its CORRUPT alarm, and takes no writes: {remedy}, then run `etcdctl \
             alarm disarm`"
        ),
        Some(member) => {
            format!("{member} refuses to start, since its data differs from a peer's: {remedy}")
        }
        None => return None,
    };
    Some(ConditionUpdate::new(false, "EtcdCorrupt", message))
}

/// Names the members that etcd lists as voters, but that raft does not count.
pub(crate) fn missing_votes(workloads: &Workloads) -> Option<ConditionUpdate> {
    let voteless = Some(joined(workloads, false).join(" or ")).filter(|names| !names.is_empty())?;
    let message = format!(
        "etcd counts no vote of {voteless}, whatever its member list says, so stopping another \
         member takes the API down. Hangar replaces such members one at a time, while all run"
    );
    Some(ConditionUpdate::new(false, "EtcdMemberNotVoting", message))
}

/// How many members are ready. A pod is ready whether or not its member votes, so those are left out.
pub(crate) fn readiness(workloads: &Workloads, replicas: i32) -> String {
    let voters = joined(workloads, true);
    let mut ready = workloads.ready(Etcd);
    let mut notes = String::new();
    for (name, _) in workloads.pods_of(Etcd).filter(|(_, pod)| pod.is_ready) {
        if !voters.is_empty() && !voters.contains(&name.as_str()) {
            ready -= 1;
            notes += &format!("; {name} does not vote");
        }
    }
    if let Some(cause) = workloads.etcd.as_ref().and_then(|report| report.unverified.as_ref()) {
        notes += &format!("; Hangar cannot check that all vote: {cause}");
    }
    format!("{ready} of {replicas} members are ready{notes}")
}

pub(crate) fn recovery_active(
    recovery: Option<Recovery>,
    report: &Report,
    workloads: &Workloads,
) -> ConditionUpdate {
    let failure = failure(report);
    match (recovery, &report.replacing) {
        (Some(Recovery { survivor, members }), _) => {
            let stage = match members {
                0 if !self::members(workloads, |pod| pod.has_failed_to_copy).is_empty() => {
                    "its data cannot be copied, and nothing was deleted: name another member, or \
                     free space on its volume and delete its pod to try again"
                        .into()
                }
                0 => "copying its data".into(),
                1 => "starting it alone, then deleting the other members' volumes".into(),
                _ => format!("growing to {members} members"),
            };
            let message = format!("recovering from {Etcd}-{survivor}: {stage}{failure}");
            ConditionUpdate::new(true, "RecoveringQuorum", message)
        }
        (None, Some(member)) => {
            ConditionUpdate::new(true, "ReplacingMember", format!("replacing {member}{failure}"))
        }
        (None, None) => ConditionUpdate::as_expected(false, ""),
    }
}

pub(crate) fn has_space(report: &Report) -> ConditionUpdate {
    let short = |reason, state| {
        let remedy = format!("delete objects, or raise the annotation {ETCD_QUOTA}");
        ConditionUpdate::new(false, reason, format!("etcd {state}: {remedy}{}", failure(report)))
    };
    match report.space {
        None => ConditionUpdate::unknown("no leader of etcd answers Hangar"),
        Some(Space::Enough) => ConditionUpdate::as_expected(true, ""),
        Some(Space::Filling) => short("EtcdFilling", "has used 80% of its quota"),
        Some(Space::Full) => short("EtcdFull", "is full, and takes no writes but deletions"),
    }
}

fn failure(report: &Report) -> String {
    report
        .failure
        .as_ref()
        .map(|cause| format!(" (the last step failed: {cause})"))
        .unwrap_or_default()
}
