//! The first stage of a recovery: the survivor's database becomes a new cluster of one.
//!
//! It is restored as a snapshot is. `--force-new-cluster` would keep a revision that watchers may
//! have passed, and in 3.5.16 it fails on a learner and leaves other learners behind.

use k8s_openapi::api::core::v1::{Container, Pod, PodTemplateSpec};

use super::etcd::DATA_DIR;
use crate::{
    component::EtcdMember,
    maintenance::MaintenanceState,
    manifest::strings,
    validated::ValidatedCluster,
    workload::{env_from_field, flag},
};

/// Each pod makes a copy of its own, since the tool refuses a directory that is not empty.
const POD_UID: &str = "POD_UID";
/// More writes than any etcd takes in a second.
pub(super) const REVISIONS_PER_SECOND: i64 = 100_000;
const MAX_REVISION_BUMP: i64 = 1_000_000_000;

/// The name of the directory to copy into, with a variable that the kubelet expands.
pub(super) fn directory(maintenance: &MaintenanceState) -> String {
    format!("{}$({POD_UID})", maintenance.copy_prefix())
}

/// The data directory that `pod` copies into, if it is of this stage.
pub fn directory_of(pod: &Pod) -> Option<String> {
    let arguments = pod.spec.as_ref()?.init_containers.as_ref()?.iter().flat_map(|c| &c.args);
    let start = flag("data-dir", format!("{DATA_DIR}/"));
    let end = format!("$({POD_UID})");
    let prefix = arguments.flatten().find_map(|it| it.strip_prefix(&start)?.strip_suffix(&end))?;
    Some(format!("{prefix}{}", pod.metadata.uid.as_ref()?))
}

/// How far to raise etcd's revision: past all writes that can have been lost. A restore derives its
/// revision from the clock, so this stays below what the clock has added since the data directory
/// was made.
fn revision_bump(maintenance: &MaintenanceState) -> i64 {
    let made =
        maintenance.data_directory().split('-').nth(1).and_then(|second| second.parse().ok());
    let age = maintenance
        .recovery_began
        .unwrap_or_default()
        .as_second()
        .saturating_sub(made.unwrap_or(0));
    age.max(1).saturating_mul(REVISIONS_PER_SECOND / 2).min(MAX_REVISION_BUMP)
}

/// Adds the init container that makes the copy, if the recovery is in that stage.
pub(super) fn add_copy(template: &mut PodTemplateSpec, validated: &ValidatedCluster) {
    let maintenance = &validated.maintenance;
    let Some(recovery) = maintenance.recovery.filter(|recovery| recovery.is_copying()) else {
        return;
    };
    let Some(pod) = &mut template.spec else { return };
    let Some(etcd) = pod.containers.first_mut() else { return };
    etcd.env.get_or_insert_default().push(env_from_field(POD_UID, "metadata.uid"));

    let database = format!("{DATA_DIR}/{}/member/snap/db", maintenance.data_directory());
    let survivor = EtcdMember::new(&validated.id, recovery.survivor);
    let (command, mut args) = snapshot_restore_command(
        validated,
        &database,
        &survivor,
        &directory(maintenance),
        revision_bump(maintenance),
    );
    args.push(flag("skip-hash-check", true));
    pod.init_containers = Some(vec![Container {
        name: "copy".into(),
        command: Some(command),
        args: Some(args),
        startup_probe: None,
        readiness_probe: None,
        liveness_probe: None,
        ..etcd.clone()
    }]);
}

/// The command and arguments that restore `database` into `directory`, as a new cluster of one
/// member. The kubelet expands variables in `directory`.
pub(super) fn snapshot_restore_command(
    validated: &ValidatedCluster,
    database: &str,
    member: &EtcdMember,
    directory: &str,
    bump: i64,
) -> (Vec<String>, Vec<String>) {
    let mut args = strings(["snapshot", "restore", database]);
    args.extend([
        format!("--data-dir={DATA_DIR}/{directory}"),
        flag("name", &member.name),
        flag("initial-cluster", format!("{}={}", member.name, member.peer_url())),
        flag("initial-advertise-peer-urls", member.peer_url()),
        // A new cluster id, which the old members refuse to talk to.
        format!("--initial-cluster-token={directory}"),
        flag("bump-revision", bump),
        flag("mark-compacted", true),
    ]);
    // Kubernetes' images of etcd 3.5 have no etcdutl, and from 3.6 on etcdctl cannot restore.
    (strings([if validated.has_etcd_3_6() { "etcdutl" } else { "etcdctl" }]), args)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::samples::NOW;

    #[test]
    fn recoveries_pass_every_lost_write_and_leave_room_for_a_restore_at_any_time() {
        const WRITES_PER_SECOND: i64 = 10_000;
        let clock = |maintenance: &MaintenanceState| {
            maintenance.recovery_began.unwrap().as_second() * REVISIONS_PER_SECOND
        };
        let mut maintenance =
            MaintenanceState { recovery_began: Some(NOW), ..MaintenanceState::default() };
        assert_eq!(revision_bump(&maintenance), MAX_REVISION_BUMP);

        let mut revision = clock(&maintenance);
        for seconds in [30, 1, 3600, 86_400, 5] {
            maintenance.recovered_directory = Some(maintenance.copy_prefix() + "a-pods-uid");
            maintenance.recovery_began =
                maintenance.recovery_began.map(|t| t + SignedDuration::from_secs(seconds));
            assert!(revision_bump(&maintenance) > seconds * WRITES_PER_SECOND, "{seconds}");
            revision += seconds * WRITES_PER_SECOND + revision_bump(&maintenance);
            assert!(revision < clock(&maintenance), "{seconds}");
        }
    }
}
