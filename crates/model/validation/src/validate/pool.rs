//! Checks of a NodePool on any platform.

use hangar_crds::{
    HostedCluster, NodePool,
    common::Arch,
    names::annotation,
    node_pool::RollingUpdate,
    platform::{PlatformType, PoolPlatform},
    release::UserDataFormat,
};
use kube::ResourceExt;

use super::{check_extra_labels, check_platform_blocks, duplicate_indexes};
use crate::{Amount, Platform, PoolTuning, Problems, parse_duration, syntax};

/// As many Nodes as Kubernetes itself is tested with.
const MAX_MACHINES: i32 = 5000;

pub(super) fn check(pool: &NodePool, cluster: Option<&HostedCluster>, problems: &mut Problems) {
    let spec = &pool.spec;
    check_metadata(pool, problems);
    check_platform(&spec.platform, cluster, problems);
    check_extra_labels("spec.nodeLabels", &spec.node_labels, problems);
    let most = spec.auto_scaling.map(|bounds| bounds.max);
    for (path, size) in [("spec.replicas", spec.replicas), ("spec.autoScaling.max", most)] {
        if size > Some(MAX_MACHINES) {
            problems
                .add(path, format!("a pool has at most {MAX_MACHINES} machines: ask for fewer"));
        }
    }
    for index in duplicate_indexes(&spec.taints, |taint| (&taint.key, taint.effect)) {
        let remedy = "an earlier taint has the same key and effect: remove one";
        problems.add(format!("spec.taints[{index}]"), remedy);
    }
    for (path, timeout) in [
        ("spec.nodeDrainTimeout", &spec.node_drain_timeout),
        ("spec.nodeVolumeDetachTimeout", &spec.node_volume_detach_timeout),
    ] {
        problems.note(path, timeout.as_deref().map(parse_duration).transpose());
    }
    if let Some(update) = &spec.management.replace.rolling_update {
        check_rolling_update(update, problems);
    }
    let in_place =
        spec.management.in_place.as_ref().and_then(|update| update.max_unavailable.as_ref());
    problems
        .note("spec.management.inPlace.maxUnavailable", in_place.map(Amount::try_from).transpose());
    problems.append(PoolTuning::of(pool, cluster).err().unwrap_or_default());
}

#[derive(Debug, thiserror::Error)]
#[error("{arch} is not available on {platform}: use {choices}")]
pub(super) struct UnavailableArch {
    arch: Arch,
    platform: PlatformType,
    choices: String,
}

/// The pool's architecture, if its platform has it.
pub(super) fn architecture(pool: &NodePool, platform: &Platform) -> Result<Arch, UnavailableArch> {
    let arch = pool.spec.arch;
    if platform.architectures.contains(&arch) {
        return Ok(arch);
    }
    let choices: Vec<_> = platform.architectures.iter().map(Arch::to_string).collect();
    Err(UnavailableArch { arch, platform: platform.kind, choices: choices.join(" or ") })
}

fn check_metadata(pool: &NodePool, problems: &mut Problems) {
    if pool.name_any().len() > syntax::MAX_LABEL_LENGTH {
        let remedy = "must fit in a label on the pool's Nodes: use at most 63 characters";
        problems.add("metadata.name", remedy);
    }
    if let Some(format) = pool.annotations().get(annotation::USER_DATA_FORMAT)
        && serde_json::from_value::<UserDataFormat>(format.as_str().into()).is_err()
    {
        problems.add(
            format!("metadata.annotations[{}]", annotation::USER_DATA_FORMAT),
            format!("{format:?} is not a form of user data: use CloudInit or Ignition"),
        );
    }
}

fn check_platform(
    platform: &PoolPlatform,
    cluster: Option<&HostedCluster>,
    problems: &mut Problems,
) {
    let PoolPlatform { kind, kubevirt, aws, nutanix, powervc, agent } = platform;
    let blocks = [
        (PlatformType::KubeVirt, kubevirt.is_some()),
        (PlatformType::AWS, aws.is_some()),
        (PlatformType::Nutanix, nutanix.is_some()),
        (PlatformType::PowerVC, powervc.is_some()),
        (PlatformType::Agent, agent.is_some()),
    ];
    check_platform_blocks(*kind, blocks, problems);
    if let Some(other) = cluster.map(|c| c.spec.platform.kind).filter(|other| other != kind) {
        problems.add(
            "spec.platform.type",
            format!("is {kind}, but the cluster's is {other}: make the pool anew on {other}"),
        );
    }
}

