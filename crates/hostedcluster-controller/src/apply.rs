//! Carries a plan out on the management cluster.

use hangar_blueprint::{
    record::{self, Record},
    validated::ValidatedCluster,
};
use hangar_controller_kit::{Applier, Context};
use hangar_crds::names::ClusterId;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::{
    Api, Resource,
    api::{ApiResource, DeleteParams, PostParams, Preconditions},
};

use crate::{
    Error, maintenance, namespace,
    network::{self, NetworkWatches},
    observe::Observed,
    plan::Plan,
};

/// Writes the namespace, the record, the hostname claims and the manifests, in that order, and then
/// prunes.
pub(crate) async fn apply(
    context: &Context,
    applier: &Applier,
    network: &NetworkWatches,
    validated: &ValidatedCluster,
    observed: &Observed,
    plan: &Plan,
) -> Result<(), Error> {
    let id = &validated.id;
    let namespace = validated.id.control_plane_namespace();
    if observed.namespace.is_none() {
        // Creating fails if the name has been taken meanwhile, where applying would adopt.
        let namespaces = Api::<Namespace>::all(context.client.clone());
        namespaces.create(&PostParams::default(), &namespace::manifest(id)).await?;
    }
    if observed.record() != Some(&plan.record) {
        store_record(context, id, observed, &plan.record).await?;
    }
    if let Some(old) = observed.record() {
        publish_events(context, validated, old, &plan.record).await;
    }
    network::take_hostnames(applier, network, id, &plan.claims).await?;
    applier.apply_all(&plan.supporting).await?;
    applier.apply_all(&plan.workloads).await?;

    let secrets = ApiResource::erase::<Secret>(&());
    for place in [&namespace, &id.namespace] {
        applier.prune(id, &secrets, place, &plan.supporting).await?;
    }
    network::prune(applier, validated, observed, plan).await?;
    for (name, uid) in &plan.stranded_pods {
        let same_pod = Preconditions { uid: uid.clone(), resource_version: None };
        let params = DeleteParams::default().preconditions(same_pod);
        context.api::<Pod>(&namespace).delete_opt(name, &params).await?;
    }
    Ok(())
}

async fn publish_events(
    context: &Context,
    validated: &ValidatedCluster,
    old: &Record,
    new: &Record,
) {
    let cluster = validated.cluster.object_ref(&());
    for (reason, note) in maintenance::events(&old.maintenance, &validated.maintenance) {
        context.event(&cluster, reason, &note).await;
    }
    if let (Some(old), Some(new)) = (&old.endpoint, &new.endpoint)
        && old != new
    {
        let note = format!(
            "the API has moved from {} to {}, and existing workers still call the old address: \
             delete their Machines to have them replaced",
            old.authority(),
            new.authority()
        );
        context.warning(&cluster, "EndpointMoved", &note).await;
    }
}

/// Both writes fail if the record is not as it was read, so keys are never overwritten unseen.
pub(crate) async fn store_record(
    context: &Context,
    id: &ClusterId,
    observed: &Observed,
    record: &Record,
) -> kube::Result<()> {
    let secrets = context.api::<Secret>(&id.control_plane_namespace());
    let mut secret = record.to_secret(id);
    let params = PostParams::default();
    match &observed.record {
        Some(stored) => {
            secret.metadata.resource_version.clone_from(&stored.resource_version);
            secrets.replace(record::SECRET, &params, &secret).await.map(drop)
        }
        None => secrets.create(&params, &secret).await.map(drop),
    }
}
