//! The management cluster, with the user's own kubeconfig and rights.

use std::{
    env,
    fmt::Debug,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use hangar_crds::{HostedCluster, NodePool, names::ClusterId};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    check::{check_name, suggestion},
    output,
};

const DEFAULT_NAMESPACE: &str = "clusters";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 500;

#[derive(Args, Default)]
#[command(next_help_heading = "Management cluster", next_display_order = 900)]
pub(crate) struct Target {
    /// The HostedCluster's namespace [default: clusters]
    #[arg(long, short, global = true, value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// The kubeconfig's context to use.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The management cluster's kubeconfig. Without one, the same as kubectl's.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// Parses `--namespace`. An empty one, as from an unset variable in a script, must not mean another
/// namespace or all of them.
fn namespace(text: &str) -> Result<String, &'static str> {
    let is_label = text.len() <= 63 && !text.contains('.') && check_name(text).is_ok();
    is_label
        .then(|| text.into())
        .ok_or("write 1 to 63 lower-case letters and digits, with - between")
}

#[derive(Clone)]
pub(crate) struct Management {
    pub(crate) client: Client,
    /// The API server's host and port.
    pub(crate) server: String,
}

pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Kind for K {}

impl Target {
    pub(crate) fn in_file(kubeconfig: &Path) -> Self {
        Self { kubeconfig: Some(kubeconfig.into()), ..Self::default() }
    }

    pub(crate) fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub(crate) fn cluster(&self, name: &str) -> ClusterId {
        ClusterId::new(self.namespace(), name)
    }

    pub(crate) async fn connect(&self) -> Result<Management> {
        let config = self.config().await;
        let config = config.context("no management cluster: set KUBECONFIG or --kubeconfig")?;
        let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let server = authority.rsplit('@').next().unwrap_or_default().into();
        Ok(Management { client: config.try_into()?, server })
    }

    async fn config(&self) -> Result<Config> {
        let read = self.kubeconfig.as_ref().map_or_else(default_kubeconfig, Kubeconfig::read_from);
        let file = match read {
            Ok(file) => file,
            // The parser's error quotes the lines around the fault, which can hold a credential.
            Err(KubeconfigError::Parse(_)) => {
                bail!("the kubeconfig is malformed: `kubectl config view` says where")
            }
            // As with kubectl, a pod that has no kubeconfig uses its service account.
            Err(error) if self.kubeconfig.is_none() && self.context.is_none() => {
                return Config::incluster().map_err(|_| anyhow!("{error}"));
            }
            Err(error) => bail!("{error}"),
        };
        let known = || file.contexts.iter().map(|context| context.name.as_str());
        if let Some(name) = self.context.as_deref().filter(|&name| known().all(|k| k != name)) {
            bail!("the kubeconfig has no context {name}{}", suggestion(name, known()));
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(Config::from_custom_kubeconfig(file, &options).await?)
    }
}

/// As kubectl does, it passes over files in `KUBECONFIG` that do not exist.
fn default_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files =
        env::split_paths(&listed).filter(|path| path.exists()).map(Kubeconfig::read_from);
    let first = files.next().unwrap_or_else(Kubeconfig::read)?;
    files.try_fold(first, |merged, next| merged.merge(next?))
}

