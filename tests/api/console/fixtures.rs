//! Objects with the status that controllers would give them, for a server that runs none.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hangar_tests::{
    Cluster,
    manifests::{RELEASE, hosted_cluster, merged, node_pool, object},
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    config::Kubeconfig,
};
use serde_json::{Value, from_value, json};

/// Creates each, and then writes its status. kubectl would take a minute over a thousand.
pub(super) fn store(home: &Cluster, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let file = Kubeconfig::read_from(&home.kubeconfig)?;
        let config = Config::from_custom_kubeconfig(file, &Default::default()).await?;
        let client = Client::try_from(config)?;
        let writes =
            stream::iter(objects).map(|object| store_one(&client, &home.namespace, object));
        writes.buffer_unordered(8).try_collect().await
    })
}

async fn store_one(client: &Client, namespace: &str, manifest: Value) -> Result<()> {
    let status = manifest.get("status").map(|status| json!({ "status": status }));
    let object: DynamicObject = from_value(manifest)?;
    let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default())?;
    let api = Api::namespaced_with(client.clone(), namespace, &ApiResource::from_gvk(&kind));
    api.create(&PostParams::default(), &object).await?;
    if let Some(status) = status {
        api.patch_status(&object.name_any(), &PatchParams::default(), &Patch::Merge(status))
            .await?;
    }
    Ok(())
}

pub(super) fn condition(kind: &str, status: &str, message: &str) -> Value {
    let now = jiff::Timestamp::now();
    json!({ "type": kind, "status": status, "message": message, "lastTransitionTime": now })
}

pub(super) fn available_cluster(name: &str) -> Value {
    let (image, version, now) = (RELEASE, "1.34.3", jiff::Timestamp::now());
    let run =
        json!({ "image": image, "version": version, "state": "Completed", "startedTime": now });
    let status = json!({
        "conditions": [
            condition("Available", "True", "the control plane is available"),
            condition("EtcdAvailable", "True", "3 of 3 members are running"),
        ],
        "controlPlaneEndpoint": { "host": format!("api.{name}.example.com"), "port": 6443 },
        "controlPlaneVersion": { "desired": { "image": image, "version": version }, "history": [run] },
    });
    let spec = json!({ "controllerAvailabilityPolicy": "HighlyAvailable" });
    merged(hosted_cluster(name, spec), json!({ "status": status }))
}

/// A pool of three that is Ready, unless `status` says otherwise.
pub(super) fn pool(name: &str, cluster: &str, status: Value) -> Value {
    let conditions = [condition("Ready", "True", "")];
    let ready = json!({ "replicas": 3, "version": "1.34.3", "conditions": conditions });
    let pool = node_pool(name, cluster, json!({ "replicas": 3 }));
    merged(pool, json!({ "status": merged(ready, status) }))
}

/// A machine of the pool `workers`.
pub(super) fn machine(name: &str, cluster: &Value, version: &str, status: Value) -> Value {
    let template = json!({
        "revision": version,
        "version": version,
        "arch": "amd64",
        "image": "node",
        "userData": "CloudInit",
        "platform": { "type": "KubeVirt" },
    });
    let spec = json!({ "cluster": cluster, "pool": "workers", "mark": "m", "key": name, "template": template });
    object("hangar.dev/v1alpha1", "Machine", name, json!({ "spec": spec, "status": status }))
}

pub(super) fn workload(kind: &str, name: &str, ready: u32) -> Value {
    let labels = json!({ "app": name });
    let pod = json!({ "containers": [{ "name": name, "image": name }] });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    let status = json!({ "replicas": ready, "readyReplicas": ready });
    object("apps/v1", kind, name, json!({ "spec": spec, "status": status }))
}

pub(super) fn event(namespace: &str, kind: &str, name: &str, message: &str) -> Value {
    let version = if kind == "Pod" { "v1" } else { "hypershift.openshift.io/v1beta1" };
    let about =
        json!({ "apiVersion": version, "kind": kind, "namespace": namespace, "name": name });
    let body = json!({ "involvedObject": about, "type": "Warning", "reason": "Unhealthy", "message": message });
    merged(object("v1", "Event", "", body), json!({ "metadata": { "generateName": "event-" } }))
}

/// One that is Completed, unless `status` says otherwise.
pub(super) fn backup(name: &str, cluster: &str, hours_ago: i64, status: Value) -> Value {
    let (secret, url) = (json!({ "name": "storage" }), "s3://backups");
    let storage = json!({ "url": url, "credentialsSecret": secret, "keySecret": secret });
    let completed = json!({
        "phase": "Completed",
        "url": format!("{url}/{name}"),
        "sizeBytes": 48_300_000,
        "takenAt": jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours_ago),
        "version": "1.33.7",
    });
    let spec = json!({ "clusterName": cluster, "storage": storage });
    let body = json!({ "spec": spec, "status": merged(completed, status) });
    object("hangar.dev/v1alpha1", "Backup", name, body)
}

/// For a server that lacks Hangar's own CRD. It takes anything.
pub(super) fn backup_definition() -> Value {
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let version = json!({
        "name": "v1alpha1",
        "served": true,
        "storage": true,
        "subresources": { "status": {} },
        "schema": { "openAPIV3Schema": schema },
    });
    let names = json!({ "kind": "Backup", "plural": "backups" });
    let spec = json!({ "group": "hangar.dev", "scope": "Namespaced", "names": names, "versions": [version] });
    let (api, kind) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    object(api, kind, "backups.hangar.dev", json!({ "spec": spec }))
}

pub(super) fn host(name: &str, state: &str, status: Value) -> Value {
    let disk =
        |name| json!({ "name": name, "type": "NVME", "model": "PM9A3", "sizeBytes": 960e9 as u64 });
    let hardware = json!({
        "systemVendor": { "manufacturer": "Acme", "productName": "R650", "serialNumber": "7XK2" },
        "cpu": { "arch": "x86_64", "model": "Xeon Gold 6338", "count": 64 },
        "ramMebibytes": 262_144,
        "nics": [{ "name": "eno1", "mac": "52:54:00:00:00:01", "ip": "192.0.2.11", "speedGbps": 25 }],
        "storage": [disk("/dev/nvme0n1"), disk("/dev/nvme1n1")],
    });
    let usual = json!({
        "provisioning": { "state": state, "ID": name },
        "goodCredentials": { "credentialsVersion": "1" },
        "hardware": hardware,
    });
    let body = json!({ "spec": { "online": true }, "status": merged(usual, status) });
    object("metal3.io/v1alpha1", "BareMetalHost", name, body)
}
