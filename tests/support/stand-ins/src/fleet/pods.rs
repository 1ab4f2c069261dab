//! Plays the management cluster's controllers and kubelets, for single-replica control planes.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, future::ready, stream};
use hangar_blueprint::{
    component::EtcdMember,
    control_plane::VERSION,
    record::{self, Record},
};
use hangar_crds::names::{ClusterId, label};
use hangar_lab::clouds::merged;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Event, Namespace, PersistentVolumeClaim, Pod, Secret, ServiceAccount},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Guest, Guests, objects::text};

const AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_millis(100);
const CLAIM: &str = "data-etcd-0";

struct Plane<'a> {
    client: &'a Client,
    namespace: &'a str,
    guest: &'a Guest,
}

pub(super) async fn play(client: Client, guests: Guests) {
    let kinds = [kind::<Deployment>(), kind::<StatefulSet>(), kind::<Namespace>()];
    let changes = stream::select_all(kinds.map(|kind| changes(&client, kind).boxed()));
    let handle = async |(kind, object): (ApiResource, DynamicObject)| {
        let namespace = object.namespace().unwrap_or_else(|| object.name_any());
        let Some(guest) = guests.get(&namespace) else { return };
        let plane = Plane { client: &client, namespace: &namespace, guest };
        let outcome = match object.metadata.namespace {
            Some(_) => plane.run(&kind, &object).await,
            None => plane.finalize().await,
        };
        outcome.unwrap_or_else(|error| eprintln!("cannot play {namespace}: {error:#}"));
    };
    changes.for_each_concurrent(AT_ONCE, handle).await;
}

fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// Each generation of each workload, and the deletion of each namespace, once.
fn changes(
    client: &Client,
    kind: ApiResource,
) -> impl Stream<Item = (ApiResource, DynamicObject)> + use<> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
    let objects = watcher(api, watcher::Config::default().labels(label::MANAGED));
    let mut handled = HashMap::new();
    objects.default_backoff().applied_objects().filter_map(move |object| {
        let is_news = |object: &DynamicObject| {
            let metadata = &object.metadata;
            metadata.namespace.is_some() != metadata.deletion_timestamp.is_some()
                && handled.insert(object.uid(), metadata.generation) != Some(metadata.generation)
        };
        ready(object.ok().filter(is_news).map(|object| (kind.clone(), object)))
    })
}

impl Plane<'_> {
    /// Replaces the workload's pod with a ready one.
    async fn run(&self, kind: &ApiResource, workload: &DynamicObject) -> Result<()> {
        let (name, generation) = (workload.name_any(), workload.metadata.generation.unwrap_or(1));
        let mut pod = workload.data.pointer("/spec/template").context("no template")?.clone();
        let mut status = json!({
            "observedGeneration": generation,
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        });
        let earlier = ListParams::default().labels(&format!("{}={name}", label::COMPONENT));
        if generation > 1 {
            self.api::<Pod>().delete_collection(&DeleteParams::default(), &earlier).await?;
        }
        let mut pod_name = format!("{name}-{generation}");
        if name == "etcd" {
            let id = ClusterId::owner_of(&workload.metadata).context("no owner")?;
            self.guest.run_etcd(&self.record().await?, &EtcdMember::new(&id, 0)).await?;
            self.claim_volume(workload, &mut pod).await?;
            let revision = std::mem::replace(&mut pod_name, "etcd-0".into());
            let labels = json!({ "controller-revision-hash": revision });
            pod = merged(pod, json!({ "metadata": { "labels": labels } }));
            status = merged(status, json!({ "updateRevision": revision }));
        } else if name == "kube-apiserver" {
            let version = pod.pointer("/metadata/annotations").and_then(|all| all.get(VERSION));
            let version = version.and_then(Value::as_str).context("no version")?;
            self.guest.run_api(&self.record().await?, version).await?;
        }
        self.start(&pod_name, pod).await?;
        let workloads =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), self.namespace, kind);
        let status = Patch::Merge(json!({ "status": status }));
        Ok(workloads.patch_status(&name, &PatchParams::default(), &status).await.map(drop)?)
    }

    async fn claim_volume(&self, set: &DynamicObject, pod: &mut Value) -> Result<()> {
        let claim = set.data.pointer("/spec/volumeClaimTemplates/0").context("no claim")?.clone();
        let bound = json!({
            "metadata": { "labels": set.labels() },
            "spec": { "volumeName": self.namespace },
        });
        self.ensure::<PersistentVolumeClaim>(CLAIM, merged(claim, bound)).await?;
        let volumes = pod.pointer_mut("/spec/volumes").and_then(Value::as_array_mut);
        let volume = json!({ "name": "data", "persistentVolumeClaim": { "claimName": CLAIM } });
        volumes.context("no volumes")?.push(volume);
        Ok(())
    }

    async fn start(&self, name: &str, pod: Value) -> Result<()> {
        let container = json!({
            "name": text(&pod, "/spec/containers/0/name"),
            "image": text(&pod, "/spec/containers/0/image"),
            "ready": true, "started": true, "state": { "running": {} },
        });
        if self.api::<ServiceAccount>().get_opt("default").await?.is_none() {
            self.ensure::<ServiceAccount>("default", json!({})).await?;
        }
        self.ensure::<Pod>(name, pod).await?;
        let status = json!({ "phase": "Running", "podIP": self.guest.address, "containerStatuses": [container] });
        let status = Patch::Merge(json!({ "status": status }));
        Ok(self
            .api::<Pod>()
            .patch_status(name, &PatchParams::default(), &status)
            .await
            .map(drop)?)
    }

    /// Takes only what is not Hangar's out of a deleted namespace, so that a leak would show.
    async fn finalize(&self) -> Result<()> {
        let (all, now) = (ListParams::default(), DeleteParams::default());
        self.guest.stop();
        self.api::<Pod>().delete_collection(&now, &all).await?;
        if self.api::<PersistentVolumeClaim>().get_opt(CLAIM).await?.is_some() {
            let unprotected = Patch::Merge(json!({ "metadata": { "finalizers": null } }));
            self.api::<PersistentVolumeClaim>()
                .patch(CLAIM, &PatchParams::default(), &unprotected)
                .await?;
        }
        while !self.api::<Secret>().list_metadata(&all).await?.items.is_empty() {
            sleep(PAUSE).await;
        }
        self.api::<ServiceAccount>().delete_collection(&now, &all).await?;
        self.api::<Event>().delete_collection(&now, &all).await?;
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let namespace = Namespace { spec: None, ..namespaces.get(self.namespace).await? };
        let params = PostParams::default();
        Ok(namespaces
            .replace_subresource("finalize", self.namespace, &params, &namespace)
            .await
            .map(drop)?)
    }

    async fn record(&self) -> Result<Record> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), self.namespace);
        Ok(Record::from_secret(&secrets.get(record::SECRET).await?)?)
    }

    async fn ensure<K: Resource<DynamicType = ()>>(&self, name: &str, body: Value) -> Result<()> {
        let head =
            json!({ "apiVersion": "v1", "kind": K::kind(&()), "metadata": { "name": name } });
        let object = serde_json::from_value(merged(body, head))?;
        match self.api::<K>().create(&PostParams::default(), &object).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => Ok(created.map(drop)?),
        }
    }

    fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), self.namespace, &kind::<K>())
    }
}
