//! Deletes a cluster: if asked what its workloads made, then its machines, its pools, what it has in
//! its cloud, its control plane, and its record last.

use std::time::Duration;

use futures::{TryStreamExt, future::ready};
use hangar_blueprint::strategy::Settings;
use hangar_controller_kit::{
    Action, Applier, ConditionUpdate, Conditions, Context, delete, paged, remove_finalizer,
};
use hangar_crds::{
    HostedCluster, Machine, NodePool,
    conditions::{
        cluster::{AVAILABLE, CLOUD_RESOURCES_DESTROYED, DEGRADED, PROGRESSING},
        reason,
    },
    hosted_cluster::HostedClusterStatus,
    names::{CLOUD_ACCOUNT, ClusterId, annotation::WAITING_FOR, label},
};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Preconditions},
};

use crate::{Error, clean_up, namespace::NamespaceState, network, status};

/// The objects that are slow to go are watched. This covers the rest, whose kinds a process that
/// started during the deletion has never applied, and so does not watch.
const RESYNC_INTERVAL: Duration = Duration::from_secs(5);

/// Deletes what a cluster has on the management cluster.
pub(crate) struct Teardown<'a> {
    pub(crate) context: &'a Context,
    pub(crate) applier: &'a Applier,
    pub(crate) publishing: &'a Settings,
}

impl Teardown<'_> {
    /// Takes the next step and reports it, or removes the finalizer if nothing is left.
    pub(crate) async fn run(
        &self,
        cluster: &HostedCluster,
        now: Timestamp,
    ) -> Result<Action, Error> {
        let id = cluster.id();

        let remaining = self.delete_next(cluster).await;
        let message = match &remaining {
            Ok(None) => {
                remove_finalizer(&self.context.api(&id.namespace), cluster).await?;
                return Ok(Action::await_change());
            }
            Ok(Some(what)) => format!("deleting: waiting for {what}"),
            Err(error) => format!("deleting: {error}"),
        };
        status::publish(self.context, cluster, &deleting(cluster, &message, None, now)).await?;
        remaining.map(|_| Action::requeue(RESYNC_INTERVAL))
    }

    /// Takes the next step, and names what is left. Every read here is fresh.
    async fn delete_next(&self, cluster: &HostedCluster) -> Result<Option<String>, Error> {
        let id = &cluster.id();
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let name = id.control_plane_namespace();
        // Such a name can be neither a namespace's nor a label's value, so nothing was ever made.
        if name.len() > 63 {
            return self.delete_pools(cluster).await;
        }

        if let Some(left) =
            self.delete_all(id, &name, &[ApiResource::erase::<Machine>(&())]).await?
        {
            let machines = self.context.api::<Machine>(&name);
            let some = ListParams::default().labels(&id.selector()).limit(1);
            let why = machines.list(&some).await?.into_iter().find_map(|m| m.status?.message);
            return Ok(Some(why.map(|why| format!("{left} ({why})")).unwrap_or(left)));
        }
        let pools = self.delete_pools(cluster).await?;
        if let Some(left) = self.close_account(id, &name).await? {
            return Ok(Some(left));
        }
        let found = namespaces.get_metadata_opt(&name).await?;
        let namespace = found.map(|found| NamespaceState::of(&found.metadata));
        let owned =
            namespace.filter(|namespace| namespace.is_for(id) && namespace.is_created_by_hangar);
        let mut retained = Vec::new();
        if owned.as_ref().is_some_and(|namespace| !namespace.is_terminating) {
            retained = self.retained_pvcs(id, &name).await?;
            if retained.is_empty() {
                delete(&namespaces, &name).await?;
            }
        }
        let owned = owned.filter(|_| retained.is_empty());
        // Also when the namespace is going: its own controller is slow to start, and to look again.
        let contents = self.empty_namespace(id, &name).await?;
        if let Some(left) = contents.or(owned.map(|_| format!("the namespace {name}"))) {
            return Ok(Some(left));
        }
        let hangar = &self.publishing.namespace;
        let secrets = ApiResource::erase::<Secret>(&());
        let claims = self
            .delete_all(id, hangar, &network::operator_namespace_kinds(self.publishing))
            .await?;
        let left = self.delete_all(id, &id.namespace, &[secrets]).await?.or(claims).or(pools);
        if left.is_none() && !retained.is_empty() {
            let note = format!(
                "the namespace {name} stays, since it holds the PVCs {:.800}: delete it \
                 once their data is no longer needed",
                clean_up::shortened(retained)
            );
            self.context.warning(&cluster.object_ref(&()), "VolumesRetained", &note).await;
        }
        Ok(left)
    }

    /// Pools that stayed would fill again under the next cluster of this name. One that was made
    /// after the deletion began is meant for that cluster, or is put back by GitOps each time.
    async fn delete_pools(&self, cluster: &HostedCluster) -> Result<Option<String>, Error> {
        let id = cluster.id();
        let mut left = Vec::new();
        let api = self.applier.api(&ApiResource::erase::<NodePool>(&()), Some(&id.namespace));
        let is_own = |pool: &DynamicObject| {
            pool.data.pointer("/spec/clusterName").is_some_and(|name| *name == *id.name)
                && pool.metadata.creation_timestamp <= cluster.metadata.deletion_timestamp
        };
        let mut pools = paged(api.clone(), ListParams::default());
        while let Some(pool) = pools.try_next().await? {
            if !is_own(&pool) {
                continue;
            }
            if pool.metadata.deletion_timestamp.is_none() {
                let same = Preconditions { uid: pool.uid(), resource_version: None };
                api.delete_opt(&pool.name_any(), &DeleteParams::default().preconditions(same))
                    .await?;
            }
            left.push(format!("NodePool {}", pool.name_any()));
        }
        Ok((!left.is_empty()).then(|| clean_up::shortened(left)))
    }

    /// The PVCs that deleting the namespace would destroy, and that are not Hangar's.
    async fn retained_pvcs(&self, id: &ClusterId, namespace: &str) -> kube::Result<Vec<String>> {
        paged(self.context.api::<PersistentVolumeClaim>(namespace), ListParams::default())
            .try_filter(|pvc| ready(is_retained(&pvc.metadata, id)))
            .map_ok(|pvc| pvc.name_any())
            .try_collect()
            .await
    }

    /// nodepool-controller holds the Secret until nothing is left in the cloud, and says why.
    async fn close_account(
        &self,
        id: &ClusterId,
        namespace: &str,
    ) -> Result<Option<String>, Error> {
        let secrets = self.context.api::<Secret>(namespace);
        let found = secrets.get_metadata_opt(CLOUD_ACCOUNT).await?;
        let Some(account) = found.filter(|s| ClusterId::owner_of(&s.metadata).as_ref() == Some(id))
        else {
            return Ok(None);
        };
        if account.metadata.deletion_timestamp.is_none() {
            delete(&secrets, CLOUD_ACCOUNT).await?;
        }
        let reported = account.annotations().get(WAITING_FOR).cloned();
        Ok(reported.or(Some("nodepool-controller to clean up its cloud".into())))
    }

    /// Takes this cluster's objects, and no others, out of a namespace.
    async fn empty_namespace(
        &self,
        id: &ClusterId,
        namespace: &str,
    ) -> Result<Option<String>, Error> {
        let kinds = [
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<Job>(&()),
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<PodDisruptionBudget>(&()),
            ApiResource::erase::<ConfigMap>(&()),
            ApiResource::erase::<PersistentVolumeClaim>(&()),
        ];
        let last = [
            network::control_plane_kinds(self.publishing),
            vec![ApiResource::erase::<Secret>(&())],
        ]
        .concat();
        match self.delete_all(id, namespace, &kinds).await? {
            Some(left) => Ok(Some(left)),
            None => self.delete_all(id, namespace, &last).await,
        }
    }

    /// Deletes the objects that are labelled as this cluster's, and names those that it found.
    async fn delete_all(
        &self,
        id: &ClusterId,
        namespace: &str,
        kinds: &[ApiResource],
    ) -> Result<Option<String>, Error> {
        let mut found = Vec::new();
        for kind in kinds {
            let api = self.applier.api(kind, Some(namespace));
            for object in api.list_metadata(&ListParams::default().labels(&id.selector())).await? {
                if object.metadata.deletion_timestamp.is_none() {
                    delete(&api, &object.name_any()).await?;
                }
                found.push(format!("{} {}", kind.kind, object.name_any()));
            }
        }
        Ok((!found.is_empty()).then(|| found.join(", ")))
    }
}

