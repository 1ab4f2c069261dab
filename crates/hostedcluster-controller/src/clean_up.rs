//! Deletes a cluster's load balancers and volumes, while what removes them from the cloud still runs.

use std::{fmt::Debug, time::Duration};

use futures::{TryStreamExt, future::ready};
use hangar_blueprint::{access::Access, inputs::NodeInputs};
use hangar_controller_kit::guest::with_deadline;
use hangar_controller_kit::{ConditionUpdate, Lister, delete};
use hangar_crds::{
    HostedCluster,
    conditions::{cluster::CLOUD_RESOURCES_DESTROYED, reason},
};
use hangar_validation::{Network, cleanup_timeout};
use jiff::Timestamp;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        admissionregistration::v1::ValidatingWebhookConfiguration,
        core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Error, guests::GuestConnections, observe::Observer};

/// The clean-up polls, since a cluster that is being deleted is not worth four more watches.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_secs(2);
const UNREACHABLE: &str = "ClusterUnreachable";
const UNSEEN: &str = "any load balancers and volumes that its workloads made";
const BLOCKING_WEBHOOK: &str = "hangar-cluster-is-being-deleted";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// How many objects a message names.
const MAX_NAMED: usize = 12;

/// Takes a step, and returns the CloudResourcesDestroyed condition. Until the clean-up is over, its
/// message lists what was last seen to be left.
pub(crate) async fn clean_up(
    observer: &Observer,
    guests: &GuestConnections,
    cluster: &HostedCluster,
    now: Timestamp,
) -> ConditionUpdate {
    let left = sweep_guest(observer, guests, cluster).await;
    let left = left.inspect_err(|error| tracing::warn!(%error, "cannot clean up")).ok();
    let condition = condition_for(cluster, left, now);
    if condition.reason == reason::GAVE_UP {
        observer
            .context
            .warning(&cluster.object_ref(&()), "CleanUpAbandoned", &condition.message)
            .await;
    }
    condition
}

async fn sweep_guest(
    observer: &Observer,
    guests: &GuestConnections,
    cluster: &HostedCluster,
) -> Result<Vec<String>, Error> {
    let id = cluster.id();
    let is_own = observer.namespace(&id).await?.is_some_and(|namespace| namespace.is_for(&id));
    let stored = if is_own { observer.record(&id).await? } else { None };
    let record = stored.map(|stored| stored.record).filter(|record| record.etcd_bootstrapped);
    let access = record.and_then(|record| Access::new(&record, &NodeInputs::default()));
    match access.zip(Network::parse(&cluster.spec.networking).ok()) {
        Some((access, network)) => {
            let guest = guests.connect(&id, network.api_port, &access)?;
            let lister = Lister::new(guest.budget());
            Ok(with_deadline(sweep(&guest.client(), &lister)).await??)
        }
        None if cluster.completed_version().is_none() => Ok(Vec::new()),
        None => Err(Error::Unfinished("there is no way into the cluster any more".into())),
    }
}

/// `left` is none if the cluster could not be asked.
fn condition_for(
    cluster: &HostedCluster,
    left: Option<Vec<String>>,
    now: Timestamp,
) -> ConditionUpdate {
    let earlier = cluster.condition(CLOUD_RESOURCES_DESTROYED);
    let (cause, left) = match left {
        Some(left) if left.is_empty() => {
            return ConditionUpdate::as_expected(true, "no load balancer or volume is left");
        }
        Some(left) => (reason::DELETING, shortened(left)),
        None => (UNREACHABLE, earlier.map_or(UNSEEN, |reported| &reported.message).into()),
    };
    // The timeout runs from the first attempt and not from the deletion, so that none of it is
    // spent while Hangar is down.
    let started = earlier
        .and_then(|reported| reported.last_transition_time.as_ref())
        .map_or(now, |time| time.0);
    let timeout = cleanup_timeout(cluster);
    if now.duration_since(started).unsigned_abs() < timeout {
        return ConditionUpdate::new(false, cause, left);
    }
    let why = if cause == UNREACHABLE { " on a cluster that cannot be reached" } else { "" };
    let message =
        format!("gave up after {timeout:?}{why}: look in the cloud for what is left of {left}");
    ConditionUpdate::new(false, reason::GAVE_UP, message)
}

pub(crate) fn describe(condition: &ConditionUpdate) -> String {
    match condition.reason {
        reason::DELETING => format!("waiting for {}", condition.message),
        UNREACHABLE => format!("waiting for the cluster's API, to delete {}", condition.message),
        _ => condition.message.clone(),
    }
}

pub(crate) fn shortened(mut left: Vec<String>) -> String {
    if left.len() > MAX_NAMED {
        let others = left.split_off(MAX_NAMED).len();
        left.push(format!("and {others} more"));
    }
    left.join(", ")
}

