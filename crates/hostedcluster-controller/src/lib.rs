//! Runs a control plane for each HostedCluster.
//!
//! ```text
//! observe → validate → restore → plan → apply → add-ons → rotate → report
//! ```
//!
//! If the latest spec does not validate, the later steps run on the last one that did. Start
//! reading at `reconciler.rs`, which calls each step in turn.

mod add_ons;
mod apply;
mod backups;
mod clean_up;
mod custom_manifests;
mod etcd;
mod guests;
mod health;
mod history;
mod images;
mod maintenance;
mod metrics;
mod namespace;
mod network;
mod observe;
mod plan;
mod reconciler;
mod refusal;
mod restore;
mod rotation;
#[cfg(test)]
mod samples;
mod status;
mod teardown;
mod updates;
mod validate;
mod watches;
mod workloads;

use std::sync::Arc;

use hangar_blueprint::validated::OperatorConfig;
use hangar_controller_kit::{ApplyError, Key, Process, Queue, Reflected, Trigger, explain};
use hangar_crds::{HostedCluster, hosting_crds};
use kube::{Api, Resource};

use crate::{
    backups::Storage,
    etcd::{EtcdMonitors, EtcdReconciler},
    reconciler::ClusterReconciler,
};
pub use crate::{images::ImageOptions, network::NetworkOptions};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", explain(.0))]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Apply(#[from] ApplyError),
    #[error(transparent)]
    Backup(#[from] hangar_backup::Error),
    #[error(transparent)]
    Blueprint(#[from] hangar_blueprint::Error),
    #[error(transparent)]
    Guest(#[from] hangar_controller_kit::guest::Error),
    #[error("another cluster holds a hostname that this one needs, by the ConfigMap {0}")]
    Claimed(String),
    #[error("{0}")]
    Unfinished(String),
}

/// Runs until shutdown.
pub async fn run(
    process: &Process,
    images: ImageOptions,
    network: NetworkOptions,
) -> Result<(), hangar_controller_kit::Error> {
    let context = process.context();
    let groups = context.client.list_api_groups().await?.groups;
    let serves = |name| groups.iter().any(|group| group.name == name);
    let operator_config = OperatorConfig {
        agent_image: images.agent_image,
        registry_image: images.registry_image,
        control_plane_mirrors: images.control_plane_mirrors,
        assigns_user_ids: serves("security.openshift.io"),
        publishing: network
            .publishing(context.client.default_namespace(), serves("route.openshift.io")),
        isolation: network.isolation(),
    };

    let storage = Storage { context, egress: network.egress };
    process.run_controller(hosting_crds(), run_queues(process, operator_config, storage)).await
}

/// Runs the HostedCluster, etcd and backup controllers. The first two share one watch.
async fn run_queues(process: &Process, config: OperatorConfig, storage: Storage) {
    let context = process.context();
    let clusters = Reflected::<HostedCluster>::default();
    let (cluster_queue, cluster_handle) = Queue::over(&clusters);
    let (etcd_queue, etcd_handle) = Queue::over(&clusters);

    let monitors = Arc::new(EtcdMonitors::new(&etcd_handle));
    let etcd = EtcdReconciler {
        context: context.clone(),
        monitors: Arc::clone(&monitors),
        clusters: cluster_handle.clone(),
    };
    let backups = backups::run(process, storage.clone(), cluster_handle.clone());
    let reconciler =
        ClusterReconciler::new(process, config, storage, cluster_handle.clone(), monitors);
    if context.shutdown.run_until_cancelled(reconciler.synced()).await.is_none() {
        return;
    }

    let enqueue = move |key: &Key, old: Option<&HostedCluster>, new: Option<&HostedCluster>| {
        let trigger = Trigger::between(old.map(Resource::meta), new.map(Resource::meta));
        cluster_handle.with_trigger(trigger).enqueue(&key.namespace, &key.name);
        // A change reaches a monitor through its target. Its queue needs only to forget the cluster.
        if new.is_none() {
            etcd_handle.enqueue(&key.namespace, &key.name);
        }
    };
    let _watch = clusters.fill(Api::<HostedCluster>::all(context.client.clone()), |_| {}, enqueue);
    futures::join!(
        cluster_queue.run("hostedcluster", reconciler, context.clone()),
        etcd_queue.run("etcd", etcd, context.clone()),
        backups,
    );
}