/// A storage driver may keep the cluster's volumes in its control plane's namespace. Those that are
/// still there were to be retained, or nobody asked for them to be cleaned up.
fn is_retained(pvc: &ObjectMeta, id: &ClusterId) -> bool {
    let is_a_machines = pvc.labels.as_ref().is_some_and(|all| all.contains_key(label::MARK));
    // An import's scratch space is deleted with its pod, or with the PVC that it fills.
    let mut owners = pvc.owner_references.iter().flatten();
    let is_scratch = owners.any(|owner| ["Pod", "PersistentVolumeClaim"].contains(&&*owner.kind));
    pvc.deletion_timestamp.is_none()
        && ClusterId::owner_of(pvc).as_ref() != Some(id)
        && !is_a_machines
        && !is_scratch
}

pub(crate) fn deleting(
    cluster: &HostedCluster,
    message: &str,
    clean_up: Option<ConditionUpdate>,
    now: Timestamp,
) -> HostedClusterStatus {
    let old = cluster.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&old.conditions, cluster.metadata.generation, now);
    conditions.set(AVAILABLE, ConditionUpdate::new(false, reason::DELETING, message));
    conditions.set(PROGRESSING, ConditionUpdate::new(true, reason::DELETING, message));
    conditions.set(DEGRADED, ConditionUpdate::as_expected(false, ""));
    match clean_up {
        Some(condition) => drop(conditions.set(CLOUD_RESOURCES_DESTROYED, condition)),
        None => conditions.keep(CLOUD_RESOURCES_DESTROYED),
    }
    HostedClusterStatus {
        conditions: conditions.finish(),
        observed_generation: cluster.metadata.generation,
        ..old
    }
}
