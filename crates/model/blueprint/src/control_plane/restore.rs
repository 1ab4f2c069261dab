//! The Job that restores etcd.
//!
//! It writes a new data directory beside the first member's, while that member runs on. So a backup
//! that turns out bad has changed nothing.

use hangar_crds::names::label;
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::{Job, JobSpec},
    core::v1::{
        Affinity, Container, EmptyDirVolumeSource, PersistentVolumeClaim,
        PersistentVolumeClaimVolumeSource, PodAffinity, PodSpec, PodTemplateSpec,
        SecretVolumeSource, Volume, WeightedPodAffinityTerm,
    },
};
use kube::api::ObjectMeta;
use url::Url;

use super::{
    etcd::{self, DATA_DIR},
    pod::pod,
    pull_secret,
    recovery::{REVISIONS_PER_SECOND, snapshot_restore_command},
};
use crate::{
    Manifest,
    component::{Component::Etcd, EtcdMember},
    isolation::{self, Management},
    maintenance::Restored,
    manifest::{map, secret},
    mirrors::mirrored,
    validated::ValidatedCluster,
    workload::{affinity_term, flag, mount, resource_requests, restricted_security_context},
};

/// The name of the Job, its Secret and its NetworkPolicy, and its pod's component.
pub const JOB: &str = "restore-etcd";
/// An annotation on the Job: the request that it is for.
const REQUEST: &str = "hangar.dev/restore-request";
/// An annotation on the Job: the data directory that it writes.
const DIRECTORY: &str = "hangar.dev/restore-directory";

const ORDER_DIR: &str = "/etc/hangar";
const SCRATCH_DIR: &str = "/scratch";
const SNAPSHOT: &str = "/scratch/snapshot.db";
const JOB_TIMEOUT_SECONDS: i64 = 2 * 3600;
const MIN_REVISION_BUMP: i64 = 10 * REVISIONS_PER_SECOND;

/// The snapshot that a restore's Job is to load.
pub struct Load<'a> {
    /// The request that the restore is for.
    pub request: &'a str,
    /// The JSON that tells `hangar fetch-snapshot` what to fetch.
    pub order: String,
    /// The first address that the Job connects to, which its NetworkPolicy opens.
    pub url: Url,
    /// The snapshot's etcd revision, if it is known.
    pub revision: Option<i64>,
    /// Whether the data directory in use is known, and will not change. Only then does the Job
    /// remove the others.
    pub knows_live_data: bool,
    /// Whether the first member runs under a quorum. The Job must then share its node.
    pub is_member_running: bool,
}

/// The objects that a restore needs, in the order to create them.
pub struct RestoreJob {
    /// The cluster's pull secret, if it has one.
    pub pull_secret: Option<Manifest>,
    /// The Job's Secret and NetworkPolicy. They are in no plan, so they are deleted with the Job.
    pub companions: Vec<Manifest>,
    /// The first member's PVC, as the StatefulSet would create it.
    pub claim: PersistentVolumeClaim,
    /// The Job that fetches the snapshot and unpacks it.
    pub job: Job,
}

/// Raises the revision to a value derived from the clock. With a fixed step, restoring an older
/// backup after a newer one would lower the revision, and clients would keep their caches.
fn revision_bump(revision: Option<i64>, now: Timestamp) -> i64 {
    let behind = |revision| (now.as_second() * REVISIONS_PER_SECOND).saturating_sub(revision);
    revision.map_or(1_000_000_000, behind).max(MIN_REVISION_BUMP)
}

impl RestoreJob {
    /// None for a cluster with unmanaged etcd.
    pub fn new(
        validated: &ValidatedCluster,
        load: Load,
        management: &Management,
        now: Timestamp,
    ) -> Option<Self> {
        let id = &validated.id;
        let member = EtcdMember::new(&validated.id, 0);
        let storage = &validated.cluster.spec.etcd.managed.as_ref()?.storage;
        let labelled =
            |name: &str| ObjectMeta { labels: Some(id.labels()), ..validated.named(name) };
        let directory = format!("data-{}", now.as_second());

        let mut labels = validated.cluster.spec.labels.clone();
        labels.extend(id.labels().into_iter().chain(map([(label::COMPONENT, JOB)])));
        let bump = revision_bump(load.revision, now);
        let template = PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(labels), ..ObjectMeta::default() }),
            spec: Some(PodSpec {
                init_containers: Some(vec![fetch(validated, load.knows_live_data)]),
                volumes: Some(volumes(&member)),
                affinity: Some(same_node_as(&member, load.is_member_running)),
                restart_policy: Some("Never".into()),
                ..pod(validated, Etcd, unpack(validated, &member, &directory, bump))
            }),
        };
        let annotations = Some(map([(REQUEST, load.request), (DIRECTORY, &directory)]));
        let job = Job {
            metadata: ObjectMeta { annotations, ..labelled(JOB) },
            spec: Some(JobSpec {
                template,
                backoff_limit: Some(0),
                active_deadline_seconds: Some(JOB_TIMEOUT_SECONDS),
                ..JobSpec::default()
            }),
            status: None,
        };
        let order = secret(validated.named(JOB), [("order.json".into(), load.order)].into());
        let policy = isolation::storage_egress_policy(validated, JOB, &load.url, management);
        Some(Self {
            pull_secret: pull_secret(validated),
            companions: [Manifest::new(id, order)].into_iter().chain(policy).collect(),
            claim: PersistentVolumeClaim {
                metadata: labelled(&member.pvc_name()),
                ..etcd::pvc(validated, &storage.persistent_volume)
            },
            job,
        })
    }
}

