//! From a pool to its machines.

use std::collections::BTreeMap;

use hangar_crds::{
    Machine, NodePool,
    common::Arch,
    machine::{MachineSpec, MachineTemplate, Source},
    names::{FINALIZER, annotation, label},
    platform::PlatformType,
    release::{ReleaseSpec, UserDataFormat},
};
use hangar_pki::random;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    Error, digest, inputs::NodeInputs, machine_config::MachineConfig, manifest::named,
    mirrors::mirrored,
};

/// Leaves room in a 63-character name for the random suffix, and for a platform's own.
const MAX_NAME_STEM: usize = 46;
const NAME_SUFFIX: usize = 5;

/// Raise it with each change to what a machine is given, so that older ones report `UpdatePending`.
const SETUP_VERSION: u16 = 0;

/// Neither the pool nor its Release names a node image for the pool's platform and architecture.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the release has no node image for {platform} on {arch}: name one in the pool's \
     spec.platform, or add one to the Release's spec.nodeImages"
)]
pub struct NoImage {
    platform: PlatformType,
    arch: Arch,
}

/// What the pool's new machines are made from.
pub fn template(
    pool: &NodePool,
    node: &NodeInputs,
    config: &MachineConfig,
    release: &ReleaseSpec,
) -> Result<MachineTemplate, NoImage> {
    let platform = pool.spec.platform.kind;
    let arch = pool.spec.arch;
    let named = pool.spec.platform.image();
    let listed = release.node_images.iter().find(|entry| {
        (entry.platform, entry.arch) == (platform, arch) && named.is_none_or(|n| n == entry.image)
    });
    // On the platform None, the user's servers already have an operating system.
    let none = (platform == PlatformType::None).then_some("");
    let image =
        named.or(listed.map(|entry| &*entry.image)).or(none).ok_or(NoImage { platform, arch })?;
    let annotated = match pool.annotations().get(annotation::USER_DATA_FORMAT).map(String::as_str) {
        Some("Ignition") => Some(UserDataFormat::Ignition),
        Some("CloudInit") => Some(UserDataFormat::CloudInit),
        _ => None,
    };
    Ok(MachineTemplate {
        revision: revision(pool, node, config),
        sources: sources(pool, node, config),
        version: release.version,
        arch,
        image: mirrored(image, &node.mirrors),
        user_data: annotated.or(listed.map(|entry| entry.user_data)).unwrap_or_default(),
        setup_version: SETUP_VERSION,
        kubelet: release.kubelet.iter().find(|download| download.arch == arch).cloned(),
        platform: pool.spec.platform.clone(),
    })
}

/// A digest of the user's settings that only a new machine can apply. It holds nothing of Hangar's
/// own or of a Release's, so upgrading either replaces no machine.
pub fn revision(pool: &NodePool, node: &NodeInputs, config: &MachineConfig) -> String {
    digest(&asked(pool, node, config))
}

fn sources(pool: &NodePool, node: &NodeInputs, config: &MachineConfig) -> BTreeMap<Source, String> {
    let asked = asked(pool, node, config);
    let mut sources = BTreeMap::from([
        (Source::Release, digest(&asked.get("release"))),
        (Source::Platform, digest(&[asked.get("platform"), asked.get("userData")])),
        (Source::Config, digest(&asked.get("config"))),
        (Source::Cluster, digest(&asked.get("node"))),
    ]);
    // Removing the annotation asks for nothing.
    sources.extend(asked.get("restart").map(|date| (Source::Restart, digest(date))));
    sources
}

fn asked(pool: &NodePool, node: &NodeInputs, config: &MachineConfig) -> Value {
    let mut asked = json!({
        "release": pool.spec.release,
        "platform": pool.spec.platform,
        "userData": pool.annotations().get(annotation::USER_DATA_FORMAT),
        "config": config.digest(),
        "node": node,
        "restart": pool.annotations().get(annotation::RESTART_DATE),
    });
    drop_unset(&mut asked);
    asked
}

/// A field that a later Hangar adds is unset in every pool, and must not change their revisions.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_unset(field);
            ![json!(null), json!(""), json!([]), json!({})].contains(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        _ => {}
    }
}

fn name_stem(pool: &NodePool) -> String {
    pool.name_any().replace('.', "-").chars().take(MAX_NAME_STEM).collect()
}

/// Whether [`machine`] could have given this name to a machine of `pool`.
pub fn is_named_after(name: &str, pool: &NodePool) -> bool {
    name.rsplit_once('-').is_some_and(|(stem, suffix)| {
        stem == name_stem(pool)
            && suffix.len() == NAME_SUFFIX
            && suffix.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    })
}