fn check_rolling_update(update: &RollingUpdate, problems: &mut Problems) {
    const PATH: &str = "spec.management.replace.rollingUpdate";
    let surge = update.max_surge.as_ref().map_or(Ok(Amount::Count(1)), Amount::try_from);
    let surge = problems.note(format!("{PATH}.maxSurge"), surge);
    let unavailable =
        update.max_unavailable.as_ref().map_or(Ok(Amount::Count(0)), Amount::try_from);
    let unavailable = problems.note(format!("{PATH}.maxUnavailable"), unavailable);
    if [surge, unavailable].iter().all(|limit| limit.is_some_and(|limit| limit.ceil(1) == 0)) {
        let remedy =
            "with maxSurge and maxUnavailable both zero nothing can be replaced: raise one";
        problems.add(PATH, remedy);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        fixtures::{cluster, pool, version},
        validate_pool,
    };

    fn paced(update: Value) -> Value {
        json!({ "management": { "upgradeType": "Replace", "replace": { "rollingUpdate": update } } })
    }

    #[test]
    fn sound_pools_pass() {
        for fields in [
            json!({ "replicas": 3, "nodeDrainTimeout": "0s" }),
            json!({ "nodeLabels": { "node-role.kubernetes.io/worker": "" } }),
            json!({ "platform": { "type": "None" }, "autoScaling": { "min": 0, "max": 2 } }),
            paced(json!({ "maxSurge": 0, "maxUnavailable": "25%" })),
            paced(json!({ "maxUnavailable": 0 })),
        ] {
            assert_eq!(validate_pool(&pool(fields), None, version(34)), Ok(()));
        }
    }

    #[test]
    fn each_mistake_is_one_problem_at_its_field() {
        let taint = json!({ "key": "a", "effect": "NoSchedule" });
        for (fields, expected) in [
            (json!({ "replicas": 5001 }), "spec.replicas: a pool has at most 5000"),
            (json!({ "autoScaling": { "min": 0, "max": 5001 } }), "spec.autoScaling.max: a pool"),
            (json!({ "arch": "s390x", "replicas": 1 }), "spec.arch: s390x is not available"),
            (json!({ "platform": { "type": "KubeVirt", "agent": {} } }), "agent: is for Agent"),
            (json!({ "nodeLabels": { "a": "b c" } }), "spec.nodeLabels: \"b c\" is not a label"),
            (json!({ "taints": [taint, taint] }), "spec.taints[1]: an earlier taint"),
            (json!({ "nodeDrainTimeout": "9999999h" }), "nodeDrainTimeout: 9999999h is longer"),
            (paced(json!({ "maxSurge": "0%" })), "both zero"),
            (paced(json!({ "maxSurge": -1 })), "maxSurge: -1 is negative"),
            (paced(json!({ "maxSurge": "2" })), "maxSurge: \"2\" is not a percentage"),
            (paced(json!({ "maxUnavailable": "101%" })), "maxUnavailable: \"101%\" is not"),
        ] {
            validate_pool(&pool(fields), None, None).unwrap_err().assert_only(expected);
        }
    }

    #[test]
    fn a_pool_is_on_its_clusters_platform() {
        let cluster = cluster(json!({ "platform": { "type": "None" } }));
        let problems = validate_pool(&pool(json!({})), Some(&cluster), None).unwrap_err();
        problems.assert_only("spec.platform.type: is KubeVirt, but the cluster's is None");
    }

    #[test]
    fn name_and_annotations_are_checked_too() {
        let mut pool = pool(json!({}));
        pool.metadata.name = Some("a".repeat(64));
        pool.annotations_mut().insert(annotation::USER_DATA_FORMAT.into(), "ignition".into());
        let problems = validate_pool(&pool, None, None).unwrap_err();
        let paths: Vec<_> = problems.iter().map(|problem| &problem.path).collect();
        assert_eq!(paths, ["metadata.name", "metadata.annotations[hangar.dev/user-data-format]"]);
    }
}
