//! Runs the operator on two queues: one while there is a Provisioning, and one while there is none.
//!
//! A queue reconciles only objects that exist. But without a Provisioning, the host controller must
//! still be removed and the ClusterOperator written, also after a restart. So the second queue is
//! over the Provisioning's CRD, which is there before this starts.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hangar_controller_kit::{
    Action, Cache, Key, ListWatch, Queue, QueueHandle, Reconciler, Reflected, Trigger,
};
use hangar_crds::{Provisioning, provisioning};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{Pod, PodTemplate, Secret, Service},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, CustomResourceExt, Resource, ResourceExt, core::PartialObjectMeta};
use serde::de::DeserializeOwned;

use crate::provisioning::{Error, NAME, Operator, TEMPLATE, manifests::POD_SELECTOR};

/// For what no watch reports: the hub's platform, the ClusterOperator, and the passing of time.
const RESYNC_INTERVAL: Duration = Duration::from_secs(120);

type Crd = PartialObjectMeta<CustomResourceDefinition>;

struct ProvisioningReconciler(Arc<Operator>);

struct CleanupReconciler {
    operator: Arc<Operator>,
    provisionings: QueueHandle<Provisioning>,
}

#[derive(Clone)]
struct Handles {
    provisionings: QueueHandle<Provisioning>,
    cleanup: QueueHandle<Crd>,
}

/// Runs until shutdown.
pub(super) async fn run(operator: Operator) {
    let context = operator.context.clone();
    let provisionings = Reflected::<Provisioning>::default();
    let (queue, handle) = Queue::over(&provisionings);
    let (cleanup_queue, cleanup) = Queue::<Crd>::new();
    let handles = Handles { provisionings: handle.clone(), cleanup };

    let dependents = watch_dependents(&context.client, &handles);
    let provisionings = provisionings.fill(
        ListWatch::from(operator.provisionings()).named(provisioning::NAME),
        // Nothing reads the labels, so changing one should not end a back-off.
        |provisioning| provisioning.metadata.labels = None,
        move |_, old, new| {
            handles.enqueue(Trigger::between(old.map(Resource::meta), new.map(Resource::meta)));
        },
    );
    // No change that follows the first reconcile may go unseen.
    let synced = async {
        provisionings.synced().await;
        join_all(dependents.iter().map(|cache| cache.synced())).await;
    };
    if context.shutdown.run_until_cancelled(synced).await.is_none() {
        return;
    }

    let operator = Arc::new(operator);
    let cleanup = CleanupReconciler { operator: Arc::clone(&operator), provisionings: handle };
    tokio::join!(
        queue.run("provisioning", ProvisioningReconciler(operator), context.clone()),
        cleanup_queue.run("provisioning-cleanup", cleanup, context.clone()),
    );
}

impl Reconciler for ProvisioningReconciler {
    type Object = Provisioning;
    type Error = Error;

    async fn reconcile(&self, _: &Provisioning) -> Result<Action, Error> {
        self.0.reconcile().await?;
        Ok(Action::requeue(RESYNC_INTERVAL))
    }

    async fn report_timeout(&self, _: &Provisioning) -> Result<(), Error> {
        self.0.report_timeout().await
    }
}

impl Reconciler for CleanupReconciler {
    type Object = Crd;
    type Error = Error;

    fn select(all: ListWatch<Crd>) -> ListWatch<Crd> {
        all.named(Provisioning::crd_name())
    }

    async fn reconcile(&self, _: &Crd) -> Result<Action, Error> {
        if self.provisionings.contains("", provisioning::NAME) {
            return Ok(Action::await_change());
        }
        self.operator.reconcile().await?;
        Ok(Action::requeue(RESYNC_INTERVAL))
    }

    async fn report_timeout(&self, _: &Crd) -> Result<(), Error> {
        self.operator.report_timeout().await
    }
}

impl Handles {
    fn enqueue(&self, trigger: Trigger) {
        self.provisionings.with_trigger(trigger).enqueue("", provisioning::NAME);
        if !self.provisionings.contains("", provisioning::NAME) {
            self.cleanup.with_trigger(trigger).enqueue("", Provisioning::crd_name());
        }
    }
}

/// Watches the chart's PodTemplate and what is deployed. RBAC allows most of these only by name.
fn watch_dependents(client: &Client, handles: &Handles) -> [Cache<String>; 5] {
    [
        watch(local::<PodTemplate>(client).named(TEMPLATE), handles),
        watch(local::<Deployment>(client).named(NAME), handles),
        watch(local::<Service>(client).named(NAME), handles),
        watch(local::<Secret>(client).named(NAME), handles),
        watch(local::<Pod>(client).labelled(POD_SELECTOR), handles),
    ]
}

/// The objects in Hangar's own namespace.
fn local<K>(client: &Client) -> ListWatch<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    Api::<K>::default_namespaced(client.clone()).into()
}

fn watch<K>(source: ListWatch<K>, handles: &Handles) -> Cache<String>
where
    K: Resource + DeserializeOwned + 'static,
{
    let handles = handles.clone();
    let changed = move |_: &Key, _: &String| handles.enqueue(Trigger::Change);
    Cache::watch(source, |object: K| object.resource_version(), changed)
}
