//! A migrating cluster on one of its two management clusters.

use std::{ops::ControlFlow, time::Duration};

use anyhow::{Context, Result, ensure};
use hangar_backup::Repository;
use hangar_blueprint::component::Component;
use hangar_crds::{
    Backup, BackupSchedule, HostedCluster,
    backup::{BackupStorage, OWNED_ELSEWHERE, STOPPED},
    conditions::cluster::AVAILABLE,
    names::{ClusterId, annotation::DELETION_PROTECTION, label},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Secret},
};
use kube::{
    ResourceExt,
    api::{ObjectMeta, PostParams},
};
use serde_json::{Value, json};

use super::marker::Migration;
use crate::{
    backup::{ensure, until_completed},
    destroy::{remove_all, remove_cluster, remove_pool},
    management::{Management, call, list},
    output,
    view::Conditions,
    wait::watch_until,
};

pub(super) struct Side {
    pub(super) management: Management,
    pub(super) id: ClusterId,
    pub(super) timeout: Duration,
}

fn wait_unless(is_done: bool, awaited: &str) -> Result<ControlFlow<(), String>> {
    Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(awaited.into()) })
}

impl Side {
    pub(super) async fn cluster(&self) -> Result<Option<HostedCluster>> {
        call(self.management.api(&self.id.namespace).get_opt(&self.id.name)).await
    }

    pub(super) async fn backup(&self, name: &str) -> Result<Option<Backup>> {
        call(self.management.api(&self.id.namespace).get_opt(name)).await
    }

    pub(super) async fn schedules(&self) -> Result<Vec<BackupSchedule>> {
        let mut all = list(&self.management.api::<BackupSchedule>(&self.id.namespace), "").await?;
        all.retain(|schedule| schedule.cluster_id() == self.id);
        Ok(all)
    }

    pub(super) async fn annotate(&self, annotations: Value) -> Result<()> {
        self.patch(json!({ "annotations": annotations })).await
    }

    /// Annotates the cluster with `migration`. It fails if the cluster has changed since it was
    /// `checked`, or someone else has stopped it.
    pub(super) async fn annotate_if_unchanged(
        &self,
        checked: &HostedCluster,
        migration: &Migration,
    ) -> Result<()> {
        let now = self.management.cluster(&self.id).await?;
        let is_same = now.metadata.generation == checked.metadata.generation
            && (now.uid(), now.annotations()) == (checked.uid(), checked.annotations());
        ensure!(is_same, "{} has just been changed: try again", self.id);
        let annotations = json!({ OWNED_ELSEWHERE: migration.to_string() });
        self.patch(json!({ "resourceVersion": now.resource_version(), "annotations": annotations }))
            .await
    }

    async fn patch(&self, metadata: Value) -> Result<()> {
        let id = &self.id;
        let patch = json!({ "metadata": metadata });
        self.management.patch::<HostedCluster>(&id.namespace, &id.name, &patch).await
    }

    /// Copies the storage's Secrets, unless `other` has its own of these names.
    pub(super) async fn share_secrets(&self, storage: &BackupStorage, other: &Self) -> Result<()> {
        let theirs = other.management.api::<Secret>(&self.id.namespace);
        for name in Repository::secrets(storage).map(|reference| reference.name) {
            if call(theirs.get_opt(&name)).await?.is_none() {
                let own: Secret = self.management.existing(&self.id.namespace, &name).await?;
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                call(theirs.create(&PostParams::default(), &Secret { metadata, ..own })).await?;
                output::progress(format!("secret/{name} copied"));
            }
        }
        Ok(())
    }

    pub(super) async fn back_up(&self, name: &str, storage: BackupStorage) -> Result<Backup> {
        ensure(&self.management, &self.id, name, storage, false).await?;
        self.until_completed(name).await
    }

    /// Makes the other side's completed Backup known here, under the same name.
    pub(super) async fn import(&self, backup: &Backup) -> Result<()> {
        let url = backup.stored_at().context("the backup is not completed")?.into();
        let storage = BackupStorage { url, ..backup.spec.storage.clone() };
        ensure(&self.management, &self.id, &backup.name_any(), storage, true).await.map(drop)
    }

    pub(super) async fn until_completed(&self, name: &str) -> Result<Backup> {
        let completed = until_completed(&self.management, &self.id, name, Some(self.timeout));
        let place = &self.management.server;
        completed.await.with_context(|| format!("to try again, delete backup/{name} on {place}"))
    }

    /// Waits until no API server runs and none will start. Returns the cluster as it was when
    /// Hangar reported the stop.
    pub(super) async fn until_stopped(&self) -> Result<HostedCluster> {
        let is_stopped = |cluster: &HostedCluster| {
            cluster.condition(AVAILABLE).is_some_and(|reported| reported.reason == STOPPED)
        };
        let cluster = self.until("waiting for Hangar to stop the API", is_stopped).await?;
        let namespace = self.id.control_plane_namespace();
        let timeout = Some(self.timeout);
        let name = Component::ApiServer.name();
        let is_scaled_down = |deployment: &Deployment| {
            let seen = deployment.status.as_ref().and_then(|status| status.observed_generation);
            deployment.spec.as_ref().and_then(|spec| spec.replicas) == Some(0)
                && seen == deployment.metadata.generation
        };
        let evaluate = |found: Vec<Deployment>| {
            wait_unless(found.iter().all(is_scaled_down), "waiting for Hangar to stop the API")
        };
        watch_until(self.management.api(&namespace), Some(name), timeout, evaluate).await?;
        let serves = |pod: &Pod| pod.labels().get(label::COMPONENT).is_some_and(|c| c == name);
        let evaluate = |pods: Vec<Pod>| {
            wait_unless(!pods.iter().any(serves), "waiting for the API servers to end")
        };
        watch_until(self.management.api(&namespace), None, timeout, evaluate).await?;
        Ok(cluster)
    }

    pub(super) async fn until_available(&self) -> Result<()> {
        let is_available = |cluster: &HostedCluster| {
            Conditions::of_cluster(cluster).message_if(AVAILABLE, true).is_some()
        };
        self.until("waiting for the API", is_available).await.map(drop)
    }

    async fn until(
        &self,
        awaited: &str,
        test: fn(&HostedCluster) -> bool,
    ) -> Result<HostedCluster> {
        let evaluate = |mut found: Vec<HostedCluster>| {
            let cluster = found.pop().with_context(|| format!("{} has been deleted", self.id))?;
            Ok(wait_unless(test(&cluster), awaited)?.map_break(|()| cluster))
        };
        let clusters = self.management.api(&self.id.namespace);
        watch_until(clusters, Some(&self.id.name), Some(self.timeout), evaluate).await
    }

    /// Deletes this side's objects of a stopped cluster. Its instances keep running.
    pub(super) async fn retire(&self) -> Result<()> {
        let management = &self.management;
        let id = &self.id;
        if let Some(cluster) = self.cluster().await? {
            ensure!(cluster.is_owned_elsewhere(), "{id} is in use again, and is left as it is");
            // The cluster lives on elsewhere, and has its protection there.
            self.annotate(json!({ DELETION_PROTECTION: null })).await?;
            remove_cluster(management, &cluster, self.timeout).await?;
        }
        for pool in management.pools(id).await? {
            remove_pool(management, &pool, self.timeout).await?;
        }
        remove_all(management, &self.schedules().await?).await
    }
}
