//! Pools: joining, certificates, draining and replacement.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_lab::{
    NodeImage,
    network::POD_RANGE,
    process::{Run, wait_until},
    product,
};
use hangar_tests::{
    Cluster, Object,
    lab::{file_on, fresh_namespace},
    manifests::{RELEASE, hosted_cluster, merged, node_pool, object, secret},
};
use serde_json::{Value, json};

use crate::{kubevirt::start_guarded_pod, openssl::Keys};

const POOL: &str = "nodepool/workers";
const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGhhbmdhci10ZXN0LWtleS1oYW5nYXItdGVzdC1r $(ops)";
const PULL_SECRET: &str = r#"{"auths":{"private.test":{"auth":"dXNlcjpwYXNz"}}}"#;

fn kubevirt(settings: Value) -> Value {
    json!({ "platform": { "kubevirt": settings } })
}

fn disk(image: &str) -> Value {
    kubevirt(json!({ "rootVolume": { "diskImage": { "containerDiskImage": image } } }))
}

fn only(objects: Vec<Object>) -> Result<Object> {
    <[_; 1]>::try_from(objects).map(|[one]| one).ok().context("there is not exactly one")
}

pub(crate) fn ignition_worker_joins_and_drains() -> Result<()> {
    let clusters = fresh_namespace("ignition")?;
    let settings = json!({
        "nodeLabels": { "node-role.kubernetes.io/gpu": "", "team": "a" },
        "taints": [{ "key": "gpu", "value": "yes", "effect": "PreferNoSchedule" }],
    });
    let format =
        json!({ "metadata": { "annotations": { "hangar.dev/user-data-format": "Ignition" } } });
    clusters.apply([
        secret("ssh", json!({ "id_rsa.pub": SSH_KEY })),
        secret("pull", json!({ ".dockerconfigjson": PULL_SECRET })),
        hosted_cluster(
            "one",
            json!({ "sshKey": { "name": "ssh" }, "pullSecret": { "name": "pull" } }),
        ),
        merged(node_pool("workers", "one", merged(disk(NodeImage::IGNITION), settings)), format),
    ])?;
    let guest = clusters.guest("one")?;
    clusters.until_pool_has("workers", 1)?;

    let node = only(guest.list("nodes --selector=node-role.kubernetes.io/gpu,team=a")?)?;
    assert_eq!(node.text("/spec/taints/0/key"), "gpu");
    assert_eq!(file_on(node.name(), "/var/lib/kubelet/config.json")?, PULL_SECRET);
    ensure!(file_on(node.name(), "/home/core/.ssh/authorized_keys.d/ignition")?.contains(SSH_KEY));
    clusters.patch(POOL, json!({ "spec": { "nodeLabels": { "team": null } } }))?;
    guest.until(&format!("node/{}", node.name()), "the label to go", |n| {
        n.at("/metadata/labels/team").is_null()
    })?;

    only_its_own_requests_are_approved(&clusters, &guest, node.name())?;
    a_budget_holds_the_drain(&clusters, &guest)?;
    clusters.delete("nodepool/workers hostedcluster/one")?;
    clusters.ensure_nothing_left("one")
}