/// The request and data directory in a Job's annotations. None if it lacks them.
pub fn purpose(job: &ObjectMeta) -> Option<Restored> {
    let annotation = |key| job.annotations.as_ref()?.get(key).cloned();
    Some(Restored {
        request: annotation(REQUEST)?,
        directory: annotation(DIRECTORY)?,
        ..Restored::default()
    })
}

fn container(
    validated: &ValidatedCluster,
    name: &str,
    image: &str,
    args: Vec<String>,
) -> Container {
    Container {
        name: name.into(),
        image: Some(mirrored(image, &validated.operator_config.control_plane_mirrors)),
        args: Some(args),
        resources: Some(resource_requests("10m", "32Mi")),
        security_context: Some(restricted_security_context(&[])),
        volume_mounts: Some(vec![mount("data", DATA_DIR), mount("scratch", SCRATCH_DIR)]),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    }
}

fn fetch(validated: &ValidatedCluster, knows_live_data: bool) -> Container {
    let mut args = vec![
        "fetch-snapshot".into(),
        flag("order", format!("{ORDER_DIR}/order.json")),
        flag("out", SNAPSHOT),
        flag("report", "/dev/termination-log"),
    ];
    let live = format!("{DATA_DIR}/{}", validated.maintenance.data_directory());
    args.extend(knows_live_data.then(|| flag("keep", live)));
    let mut fetch = container(validated, "fetch", &validated.operator_config.agent_image, args);
    fetch.volume_mounts.get_or_insert_default().push(mount("order", ORDER_DIR));
    fetch
}

fn unpack(
    validated: &ValidatedCluster,
    member: &EtcdMember,
    directory: &str,
    bump: i64,
) -> Container {
    let image = &validated.control_plane_release.spec.images.etcd;
    let (command, args) = snapshot_restore_command(validated, SNAPSHOT, member, directory, bump);
    Container { command: Some(command), ..container(validated, "unpack", image, args) }
}

fn volumes(member: &EtcdMember) -> Vec<Volume> {
    let volume = |name: &str| Volume { name: name.into(), ..Volume::default() };
    let claim =
        PersistentVolumeClaimVolumeSource { claim_name: member.pvc_name(), read_only: None };
    let order = SecretVolumeSource {
        secret_name: Some(JOB.into()),
        default_mode: Some(0o440),
        ..SecretVolumeSource::default()
    };
    vec![
        Volume { persistent_volume_claim: Some(claim), ..volume("data") },
        Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..volume("scratch") },
        Volume { secret: Some(order), ..volume("order") },
    ]
}

/// Two pods can share a volume only on one node.
fn same_node_as(member: &EtcdMember, is_running: bool) -> Affinity {
    let its_pod = map([("statefulset.kubernetes.io/pod-name", &member.name)]);
    let term = affinity_term(label::HOSTNAME, its_pod);
    let pod_affinity = PodAffinity {
        required_during_scheduling_ignored_during_execution: is_running.then(|| vec![term.clone()]),
        preferred_during_scheduling_ignored_during_execution: Some(vec![WeightedPodAffinityTerm {
            weight: 100,
            pod_affinity_term: term,
        }]),
    };
    Affinity { pod_affinity: Some(pod_affinity), ..Affinity::default() }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::samples::{NOW, validated};

    #[test]
    fn the_data_that_a_recovery_made_is_kept_while_a_backup_loads() {
        let mut validated = validated(serde_json::json!({}));
        validated.maintenance.recovered_directory = Some("data-1-uid".into());
        let args = fetch(&validated, true).args.unwrap();
        assert!(args.contains(&"--keep=/var/lib/etcd/data-1-uid".into()), "{args:?}");
    }

    #[test]
    fn the_revision_only_rises_in_whatever_order_backups_are_restored() {
        let mut backups = vec![500, 90_000];
        let mut current = 100_000;
        for (minute, chosen) in (1..).zip([1, 0, 2, 2, 1, 5, 0]) {
            let now = NOW + SignedDuration::from_mins(minute);
            let restored = backups[chosen] + revision_bump(Some(backups[chosen]), now);
            assert!(restored > current, "minute {minute}");
            current = restored + 60 * 10_000;
            backups.push(current);
        }
        assert!(current < 1 << 53, "JavaScript could not count it");
    }
}
