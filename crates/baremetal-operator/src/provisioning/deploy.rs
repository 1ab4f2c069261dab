//! Deploys and removes the host controller.

use std::{collections::BTreeMap, fmt::Debug};

use hangar_blueprint::{DIGEST, digest};
use hangar_controller_kit::{contains, delete};
use hangar_crds::{Provisioning, names::label};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{Pod, PodTemplate, Secret, Service},
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::provisioning::{
    Error, NAME, Operator, TEMPLATE, credentials,
    manifests::{self, Manifests, POD_SELECTOR},
    status::{self, State},
};

const NO_ADDRESS: &str = "the Service host-controller waits for a load balancer's address: where \
                          the hub has no load balancers, set spec.externalIPs";

impl Operator {
    pub(super) async fn deploy(
        &self,
        provisioning: &Provisioning,
        now: Timestamp,
    ) -> Result<State, Error> {
        let manifests =
            Manifests { provisioning, namespace: self.context.client.default_namespace() };
        let service = manifests.service(&self.options.service_annotations);
        let service = self.apply(service).await?;
        let hosts = manifests.media_hosts(&service);
        if hosts.is_empty() {
            return Ok(State::Syncing(NO_ADDRESS.into()));
        }

        let credentials = digest(&self.ensure_credentials(&hosts, now).await?);
        let template = self.api::<PodTemplate>().get_opt(TEMPLATE).await?;
        let deployment =
            template.and_then(|it| manifests.deployment(it.template?, &hosts, credentials));
        let deployment = self.apply(deployment.ok_or(Error::NoTemplate)?).await?;

        let pods = self.api::<Pod>().list(&ListParams::default().labels(POD_SELECTOR)).await?;
        Ok(status::of_rollout(&deployment, &pods.items, &hosts))
    }

    /// The Secret stays, so that agents at work can carry on under the next Provisioning.
    pub(super) async fn remove(&self) -> Result<(), Error> {
        self.remove_one::<Deployment>().await?;
        self.remove_one::<Service>().await
    }

    pub(super) async fn ready_replicas(&self) -> Result<i32, Error> {
        let deployment = self.api::<Deployment>().get_opt(NAME).await?;
        Ok(deployment.and_then(|it| it.status?.ready_replicas).unwrap_or(0))
    }

    async fn ensure_credentials(
        &self,
        hosts: &[String],
        now: Timestamp,
    ) -> Result<BTreeMap<String, ByteString>, Error> {
        let api = self.api::<Secret>();
        let params = PostParams::default();
        let found = api.get_opt(NAME).await?;
        let mut secret = found
            .unwrap_or_else(|| Secret { metadata: manifests::metadata(), ..Secret::default() });
        let stored = secret.data.take().unwrap_or_default();
        let files = credentials::ensure(&stored, hosts, now)?;
        if files != stored {
            secret.data = Some(files.clone());
            match secret.resource_version() {
                Some(_) => api.replace(NAME, &params, &secret).await?,
                None => api.create(&params, &secret).await?,
            };
            tracing::info!(?hosts, "issued the host controller's certificate");
        }
        Ok(files)
    }

    /// Writes only if the object differs from its manifest, and returns the live object.
    async fn apply<K: Namespaced + Serialize>(&self, mut object: K) -> Result<K, Error> {
        // A field that was removed from the manifest shows only as a change of its digest.
        let checksum = digest(&object);
        object.annotations_mut().insert(DIGEST.into(), checksum);
        let api = self.api::<K>();
        let manifest = json!(object);
        if let Some(live) = api.get_opt(NAME).await?.filter(|it| contains(&json!(it), &manifest)) {
            return Ok(live);
        }
        tracing::info!(kind = %K::kind(&()), "applying");
        let params = PatchParams::apply(label::HANGAR).force().validation_strict();
        Ok(api.patch(NAME, &params, &Patch::Apply(manifest)).await?)
    }

    async fn remove_one<K: Namespaced>(&self) -> Result<(), Error> {
        let api = self.api::<K>();
        if api.get_opt(NAME).await?.is_some_and(|it| it.meta().deletion_timestamp.is_none()) {
            delete(&api, NAME).await?;
        }
        Ok(())
    }

    fn api<K: Namespaced>(&self) -> Api<K> {
        Api::default_namespaced(self.context.client.clone())
    }
}

trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
{
}