fn only_its_own_requests_are_approved(
    clusters: &Cluster,
    guest: &Cluster,
    node: &str,
) -> Result<()> {
    let spent = clusters
        .with_kubeconfig("spent", &file_on(node, "/etc/kubernetes/hangar/bootstrap.kubeconfig")?)?;
    // The API server remembers a good token for some seconds.
    wait_until("the token to be refused", Duration::from_secs(60), || {
        let answer = spent.run("get --raw=/apis/certificates.k8s.io/v1/certificatesigningrequests");
        Ok(answer.is_err_and(|refusal| refusal.to_string().contains("must be logged in")))
    })?;
    let as_kubelet = format!("--as=system:node:{node} --as-group=system:nodes");
    let promotion =
        guest.run(&format!("label node/{node} node-role.kubernetes.io/x= {as_kubelet}"));
    ensure!(
        promotion
            .is_err_and(|refusal| refusal.to_string().contains("not allowed to modify labels"))
    );

    let keys = Keys::new()?;
    let ask = |name: &str, alternative: Option<&str>| -> Result<()> {
        keys.request(name, &format!("/O=system:nodes/CN=system:node:{node}"), alternative)?;
        let (signer, usage) = match alternative {
            Some(_) => ("kubernetes.io/kubelet-serving", "server auth"),
            None => ("kubernetes.io/kube-apiserver-client-kubelet", "client auth"),
        };
        let request = keys.openssl(&format!("base64 -A -in {name}.csr"))?;
        let spec = json!({
            "request": request.trim(),
            "signerName": signer,
            "usages": ["digital signature", usage],
        });
        let csr = object(
            "certificates.k8s.io/v1",
            "CertificateSigningRequest",
            name,
            json!({ "spec": spec }),
        );
        let mut create = guest.command(&format!("create {as_kubelet} --filename=-"));
        create.feed(&csr.to_string()).map(drop)
    };
    ask("a-foreign-name", Some("DNS:kubernetes.default"))?;
    ask("b-foreign-address", Some("IP:172.20.0.1"))?;
    ask("c-renewal", None)?;

    guest.until("csr/c-renewal", "a certificate", |csr| {
        !csr.text("/status/certificate").is_empty()
    })?;
    for name in ["csr/a-foreign-name", "csr/b-foreign-address"] {
        ensure!(!guest.get(name)?.is("Approved"), "{name} was approved");
    }
    Ok(())
}

/// Starts a pod that may not be evicted, and shrinks the pool to nothing.
fn block_a_drain(clusters: &Cluster, guest: &Cluster) -> Result<()> {
    start_guarded_pod(guest)?;
    clusters.run("scale nodepool/workers --replicas=0")?;
    clusters.until_says(
        POOL,
        "Ready",
        "False",
        "default/guarded stays: The disruption budget guarded",
    )?;
    assert_eq!(only(guest.list("nodes")?)?.at("/spec/unschedulable"), true);
    ensure!(guest.get("pod/guarded")?.is("Ready"));

    Ok(())
}

fn a_budget_holds_the_drain(clusters: &Cluster, guest: &Cluster) -> Result<()> {
    block_a_drain(clusters, guest)?;
    guest.delete("poddisruptionbudget/guarded")?;
    clusters.until_pool_has("workers", 0)?;
    assert_eq!(guest.names("nodes,pods")?, [""; 0]);
    assert_eq!(clusters.control_plane("one").names("virtualmachines")?, [""; 0]);
    Ok(())
}

pub(crate) fn blocked_pool_waits() -> Result<()> {
    let clusters = fresh_namespace("waiting")?;
    let pause =
        |object, until: Value| clusters.patch(object, json!({ "spec": { "pausedUntil": until } }));
    clusters.apply([
        hosted_cluster("one", json!({})),
        node_pool("workers", "one", json!({ "pausedUntil": "true" })),
    ])?;
    let guest = clusters.guest("one")?;
    clusters.until_says(POOL, "Ready", "False", "0 of 1 nodes")?;
    pause("hostedcluster/one", json!("2999-01-01T00:00:00Z"))?;
    pause(POOL, Value::Null)?;
    clusters.until_says(POOL, "ReconciliationActive", "False", "2999")?;
    assert_eq!(clusters.control_plane("one").names("machines")?, [""; 0]);
    pause("hostedcluster/one", Value::Null)?;
    clusters.until_pool_has("workers", 1)?;

    clusters.patch(POOL, json!({ "spec": { "release": { "image": "not-there-yet" } } }))?;
    ensure!(!clusters.until_says(POOL, "Ready", "False", "no Release answers")?.reads_as_failed());
    clusters.patch(POOL, json!({ "spec": { "release": { "image": RELEASE } } }))?;

    block_a_drain(&clusters, &guest)?;
    clusters.patch(POOL, json!({ "spec": { "nodeDrainTimeout": "1s" } }))?;
    clusters.until_pool_has("workers", 0)?;
    assert_eq!(guest.names("nodes")?, [""; 0]);
    clusters.delete("hostedcluster/one")
}

