//! Provisions `local` volumes on the node that the scheduler picks, and removes released ones.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryFutureExt};
use hangar_lab::{Machine, STORAGE_PROVISIONER};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{DeleteParams, PostParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::{Failure, blocking, retry, tolerate};

const WANTED_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const HOSTNAME: &str = "kubernetes.io/hostname";

type Volumes = Api<PersistentVolume>;

pub(crate) async fn run(client: Client) {
    let volumes = Arc::new(Volumes::all(client.clone()));
    let provisioner = Controller::new(Api::all(client.clone()), watcher::Config::default()).run(
        |claim, volumes| provision(claim, volumes).map_err(Failure),
        retry,
        volumes.clone(),
    );
    let reclaimer = Controller::new(Api::all(client), watcher::Config::default()).run(
        |volume, volumes| reclaim(volume, volumes).map_err(Failure),
        retry,
        volumes,
    );
    tokio::join!(provisioner.for_each(async |_| ()), reclaimer.for_each(async |_| ()));
}

async fn provision(claim: Arc<PersistentVolumeClaim>, volumes: Arc<Volumes>) -> Result<Action> {
    if let Some(node) = node_awaiting_volume(&claim) {
        let volume = volume_for(&claim, node)?;
        DirBuilder::new().recursive(true).mode(0o755).create(directory(&volume)?)?;
        tolerate(409, volumes.create(&PostParams::default(), &volume).await)?;
    }
    Ok(Action::await_change())
}

async fn reclaim(volume: Arc<PersistentVolume>, volumes: Arc<Volumes>) -> Result<Action> {
    if is_to_be_deleted(&volume) {
        let directory = directory(&volume)?;
        if directory.exists() {
            blocking(move || Ok(fs::remove_dir_all(directory)?)).await?;
        }
        tolerate(404, volumes.delete(&volume.name_any(), &DeleteParams::default()).await)?;
    }
    Ok(Action::await_change())
}

fn node_awaiting_volume(claim: &PersistentVolumeClaim) -> Option<&str> {
    let awaits = claim.annotations().get(WANTED_PROVISIONER)? == STORAGE_PROVISIONER
        && claim.spec.as_ref()?.volume_name.is_none()
        && claim.metadata.deletion_timestamp.is_none();
    claim.annotations().get(SELECTED_NODE).filter(|_| awaits).map(String::as_str)
}

fn is_to_be_deleted(volume: &PersistentVolume) -> bool {
    let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
    let policy = volume.spec.as_ref().and_then(|s| s.persistent_volume_reclaim_policy.as_deref());
    volume.annotations().get(PROVISIONED_BY).is_some_and(|name| name == STORAGE_PROVISIONER)
        && phase == Some("Released")
        && policy == Some("Delete")
}

fn volume_for(claim: &PersistentVolumeClaim, node: &str) -> Result<PersistentVolume> {
    let name = format!("pvc-{}", claim.uid().context("the claim has no UID")?);
    let spec = claim.spec.as_ref().context("the claim has no spec")?;
    let on_node = json!({ "key": HOSTNAME, "operator": "In", "values": [node] });
    Ok(serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": { HOSTNAME: node },
            "annotations": { PROVISIONED_BY: STORAGE_PROVISIONER },
        },
        "spec": {
            "claimRef": claim.object_ref(&()),
            "storageClassName": spec.storage_class_name,
            "accessModes": spec.access_modes,
            "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
            "persistentVolumeReclaimPolicy": "Delete",
            "local": { "path": format!("{}/{name}", Machine::VOLUMES) },
            "nodeAffinity": {
                "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] },
            },
        },
    }))?)
}

fn directory(volume: &PersistentVolume) -> Result<PathBuf> {
    let node = volume.labels().get(HOSTNAME).context("the volume names no node")?;
    Ok(Machine::find(node)?.volumes().join(volume.name_any()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_released_volumes_are_deleted_and_only_by_policy() {
        for (provisioner, phase, policy, deleted) in [
            (STORAGE_PROVISIONER, "Released", "Delete", true),
            (STORAGE_PROVISIONER, "Bound", "Delete", false),
            (STORAGE_PROVISIONER, "Released", "Retain", false),
            ("other.test/disk", "Released", "Delete", false),
        ] {
            let volume = serde_json::from_value(json!({
                "metadata": { "annotations": { PROVISIONED_BY: provisioner } },
                "spec": { "persistentVolumeReclaimPolicy": policy },
                "status": { "phase": phase },
            }));
            assert_eq!(is_to_be_deleted(&volume.unwrap()), deleted, "{phase} {policy}");
        }
    }
}
