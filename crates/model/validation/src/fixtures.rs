//! The smallest manifests, with fields of a test's choosing.

use hangar_crds::{HostedCluster, NodePool, release::Version};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) fn cluster(fields: Value) -> HostedCluster {
    object(json!({}), fields)
}

pub(crate) fn pool(fields: Value) -> NodePool {
    object(json!({ "clusterName": "hcp01", "management": { "upgradeType": "Replace" } }), fields)
}

pub(crate) fn version(minor: u16) -> Option<Version> {
    Some(Version { major: 1, minor, patch: 0 })
}

fn object<K: DeserializeOwned>(mut spec: Value, fields: Value) -> K {
    spec["release"] = json!({ "image": "kubernetes:v1.34" });
    spec["platform"] = json!({ "type": "KubeVirt" });
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let metadata = json!({ "namespace": "clusters", "name": "hcp01" });
    serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
}
