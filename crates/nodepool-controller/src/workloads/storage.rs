//! Keeps a storage driver's credentials and endpoint in the cluster, for as long as its owner asks.

use std::fmt::Debug;

use hangar_blueprint::{DIGEST, Manifest, inputs::Reference, yaml::text};
use hangar_cloud::{DriverConfig, DriverLogin, DriverSetup};
use hangar_controller_kit::guest::{Guest, with_deadline};
use hangar_controller_kit::{ConditionUpdate, delete};
use hangar_crds::{
    HostedCluster, conditions::cluster::STORAGE_DRIVER_CONFIGURED, hosted_cluster::SourceKind,
    names::ClusterId,
};
use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{ConfigMap, Namespace, Secret},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use serde::de::DeserializeOwned;

use super::{PartStatus, Watches, WorkloadReconciler};
use crate::Error;

const LABEL: &str = "hangar.dev/storage-driver";

impl WorkloadReconciler {
    pub(super) async fn configure_storage(
        &self,
        cluster: &HostedCluster,
        guest: &Guest<Watches>,
    ) -> Result<PartStatus, Error> {
        let update =
            match (&cluster.spec.storage_driver, cluster.condition(STORAGE_DRIVER_CONFIGURED)) {
                (None, None) => None,
                (None, Some(_)) => {
                    with_deadline(withdraw::<Secret>(&guest.client())).await??;
                    with_deadline(withdraw::<ConfigMap>(&guest.client())).await??;
                    None
                }
                // The condition is written first, so that a crash cannot leave credentials that
                // nothing would remove.
                (Some(_), None) => Some(ConditionUpdate::unknown("starting")),
                (Some(driver), Some(_)) => {
                    let setup = self.setup(cluster, &driver.credentials_secret.name).await?;
                    let place =
                        format!("the Secret {}/{} is current", setup.namespace, setup.secret.name);
                    with_deadline(apply(guest, &cluster.id(), setup)).await??;
                    Some(ConditionUpdate::as_expected(true, place))
                }
            };
        Ok(PartStatus { update, next: None })
    }

    async fn setup(&self, cluster: &HostedCluster, name: &str) -> Result<DriverSetup, Error> {
        let shared = &self.shared;
        let id = cluster.id();
        let reference = Reference { kind: SourceKind::Secret, name: name.into() };
        let found =
            shared.context.read(&id.namespace, [reference.clone()]).await?.remove(&reference);
        let missing = format!("waiting for the {reference}: create it beside the cluster");
        let keys = found.ok_or_else(|| hangar_cloud::Error::invalid(missing))?;
        let keys = keys.into_iter().map(|(key, value)| (key, text(&value))).collect();
        // The stored account's endpoint is where the machines are, whatever the spec has come to say.
        let open = shared.account(&id).await?;
        let provider = shared.provider(cluster.spec.platform.kind)?;
        Ok(provider.storage_driver(open.account(), &DriverLogin { name: name.into(), keys })?)
    }
}

async fn apply(guest: &Guest<Watches>, id: &ClusterId, setup: DriverSetup) -> Result<(), Error> {
    // Made and then left alone, since the driver's own manifests may hold it too.
    let namespaces = Api::<Namespace>::all(guest.client());
    if namespaces.get_metadata_opt(setup.namespace).await?.is_none() {
        let metadata = ObjectMeta { name: Some(setup.namespace.into()), ..ObjectMeta::default() };
        namespaces
            .create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() })
            .await?;
    }
    for manifest in manifests(id, setup) {
        // Two manifests for one object would overwrite each other for ever.
        let api = guest.applier.api(&manifest.resource, manifest.namespace.as_deref());
        let live = api.get_metadata_opt(&manifest.name).await?;
        if live.is_some_and(|live| {
            live.annotations().contains_key(DIGEST) && !live.labels().contains_key(LABEL)
        }) {
            let kind = &manifest.resource.kind;
            let name = &manifest.name;
            let clash = format!("the {kind} {name} is among spec.customManifests: remove it there");
            return Err(hangar_cloud::Error::invalid(clash).into());
        }
        guest.applier.apply(&manifest).await?;
    }
    Ok(())
}

fn manifests(
    id: &ClusterId,
    DriverSetup { namespace, secret, config_map }: DriverSetup,
) -> Vec<Manifest> {
    let named = |name: &str| ObjectMeta {
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        labels: Some([(LABEL.into(), "true".into())].into()),
        ..ObjectMeta::default()
    };
    let data = secret.data.into_iter().map(|(key, value)| (key, ByteString(value.into())));
    let secret =
        Secret { metadata: named(secret.name), data: Some(data.collect()), ..Secret::default() };
    let config_map = config_map.map(|DriverConfig { name, data }| {
        Manifest::new(
            id,
            ConfigMap { metadata: named(name), data: Some(data), ..ConfigMap::default() },
        )
    });
    [Manifest::new(id, secret)].into_iter().chain(config_map).collect()
}

async fn withdraw<K>(client: &Client) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned,
{
    for object in
        Api::<K>::all(client.clone()).list_metadata(&ListParams::default().labels(LABEL)).await?
    {
        let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
        delete(&api, &object.name_any()).await?;
    }
    Ok(())
}
