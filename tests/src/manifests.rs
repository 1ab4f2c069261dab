//! Minimal manifests, to be changed by each test.

use anyhow::Result;
use hangar_crds::names::ClusterId;
pub use hangar_lab::clouds::merged;
use serde_json::{Value, json};

use crate::Cluster;

/// The `spec.release.image` of these manifests.
pub const RELEASE: &str = "kubernetes:v1.34";

/// An object with `body` beside its metadata.
pub fn object(api_version: &str, kind: &str, name: &str, body: Value) -> Value {
    merged(json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }), body)
}

/// A single-replica KubeVirt cluster.
pub fn hosted_cluster(name: &str, spec: Value) -> Value {
    let minimal = json!({
        "release": { "image": RELEASE },
        "platform": { "type": "KubeVirt" },
        "controllerAvailabilityPolicy": "SingleReplica",
    });
    hypershift("HostedCluster", name, merged(minimal, spec))
}

/// A KubeVirt pool of one.
pub fn node_pool(name: &str, cluster: &str, spec: Value) -> Value {
    let minimal = json!({
        "clusterName": cluster,
        "replicas": 1,
        "release": { "image": RELEASE },
        "platform": { "type": "KubeVirt" },
        "management": { "upgradeType": "Replace" },
    });
    hypershift("NodePool", name, merged(minimal, spec))
}

/// A joined Machine of the pool `workers` and the cluster `one` in `home`, for tests where no
/// cluster becomes available. It stays once deleted.
pub fn machine(home: &str) -> Value {
    let cluster = ClusterId::new(home, "one");
    let template = json!({
        "revision": "r",
        "version": "1.34.3",
        "arch": "amd64",
        "image": "node",
        "userData": "CloudInit",
        "platform": { "type": "KubeVirt" },
    });
    let spec = json!({
        "cluster": cluster,
        "pool": "workers",
        "mark": "m",
        "key": "k",
        "template": template,
        "registered": true,
    });
    let metadata = json!({ "labels": cluster.labels(), "finalizers": ["example.com/hold"] });
    let body = json!({ "metadata": metadata, "spec": spec });
    object("hangar.dev/v1alpha1", "Machine", "workers-a", body)
}

fn hypershift(kind: &str, name: &str, spec: Value) -> Value {
    object("hypershift.openshift.io/v1beta1", kind, name, json!({ "spec": spec }))
}

/// The part of a spec that publishes the API and the tunnel. Null leaves an entry out.
pub fn services(api: Value, tunnel: Value) -> Value {
    let entries = [("APIServer", api), ("Konnectivity", tunnel)].into_iter();
    let entries = (entries.filter(|(_, strategy)| !strategy.is_null()))
        .map(|(service, how)| json!({ "service": service, "servicePublishingStrategy": how }));
    json!({ "services": Value::from_iter(entries) })
}

/// A Secret with `data` as its `stringData`.
pub fn secret(name: &str, data: Value) -> Value {
    object("v1", "Secret", name, json!({ "stringData": data }))
}

/// A ConfigMap with the keys and values in `data`.
pub fn config_map(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, json!({ "data": data }))
}

/// A Namespace with no labels or annotations.
pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

/// A webhook that is asked about the ConfigMap of its own name, and that fails closed.
pub fn refusing_webhook(name: &str, client: Value) -> Value {
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["configmaps"],
    });
    let webhook = json!({
        "name": format!("{name}.lab.test"),
        "clientConfig": client,
        "rules": [rule],
        "matchConditions": [{ "name": "own", "expression": format!("request.name == '{name}'") }],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let kind = "ValidatingWebhookConfiguration";
    object("admissionregistration.k8s.io/v1", kind, name, json!({ "webhooks": [webhook] }))
}

/// A copy of one of the chart's Releases that answers to `name`.
pub fn release(clusters: &Cluster, minor: &str, name: &str, changes: Value) -> Result<Value> {
    let shipped = clusters.get(&format!("releases.hangar.dev/kubernetes-{minor}"))?;
    let spec = merged(merged(shipped.at("/spec").clone(), json!({ "answersTo": [name] })), changes);
    Ok(object("hangar.dev/v1alpha1", "Release", name, json!({ "spec": spec })))
}