/// Deletes the load balancers and PVCs, and names what is still there.
async fn sweep(client: &Client, lister: &Lister) -> kube::Result<Vec<String>> {
    if let Some(why) = refusal(block_creation(client).await)? {
        tracing::warn!(why, "what the clean-up deletes can be made again");
    }
    let is_balanced =
        |s: &Service| s.spec.as_ref().is_some_and(|s| s.type_.as_deref() == Some("LoadBalancer"));
    let mut left = delete_where(client, lister, is_balanced).await?;
    let pvcs = delete_where(client, lister, |_: &PersistentVolumeClaim| true).await?;
    if !pvcs.is_empty() {
        // A PVC is not removed while a scheduled pod uses it.
        delete_where(client, lister, mounts_a_pvc).await?;
    }
    left.extend(pvcs);
    let volumes = select(client, lister, is_to_be_reclaimed)
        .await?
        .into_iter()
        .filter_map(|volume| volume.name);
    left.extend(volumes.map(|name| format!("PersistentVolume {name}")));
    Ok(left)
}

/// StatefulSets and GitOps agents would recreate what is deleted. This webhook has no server and
/// fails closed, so it refuses every new PVC and Service.
async fn block_creation(client: &Client) -> kube::Result<()> {
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["persistentvolumeclaims", "services"],
    });
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": BLOCKING_WEBHOOK },
        "webhooks": [{
            "name": "cluster-is-being-deleted.hangar.dev",
            "clientConfig": { "service": { "namespace": "kube-system", "name": BLOCKING_WEBHOOK } },
            "rules": [rule],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    });
    let webhooks = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    webhooks
        .patch(BLOCKING_WEBHOOK, &PatchParams::apply("hangar").force(), &Patch::Apply(webhook))
        .await
        .map(drop)
}

fn mounts_a_pvc(pod: &Pod) -> bool {
    let mut volumes = pod
        .spec
        .iter()
        .filter(|spec| spec.node_name.is_some())
        .flat_map(|s| s.volumes.iter().flatten());
    volumes.any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some())
}

/// A volume is left alone if its reclaim policy retains it, or if no driver provisioned it.
fn is_to_be_reclaimed(volume: &PersistentVolume) -> bool {
    let policy =
        volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    policy == Some("Delete") && volume.annotations().contains_key(PROVISIONED_BY)
}

async fn delete_where<K>(
    client: &Client,
    lister: &Lister,
    should_delete: fn(&K) -> bool,
) -> kube::Result<Vec<String>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    let mut found = Vec::new();
    for object in select(client, lister, should_delete).await? {
        let namespace = object.namespace.unwrap_or_default();
        let name = object.name.unwrap_or_default();
        let mut named = format!("{} {namespace}/{name}", K::kind(&()));
        let api = Api::<K>::namespaced(client.clone(), &namespace);
        if object.deletion_timestamp.is_none()
            && let Some(why) = refusal(delete(&api, &name).await)?
        {
            named = format!("{named} (refused: {why:.200})");
        }
        found.push(named);
    }
    Ok(found)
}

/// One of the cluster's webhooks may refuse one call, which must not keep the others from being made.
pub(crate) fn refusal<T>(outcome: kube::Result<T>) -> kube::Result<Option<String>> {
    match outcome {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) => Ok(Some(status.message)),
        Err(unreachable) => Err(unreachable),
    }
}

async fn select<K>(
    client: &Client,
    lister: &Lister,
    is_wanted: fn(&K) -> bool,
) -> kube::Result<Vec<ObjectMeta>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let identity = |object: K| ObjectMeta {
        namespace: object.namespace(),
        name: Some(object.name_any()),
        deletion_timestamp: object.meta().deletion_timestamp.clone(),
        ..ObjectMeta::default()
    };
    let all = lister.paged(Api::<K>::all(client.clone()), ListParams::default());
    all.try_filter(|object| ready(is_wanted(object))).map_ok(identity).try_collect().await
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::samples::{NOW, cluster};

    #[test]
    fn what_was_last_seen_is_named_when_the_time_is_up() {
        let mut cluster = cluster(json!({}));
        assert_eq!(
            condition_for(&cluster, None, NOW),
            ConditionUpdate::new(false, UNREACHABLE, UNSEEN)
        );
        let condition = json!({
            "type": CLOUD_RESOURCES_DESTROYED,
            "status": "False",
            "message": "PersistentVolume pvc-1",
            "lastTransitionTime": NOW,
        });
        cluster.status = serde_json::from_value(json!({ "conditions": [condition] })).unwrap();
        let after =
            |minutes, left| condition_for(&cluster, left, NOW + SignedDuration::from_mins(minutes));

        assert_eq!(
            after(9, None),
            ConditionUpdate::new(false, UNREACHABLE, "PersistentVolume pvc-1")
        );
        let given_up = after(10, None);
        assert_eq!(given_up.reason, reason::GAVE_UP);
        assert!(
            given_up.message.ends_with("what is left of PersistentVolume pvc-1"),
            "{given_up:?}"
        );
        assert!(after(10, Some(Vec::new())).is_true());
    }
}