impl Management {
    pub(crate) fn api<K: Kind<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub(crate) fn all<K: Kind>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The API and the object for a manifest. It works for Hangar's kinds and Kubernetes' own,
    /// whose plurals are regular.
    pub(crate) fn dynamic(
        &self,
        manifest: Value,
        namespace: &str,
    ) -> Result<(Api<DynamicObject>, DynamicObject)> {
        let object: DynamicObject = serde_json::from_value(manifest)?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("it has no kind")?)?;
        let resource = ApiResource::from_gvk(&kind);
        Ok((Api::namespaced_with(self.client.clone(), namespace, &resource), object))
    }

    /// Gets an object that must exist. If it does not, the error suggests the nearest name.
    pub(crate) async fn existing<K>(&self, namespace: &str, name: &str) -> Result<K>
    where
        K: Kind<Scope = NamespaceResourceScope>,
    {
        let api = self.api::<K>(namespace);
        if let Some(found) = call(api.get_opt(name)).await? {
            return Ok(found);
        }
        let others = optional(list(&api, "").await)?.unwrap_or_default();
        let names: Vec<_> = others.iter().map(ResourceExt::name_any).collect();
        let hint = suggestion(name, names.iter().map(String::as_str));
        bail!("no {} {name} in {namespace}: check --name and --namespace{hint}", K::kind(&()))
    }

    pub(crate) async fn patch<K>(&self, namespace: &str, name: &str, patch: &Value) -> Result<()>
    where
        K: Kind<Scope = NamespaceResourceScope>,
    {
        let parameters = PatchParams { field_manager: Some("hcp".into()), ..Default::default() };
        call(self.api::<K>(namespace).patch(name, &parameters, &Patch::Merge(patch))).await?;
        output::progress(format!("{}/{name} patched", K::kind(&()).to_lowercase()));
        Ok(())
    }

    /// Dry-runs a patch, and returns what [`Self::patch`] would store.
    pub(crate) async fn dry_run_patch<K>(
        &self,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<K>
    where
        K: Kind<Scope = NamespaceResourceScope>,
    {
        let parameters = PatchParams::default().dry_run();
        call(self.api::<K>(namespace).patch(name, &parameters, &Patch::Merge(patch))).await
    }

    pub(crate) async fn annotate(
        &self,
        id: &ClusterId,
        key: &str,
        value: Option<&str>,
    ) -> Result<()> {
        let patch = json!({ "metadata": { "annotations": { key: value } } });
        self.patch::<HostedCluster>(&id.namespace, &id.name, &patch).await
    }

    pub(crate) async fn cluster(&self, id: &ClusterId) -> Result<HostedCluster> {
        self.existing(&id.namespace, &id.name).await
    }

    pub(crate) async fn pools(&self, cluster: &ClusterId) -> Result<Vec<NodePool>> {
        let mut pools = list(&self.api::<NodePool>(&cluster.namespace), "").await?;
        pools.retain(|pool| pool.spec.cluster_name == cluster.name);
        Ok(pools)
    }

    /// The objects that Hangar has created for a cluster in its control plane namespace.
    pub(crate) async fn control_plane_objects<K>(&self, cluster: &ClusterId) -> Result<Vec<K>>
    where
        K: Kind<Scope = NamespaceResourceScope>,
    {
        list(&self.api(&cluster.control_plane_namespace()), &cluster.selector()).await
    }
}

/// An error status from the API server.
#[derive(Debug)]
pub(crate) struct ApiError {
    pub(crate) code: u16,
    pub(crate) message: String,
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

/// Makes one request, with a timeout and an error that a person can read.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    match outcome.map_err(|_| anyhow!("the management cluster did not answer"))? {
        Ok(answer) => Ok(answer),
        Err(kube::Error::Api(status)) if status.message.contains("404 page not found") => {
            bail!("Hangar is not installed on this management cluster: check --context")
        }
        Err(kube::Error::Api(status)) if status.code == 401 => {
            bail!("the management cluster does not accept your login: renew it, as for kubectl")
        }
        Err(kube::Error::Api(status)) => {
            bail!(ApiError { code: status.code, message: status.message })
        }
        Err(other) => bail!("cannot use the management cluster: {}", anyhow!(other).root_cause()),
    }
}

/// Turns 403 Forbidden into None. A tenant often has no rights outside its own namespace.
pub(crate) fn optional<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if has_status(&error, 403) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn has_status(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|api_error| api_error.code == code)
}

/// Lists every object that matches `labels`, a page at a time.
pub(crate) async fn list<K>(api: &Api<K>, labels: &str) -> Result<Vec<K>>
where
    K: Clone + Debug + DeserializeOwned,
{
    let mut parameters = ListParams::default().labels(labels).limit(PAGE_SIZE);
    let mut all = Vec::new();
    loop {
        let page = call(api.list(&parameters)).await?;
        all.extend(page.items);
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(all);
        }
    }
}