/// A new Machine for `pool`. It is created with its finalizer, so that no instance can outlive it.
pub fn machine(pool: &NodePool, mark: &str, template: &MachineTemplate) -> Result<Machine, Error> {
    let cluster = pool.cluster_id();
    let name = format!("{}-{}", name_stem(pool), random::text::<NAME_SUFFIX>()?);
    let mut labels = cluster.labels();
    labels.insert(label::NODE_POOL.into(), pool.name_any());
    Ok(Machine {
        metadata: ObjectMeta {
            labels: Some(labels),
            finalizers: Some(vec![FINALIZER.into()]),
            ..named(&cluster.control_plane_namespace(), &name)
        },
        spec: MachineSpec {
            cluster,
            pool: pool.name_any(),
            mark: mark.into(),
            key: random::text::<20>()?,
            template: template.clone().into(),
            taints: pool.spec.taints.clone(),
            upgrade: None,
            failed_upgrade: None,
            failure_domain: None,
            node_name: None,
            provider_state: None,
            pinned_addresses: Vec::new(),
            provider_id: None,
            registered: false,
        },
        status: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        access::Access,
        samples::{pool, releases, settled, validated},
        user_data::Joining,
    };

    fn template_of(spec: Value) -> Result<MachineTemplate, NoImage> {
        let pool = pool(spec);
        let node = NodeInputs::default();
        let config = MachineConfig::read(&pool, &[].into()).unwrap();
        template(&pool, &node, &config, releases().last().unwrap())
    }

    fn disk(image: &str) -> Value {
        let kubevirt = json!({ "rootVolume": { "diskImage": { "containerDiskImage": image } } });
        json!({ "platform": { "type": "KubeVirt", "kubevirt": kubevirt } })
    }

    #[test]
    fn the_pools_image_comes_before_the_releases() {
        assert!(template_of(json!({})).unwrap().image.ends_with("container-disk:v1.34.1"));
        assert_eq!(template_of(disk("own.test/node")).unwrap().image, "own.test/node");
        let missing = NoImage { platform: PlatformType::KubeVirt, arch: Arch::Arm64 };
        assert_eq!(template_of(json!({ "arch": "arm64" })), Err(missing));
    }

    #[test]
    fn only_what_needs_a_new_machine_changes_the_revision() {
        let revision = |spec| template_of(spec).unwrap().revision;
        let unchanged = json!({
            "replicas": 9,
            "nodeLabels": { "a": "b" },
            "taints": [{ "key": "a", "effect": "NoSchedule" }],
            "nodeDrainTimeout": "1m",
            "management": { "upgradeType": "Replace", "autoRepair": true },
        });
        assert_ne!(revision(json!({ "additionalNTPSources": ["a.test"] })), revision(json!({})));
        assert_eq!(revision(unchanged), revision(json!({})));
        assert_ne!(revision(disk("own.test/node")), revision(json!({})));
    }

    /// If this fails, upgrading Hangar would replace every worker.
    #[test]
    fn revisions_are_the_same_in_every_version_of_hangar() {
        let template = template_of(disk("own.test/node")).unwrap();
        assert_eq!(template.revision, "45243bd4b481ef8c");
        assert_eq!(template.sources[&Source::Platform], "e98b384c1447fb87");
    }

    #[test]
    fn the_setup_version_rises_with_what_a_machine_is_given() {
        let validated = validated(json!({}));
        let config = MachineConfig::default();
        let template = template_of(disk("own.test/node")).unwrap();
        let template = MachineTemplate { version: Default::default(), kubelet: None, ..template };
        let mut machine = machine(&pool(json!({})), "mark", &template).unwrap();
        machine.spec.node_name = Some("node".into());
        let mut access = Access::new(&settled(&validated), &validated.inputs.node).unwrap();
        access.client_ca.clear();
        let joining = Joining {
            machine: &machine,
            config: &config,
            network: &validated.network,
            access: &access,
        };
        assert_eq!(
            (SETUP_VERSION, &*digest(&joining.upgrade(&machine).files)),
            (0, "12ca8e36d885c078"),
            "a machine's files have changed: raise SETUP_VERSION, and note the new digest here"
        );
    }

    #[test]
    fn a_machines_name_is_a_host_name() {
        let mut pool = pool(json!({}));
        pool.metadata.name = Some(format!("gpu.{}", "x".repeat(59)));
        let name = machine(&pool, "mark", &template_of(json!({})).unwrap()).unwrap().name_any();
        assert!(name.starts_with("gpu-x") && name.len() == MAX_NAME_STEM + 6, "{name}");
        assert!(is_named_after(&name, &pool));
    }
}
