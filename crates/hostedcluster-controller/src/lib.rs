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

use hangar_blueprint::control_plane::OperatorConfig;
use hangar_controller_kit::{ApplyError, Process, Queue, explain};
use hangar_crds::hosting_crds;

use crate::{backups::Storage, reconciler::ClusterReconciler};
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

    let controller = async {
        let (clusters, queue) = Queue::new();
        let storage = Storage { context: context.clone(), egress: network.egress };
        let backups = backups::run(process, storage.clone(), queue.clone());
        let reconciler = ClusterReconciler::new(process, operator_config, storage, queue);
        if context.shutdown.run_until_cancelled(reconciler.synced()).await.is_some() {
            futures::join!(clusters.run("hostedcluster", reconciler, context.clone()), backups);
        }
    };
    process.run_controller(hosting_crds(), controller).await
}
