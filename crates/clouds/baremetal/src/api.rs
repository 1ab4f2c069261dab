//! The Kubernetes calls that pools make in the hosts' namespace. Every read is fresh.

use std::{fmt::Debug, time::Duration};

use hangar_cloud::{Error, ErrorClass};
use hangar_controller_kit::explain;
use hangar_crds::BareMetalHost;
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    serde::de::DeserializeOwned,
};
use kube::{
    Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams},
    core::DeserializeGuard,
};
use serde_json::Value;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 500;

pub(crate) struct Api {
    pub(crate) client: Client,
    pub(crate) namespace: String,
}

impl Api {
    /// The hosts with these labels, or None where there is no such API.
    pub(crate) async fn hosts(
        &self,
        labels: &str,
    ) -> Result<Option<Vec<DeserializeGuard<BareMetalHost>>>, Error> {
        let listed = list(self.of(), labels).await;
        // A 404 may be a proxy's, so only API discovery proves that the API is absent.
        if listed.is_err() && !self.serves_hosts().await.unwrap_or(true) {
            return Ok(None);
        }
        listed.map(Some)
    }

    async fn serves_hosts(&self) -> Result<bool, Error> {
        let groups = call(self.client.list_api_groups()).await?.groups;
        Ok(groups.is_empty() || groups.iter().any(|group| group.name == BareMetalHost::group(&())))
    }

    /// Fails if the host has changed since it was read, so no other claim is ever overwritten.
    pub(crate) async fn change(
        &self,
        host: &BareMetalHost,
        mut patch: Value,
    ) -> Result<BareMetalHost, Error> {
        if let Some(metadata) = patch.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.insert("resourceVersion".into(), host.resource_version().into());
        }
        call(self.of().patch(&host.name_any(), &PatchParams::default(), &Patch::Merge(patch))).await
    }

    pub(crate) async fn store(&self, secret: &Secret) -> Result<(), Error> {
        let secrets = self.of::<Secret>();
        let create = async {
            match secrets.create(&Default::default(), secret).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        call(create).await
    }

    pub(crate) async fn delete_secrets(&self, labels: &str) -> Result<(), Error> {
        let secrets = self.of::<Secret>();
        for secret in list(secrets.clone(), labels).await? {
            call(secrets.delete(&secret.name_any(), &Default::default())).await?;
        }
        Ok(())
    }

    pub(crate) async fn namespace(&self) -> Result<Option<ObjectMeta>, Error> {
        let namespaces = kube::Api::<Namespace>::all(self.client.clone());
        Ok(call(namespaces.get_opt(&self.namespace)).await?.map(|found| found.metadata))
    }

    fn of<K>(&self) -> kube::Api<K>
    where
        K: Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
    {
        kube::Api::namespaced(self.client.clone(), &self.namespace)
    }
}

async fn list<K>(api: kube::Api<K>, labels: &str) -> Result<Vec<K>, Error>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let mut params = ListParams::default().labels(labels).limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let page = call(api.list(&params)).await?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(outcome) => outcome.map_err(classify),
        Err(_) => Err(Error::transient("the management cluster did not answer in time")),
    }
}

fn classify(error: kube::Error) -> Error {
    let kube::Error::Api(status) = &error else {
        return Error::transient(format!("the management cluster: {}", explain(&error)));
    };
    let class = match status.code {
        429 => ErrorClass::Throttled,
        403 if status.message.contains("denied the request") => ErrorClass::Invalid,
        401 | 403 => ErrorClass::Auth,
        400 | 413 | 422 => ErrorClass::Invalid,
        _ => ErrorClass::Transient,
    };
    // An API server's reason is one word. Any other answer may be a whole page, so it is not quoted.
    let words = if status.reason.contains(' ') { "" } else { &status.message };
    Error::new(class, format!("the management cluster answered {} {words}", status.code).trim_end())
}
