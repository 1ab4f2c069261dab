//! What is checked before a migration changes anything.

use anyhow::{Context, Result, bail, ensure};
use hangar_backup::objects::{of_kind, user_kinds};
use hangar_blueprint::release::resolve;
use hangar_crds::{HostedCluster, Machine, conditions::cluster::AVAILABLE};
use hangar_validation::validate_migration;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, PostParams},
};

use super::side::Side;
use crate::{
    management::{call, list, optional},
    releases,
    view::Conditions,
};

/// The host that the cluster's workers and kubeconfigs connect to.
pub(super) fn address(cluster: &HostedCluster) -> String {
    let endpoint = cluster.status.as_ref().and_then(|s| s.control_plane_endpoint.as_ref());
    endpoint.map_or("its API's address".into(), |endpoint| endpoint.host.clone())
}

pub(super) async fn check_source(source: &Side, cluster: &HostedCluster) -> Result<()> {
    let id = &source.id;
    let conditions = Conditions::of_cluster(cluster);
    let nodes = optional(list(&source.management.all::<Node>(), "").await)?.unwrap_or_default();
    let addresses = nodes.into_iter().filter_map(|node| node.status?.addresses).flatten();
    let addresses: Vec<_> = addresses.map(|found| found.address).collect();
    let has_pools = !source.management.pools(id).await?.is_empty();
    validate_migration(cluster, has_pools, &addresses)
        .with_context(|| format!("{id} cannot move"))?;
    if let Some(problem) = conditions.validation_error() {
        bail!("{id} cannot move as it is: {problem}");
    }
    ensure!(cluster.pause(Timestamp::now()).is_none(), "{id} is paused: remove spec.pausedUntil");
    ensure!(
        conditions.message_if(AVAILABLE, true).is_some(),
        "{id} is not available: see `hcp status`"
    );
    ensure!(!cluster.is_rejoining(), "{id} is being restored: wait until its workers are back");
    ensure!(
        !cluster.holds_machines(),
        "a restore holds the machines of {id}: see its condition MachinesHeld"
    );
    machines_are_settled(source).await
}

/// A restore adopts only machines that have joined, and cannot continue an upgrade that is under
/// way.
pub(super) async fn machines_are_settled(source: &Side) -> Result<()> {
    for machine in source.management.control_plane_objects::<Machine>(&source.id).await? {
        let is_settled = machine.spec.registered
            && machine.spec.upgrade.is_none()
            && machine.metadata.deletion_timestamp.is_none();
        ensure!(
            is_settled,
            "machine/{} is joining, upgrading or leaving: wait",
            machine.name_any()
        );
    }
    Ok(())
}

pub(super) async fn check_destination(
    destination: &Side,
    cluster: &HostedCluster,
    objects: &[Vec<u8>],
) -> Result<()> {
    let management = &destination.management;
    let id = &destination.id;
    ensure!(
        destination.cluster().await?.is_none(),
        "the destination has a {id} already: check --to"
    );
    let releases = releases::installed(management).await?;
    for named in cluster.spec.control_plane_release.iter().chain([&cluster.spec.release]) {
        resolve(&named.image, [], &releases).context("at the destination")?;
    }
    // Without these Releases, the restore would wait with the API already stopped.
    let histories = cluster.status.iter().flat_map(|s| [&s.version, &s.control_plane_version]);
    for version in histories.flatten().map(|history| &history.desired.version) {
        ensure!(
            releases.iter().any(|release| release.version.to_string() == *version),
            "{id} runs Kubernetes {version}: add a Release with that version at the destination"
        );
    }
    let trial = PostParams { dry_run: true, ..PostParams::default() };
    for kind in user_kinds() {
        let api =
            Api::<DynamicObject>::namespaced_with(management.client.clone(), &id.namespace, &kind);
        for object in of_kind(objects, &kind.kind) {
            let name = format!("{}/{}", kind.kind.to_lowercase(), object.name_any());
            let differs = |other: &DynamicObject| {
                ["spec", "data"].iter().any(|part| other.data.get(part) != object.data.get(part))
            };
            match call(api.get_opt(&object.name_any())).await? {
                Some(other) if differs(&other) => {
                    bail!("the destination has another {name}: make them alike, or delete that one")
                }
                Some(_) => {}
                None => {
                    let tried = call(api.create(&trial, &object)).await;
                    tried.with_context(|| format!("the destination would refuse {name}"))?;
                }
            }
        }
    }
    Ok(())
}
