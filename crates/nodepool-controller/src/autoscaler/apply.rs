//! Stores a pool's new size, after marking the machines that it is to give up.

use hangar_controller_kit::Context;
use hangar_crds::{HostedCluster, Machine, NodePool, names::annotation};
use hangar_planner::demand::Change;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::sizes::{bounds, resize};

/// `stored` is the size that the change was planned from. If the pool has another by now, the
/// change is dropped, and that size brings a new plan.
pub(super) async fn apply(
    context: &Context,
    cluster: &HostedCluster,
    pool: &NodePool,
    stored: usize,
    change: &Change,
) -> kube::Result<()> {
    let (min, max) = bounds(pool);
    let size = stored.clamp(min, max);
    let (new_size, domains): (usize, Vec<String>) = match change {
        Change::Grow(domains) => {
            (size + domains.len(), domains.iter().flatten().cloned().collect())
        }
        _ if cluster.holds_machines() => return Ok(()),
        Change::Shrink(names) | Change::RemoveFailed(names) => {
            mark_for_deletion(context, cluster, names).await?;
            (size.saturating_sub(names.len()), Vec::new())
        }
    };
    let pools = context.api(&cluster.id().namespace);
    if !resize(&pools, &pool.name_any(), stored, new_size, &domains).await? {
        if let Change::Shrink(names) | Change::RemoveFailed(names) = change {
            // A later shrink would otherwise take them, though they may be busy by then.
            let unmarked =
                json!({ annotation::DELETE_MACHINE: null, annotation::MAX_POD_GRACE_PERIOD: null });
            annotate(context, cluster, names, unmarked).await?;
        }
        return Ok(());
    }

    let object = pool.object_ref(&());
    match change {
        Change::Grow(domains) => {
            let note = format!("machines added for pending pods: {}", domains.len());
            context.event(&object, "ScaledUp", &note).await;
        }
        Change::Shrink(names) => {
            let note = format!("underused: {}", names.join(", "));
            context.event(&object, "ScaledDown", &note).await;
        }
        Change::RemoveFailed(names) => {
            let names = names.join(", ");
            let note = format!("{names} did not come up, so other pools are tried for a while");
            context.warning(&object, "ScaleUpFailed", &note).await;
        }
    }
    Ok(())
}

async fn mark_for_deletion(
    context: &Context,
    cluster: &HostedCluster,
    names: &[String],
) -> kube::Result<()> {
    let grace = cluster.spec.autoscaling.as_ref().and_then(|spec| spec.max_pod_grace_period);
    let annotations = json!({
        annotation::DELETE_MACHINE: "true",
        annotation::MAX_POD_GRACE_PERIOD: grace.map(|seconds| seconds.to_string()),
    });
    annotate(context, cluster, names, annotations).await
}

async fn annotate(
    context: &Context,
    cluster: &HostedCluster,
    names: &[String],
    annotations: Value,
) -> kube::Result<()> {
    let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
    let machines = context.api::<Machine>(&cluster.id().control_plane_namespace());
    for name in names {
        machines.patch(name, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
