use hangar_crds::{HostedCluster, NodePool, definition, names::annotation};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{cluster, pool},
    ignored_in_cluster, ignored_in_pool, validate_cluster,
};

/// The paths of the values in `K`'s spec that have no fields of their own.
fn leaves<K: CustomResourceExt>() -> Vec<String> {
    fn collect(schema: &Value, path: String, leaves: &mut Vec<String>) {
        if let Some(fields) = schema["properties"].as_object() {
            fields
                .iter()
                .for_each(|(name, field)| collect(field, format!("{path}.{name}"), leaves));
        } else if schema["items"]["properties"].is_object() {
            collect(&schema["items"], format!("{path}[]"), leaves);
        } else {
            leaves.push(path);
        }
    }
    let definition = serde_json::to_value(definition::<K>()).unwrap();
    let root = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let mut leaves = Vec::new();
    collect(&root["properties"]["spec"], "spec".into(), &mut leaves);
    leaves
}

fn expand(path: &str) -> Vec<String> {
    let Some((before, rest)) = path.split_once('{') else { return vec![path.into()] };
    let (choices, after) = rest.split_once('}').unwrap();
    choices.split(',').map(|choice| format!("{before}{choice}{after}")).collect()
}

fn is_within(leaf: &str, path: &str) -> bool {
    leaf.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// A field that is acted on must be named, so that a new one is never taken for honoured.
fn accounts_for(field: &Field, leaf: &str) -> bool {
    match field.treatment {
        Treatment::Honoured => expand(field.path).iter().any(|path| path == leaf),
        Treatment::Always(_) => {
            field.path == leaf || field.unless.is_none() && is_within(leaf, field.path)
        }
        Treatment::Requires(feature, _) => {
            let is_off_everywhere = crate::CATALOG.0.iter().all(|p| p.offer(feature).is_none());
            is_off_everywhere && is_within(leaf, field.path)
        }
    }
}

#[test]
fn the_table_and_the_schemas_name_the_same_fields() {
    for (table, leaves) in [(CLUSTER, leaves::<HostedCluster>()), (POOL, leaves::<NodePool>())] {
        for leaf in &leaves {
            let has_entry = table.fields.iter().any(|field| accounts_for(field, leaf));
            assert!(has_entry, "{} {leaf} has no entry", table.kind);
        }
        for field in table.fields {
            for path in expand(field.path).into_iter().chain(field.unless.map(|u| u.0.into())) {
                let exists = leaves.iter().any(|leaf| is_within(leaf, &path));
                assert!(exists, "{} has no field {path}", table.kind);
            }
        }
    }
}

/// One that is left out of the table would be refused as unknown.
#[test]
fn every_annotation_that_is_declared_for_a_kind_is_in_its_table() {
    let names = include_str!("../../../../crds/src/names.rs");
    let (_, declared) = names.split_once("pub mod annotation {").unwrap();
    let (declared, _) = declared.split_once("\n}").unwrap();
    let declared = [declared, include_str!("../../../../crds/src/backup.rs")].concat();
    let mut checked = 0;
    for constant in declared.split(";\n").filter(|item| item.contains("= \"hangar.dev/")) {
        let key = constant.rsplit('"').nth(1).unwrap();
        let (_, comment) = constant.split_once("/// ").unwrap();
        if comment.starts_with("The label") {
            continue;
        }
        let (carriers, _) = comment.split_once(':').unwrap();
        assert!(carriers.starts_with("On a"), "begin the comment of {key} with \"On a KIND:\"");
        for table in [CLUSTER, POOL].iter().filter(|table| carriers.contains(table.kind)) {
            let is_listed = table.annotations.iter().any(|entry| entry.key == key);
            assert!(is_listed, "add {key} to the annotations of a {}", table.kind);
            checked += 1;
        }
    }
    assert!(checked > 10, "only {checked} annotations were found");
}

#[test]
fn minimal_manifests_and_upstreams_defaults_are_quiet() {
    let defaults = json!({
        "autoscaling": { "scaling": "ScaleUpAndScaleDown" },
        "capabilities": {},
        "configuration": { "operatorhub": {}, "apiServer": { "audit": { "profile": "Default" } } },
        "dns": { "baseDomain": "" },
        "fips": false,
        "networking": { "networkType": "OVNKubernetes" },
        "olmCatalogPlacement": "management",
        "operatorConfiguration": { "clusterNetworkOperator": { "disableMultiNetwork": false } },
        "platform": { "type": "KubeVirt", "kubevirt": { "storageDriver": { "type": "Default" } } },
    });
    assert_eq!(ignored_in_cluster(&cluster(json!({}))), Problems::default());
    assert_eq!(ignored_in_cluster(&cluster(defaults)), Problems::default());
    assert_eq!(ignored_in_pool(&pool(json!({ "replicas": 2 }))), Problems::default());
}

#[test]
fn a_clusters_ignored_fields_are_reported() {
    let service =
        |name| json!({ "service": name, "servicePublishingStrategy": { "type": "LoadBalancer" } });
    let release = |image| json!({ "release": { "image": image } });
    for (fields, expected) in [
        (release("quay.io/openshift-release-dev/ocp-release:4.18.1-multi"), "names OpenShift"),
        (release("mirror.example.com:5000/ocp/release:4.20.0"), "spec.release.image: names"),
        (json!({ "services": [service("APIServer"), service("Ignition")] }), "services[1].service"),
        (json!({ "networking": { "networkType": "Calico" } }), "networkType: Hangar's own"),
        (json!({ "networking": { "allocateNodeCIDRs": "Disabled" } }), "allocateNodeCIDRs"),
        (json!({ "dns": { "baseDomain": "a.test", "publicZoneID": "Z" } }), "writes to no zone"),
        (
            json!({ "platform": { "type": "KubeVirt", "kubevirt": { "baseDomainPassthrough": true } } }),
            "baseDomainPassthrough: there is no name",
        ),
        (json!({ "olmCatalogPlacement": "guest" }), "spec.olmCatalogPlacement"),
        (json!({ "autoscaling": { "balancingIgnoredLabels": ["a"] } }), "the smallest grows"),
        (json!({ "capabilities": { "disabled": ["Console"] } }), "spec.capabilities"),
    ] {
        ignored_in_cluster(&cluster(fields)).assert_only(expected);
    }
}

#[test]
fn a_pools_ignored_fields_are_reported() {
    let cached = json!({ "rootVolume": { "cacheStrategy": { "type": "PVC" } } });
    for (fields, expected) in [
        (
            json!({ "platform": { "type": "None" }, "autoScaling": { "min": 0, "max": 2 } }),
            "stays at min",
        ),
        (json!({ "tuningConfig": [{ "name": "fast" }] }), "spec.tuningConfig: there is no"),
        (json!({ "platform": { "type": "KubeVirt", "kubevirt": cached } }), "cacheStrategy.type"),
    ] {
        ignored_in_pool(&pool(fields)).assert_only(expected);
    }
}

#[test]
fn only_upstreams_unread_annotations_are_reported() {
    let requests = |container| format!("{}{container}", annotation::RESOURCE_REQUEST_PREFIX);
    for (key, is_reported) in [
        (annotation::RESTART_DATE.into(), false),
        (requests("kube-apiserver.kube-apiserver"), false),
        ("example.com/note".into(), false),
        (requests("oauth-openshift.oauth-openshift"), true),
        ("hypershift.openshift.io/topology".into(), true),
        ("hypershift.openshift.io/other".into(), true),
    ] {
        let mut cluster = cluster(json!({}));
        cluster.annotations_mut().insert(key.clone(), "x".into());
        let paths: Vec<_> = ignored_in_cluster(&cluster).iter().map(|p| p.path.clone()).collect();
        let expected = is_reported.then(|| format!("metadata.annotations[{key}]"));
        assert_eq!(paths, expected.as_slice());
    }
}

#[test]
fn what_cannot_safely_be_ignored_is_refused() {
    let private = json!({ "region": "eu-west-1", "endpointAccess": "PublicAndPrivate" });
    for (fields, expected) in [
        (json!({ "fips": true }), "spec.fips"),
        (
            json!({ "secretEncryption": { "type": "kms", "kms": { "a": 1 } } }),
            "secretEncryption.type",
        ),
        (json!({ "platform": { "type": "AWS", "aws": private } }), "aws.endpointAccess"),
    ] {
        validate_cluster(&cluster(fields), None).unwrap_err().assert_only(expected);
    }
}
