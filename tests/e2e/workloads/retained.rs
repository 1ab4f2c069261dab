//! A volume whose policy is `Retain`, as KubeVirt's CSI driver would leave it.

use anyhow::{Result, ensure};
use hangar_lab::{STORAGE_PROVISIONER, registry::PROBE_IMAGE};
use hangar_tests::{
    Cluster,
    manifests::{merged, object},
};
use serde_json::{Value, json};

const NAME: &str = "retained";

/// Makes the guest's claim and volume, and beside the VMs the claim that holds their data.
pub(super) fn create(guest: &Cluster, plane: &Cluster) -> Result<()> {
    let volume = json!({
        "metadata": { "annotations": { "pv.kubernetes.io/provisioned-by": STORAGE_PROVISIONER } },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Mi" },
            "persistentVolumeReclaimPolicy": "Retain",
            "csi": { "driver": "csi.kubevirt.io", "volumeHandle": NAME },
        },
    });
    let bound = json!({ "spec": { "storageClassName": "", "volumeName": NAME } });
    guest.apply([object("v1", "PersistentVolume", NAME, volume), claim(bound)])?;
    guest.until("pvc/retained", "its volume", |claim| claim.text("/status/phase") == "Bound")?;
    plane
        .apply([claim(json!({ "metadata": { "labels": { "hangar.dev/volume-of": "mark" } } }))])?;
    run_on_volume(plane, "echo kept >/volume/word").map(drop)
}

/// For after the cluster has gone. It deletes the namespace that was left.
pub(super) fn ensure_kept(plane: &Cluster) -> Result<()> {
    let word = run_on_volume(plane, "cat /volume/word")?;
    ensure!(word.trim() == "kept", "the volume holds {word:?}");
    plane.delete(&format!("namespace/{}", plane.namespace))
}

fn claim(changes: Value) -> Value {
    let resources = json!({ "requests": { "storage": "1Mi" } });
    let spec = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": resources } });
    object("v1", "PersistentVolumeClaim", NAME, merged(spec, changes))
}

/// Gives the script's output.
fn run_on_volume(plane: &Cluster, script: &str) -> Result<String> {
    let container = json!({
        "name": "shell",
        "image": PROBE_IMAGE,
        "command": ["sh", "-c", script],
        "volumeMounts": [{ "name": "volume", "mountPath": "/volume" }],
    });
    let volume = json!({ "name": "volume", "persistentVolumeClaim": { "claimName": NAME } });
    let spec = json!({ "containers": [container], "volumes": [volume], "restartPolicy": "Never" });
    plane.apply([object("v1", "Pod", "shell", json!({ "spec": spec }))])?;
    plane.until("pod/shell", "its end", |pod| {
        ["Succeeded", "Failed"].contains(&pod.text("/status/phase"))
    })?;
    let output = plane.run("logs shell")?;
    plane.delete("pod/shell").map(|()| output)
}