pub(crate) fn pool_reports_why_it_cannot_grow() -> Result<()> {
    let clusters = fresh_namespace("obstacles")?;
    let overlapping = json!({ "networking": { "clusterNetwork": [{ "cidr": POD_RANGE }] } });
    let pool = node_pool("workers", "one", disk("lab.test/no-such-disk"));
    clusters.apply([hosted_cluster("one", overlapping), pool.clone()])?;
    clusters.until_says(
        POOL,
        "ValidPlatformConfig",
        "False",
        "clusterNetwork: 10.244.0.0/16 overlaps",
    )?;
    assert_eq!(clusters.control_plane("one").names("machines")?, [""; 0]);

    clusters.delete("hostedcluster/one")?;
    clusters.apply([hosted_cluster("one", json!({})), pool])?;
    clusters.until_says(POOL, "Ready", "False", "ErrImagePull")?;

    // With KubeVirt's own schemas loaded, a field that they do not know would be dropped.
    let persistent = json!({
        "size": "9Gi",
        "storageClass": "local",
        "accessModes": ["ReadWriteMany"],
        "volumeMode": "Block",
    });
    let everything = kubevirt(json!({
        "compute": { "cores": 3, "memory": "5Gi", "qosClass": "Guaranteed" },
        "rootVolume": { "diskImage": null, "persistent": persistent },
        "additionalNetworks": [{ "name": "vlan7" }],
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "hostDevices": [{ "deviceName": "example.com/gpu" }],
    }));
    clusters.patch(POOL, json!({ "spec": everything }))?;
    clusters.until_pool_has("workers", 1)?;
    let vm = only(clusters.control_plane("one").list("virtualmachines")?)?;
    for (pointer, expected) in [
        ("template/spec/domain/cpu/cores", json!(3)),
        ("template/spec/domain/resources/limits/memory", json!("5Gi")),
        ("template/spec/domain/devices/hostDevices/0/deviceName", json!("example.com/gpu")),
        ("template/spec/networks/1/multus/networkName", json!("vlan7")),
        ("template/spec/nodeSelector/kubernetes.io~1os", json!("linux")),
        ("dataVolumeTemplates/0/spec/storage/resources/requests/storage", json!("9Gi")),
        ("dataVolumeTemplates/0/spec/storage/storageClassName", json!("local")),
        ("dataVolumeTemplates/0/spec/storage/accessModes/0", json!("ReadWriteMany")),
        ("dataVolumeTemplates/0/spec/storage/volumeMode", json!("Block")),
    ] {
        assert_eq!(*vm.at(&format!("/spec/{pointer}")), expected, "{pointer}");
    }
    clusters.delete("hostedcluster/one")
}

pub(crate) fn replacement_survives_controller_kills() -> Result<()> {
    let clusters = fresh_namespace("replaced")?;
    let (plane, hangar) = (clusters.control_plane("one"), clusters.within(product::NAMESPACE));
    clusters.apply([
        hosted_cluster("one", json!({})),
        node_pool("workers", "one", json!({ "replicas": 2 })),
    ])?;
    let guest = clusters.guest("one")?;
    clusters.until_pool_has("workers", 2)?;
    let old = guest.names("nodes")?;

    clusters.patch(POOL, json!({ "spec": kubevirt(json!({ "compute": { "cores": 4 } })) }))?;
    clusters.until_is(POOL, "UpdatingConfig")?;
    hangar.delete("pods --selector=app.kubernetes.io/component=nodepool-controller --now")?;
    let mut fewest = i64::MAX;
    clusters.until(POOL, "the rollout to end", |pool| {
        fewest = fewest.min(pool.at("/status/replicas").as_i64().unwrap_or(0));
        pool.is("Ready") && pool.says("UpdatingConfig", "False", "")
    })?;
    let new = guest.names("nodes")?;
    assert_eq!((fewest, new.len(), plane.names("virtualmachines")?.len()), (2, 2, 2));
    ensure!(new.iter().all(|node| !old.contains(node)));

    // An instance that someone else removes is reported, and never made a second time.
    let lost = plane.list("machines")?.pop().context("no machine")?;
    plane.delete(&format!("virtualmachine/{}", lost.name()))?;
    clusters.until_says(POOL, "Ready", "False", "its instance is gone")?;
    plane.delete(&format!("machine/{}", lost.name()))?;
    clusters.until_pool_has("workers", 2)?;
    clusters.delete("hostedcluster/one")?;
    clusters.ensure_nothing_left("one")
}
