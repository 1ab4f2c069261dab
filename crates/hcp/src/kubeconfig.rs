//! `hcp create kubeconfig`

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hangar_crds::{HostedCluster, conditions::cluster::AVAILABLE, names::KUBECONFIG_KEY};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams, config::Kubeconfig};

const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct Options {
    /// The HostedCluster. Without one, each in the namespace gets a context of its own.
    #[arg(long)]
    name: Option<String>,
    /// The HostedCluster's namespace.
    #[arg(long, short, default_value = "clusters")]
    namespace: String,
    /// Connects through `kubectl -n <namespace>-<name> port-forward service/kube-apiserver 6443:https`.
    #[arg(long, requires = "name")]
    port_forward: bool,
}

pub(crate) async fn print(client: Client, options: Options) -> Result<()> {
    let config = tokio::time::timeout(DEADLINE, merged(client, &options)).await;
    let mut config = config.context("the management cluster did not answer")??;
    for cluster in config
        .clusters
        .iter_mut()
        .flat_map(|named| &mut named.cluster)
        .filter(|_| options.port_forward)
    {
        cluster.server = Some("https://localhost:6443".into());
    }
    Ok(std::io::stdout().write_all(serde_saphyr::to_string(&config)?.as_bytes())?)
}

async fn merged(client: Client, Options { name, namespace, .. }: &Options) -> Result<Kubeconfig> {
    let api = Api::<HostedCluster>::namespaced(client.clone(), namespace);
    let unreadable = || format!("cannot read the HostedClusters in {namespace}");
    if let Some(name) = name {
        let cluster = api.get_opt(name).await.with_context(unreadable)?;
        let missing =
            format!("no HostedCluster {name} in {namespace}: check --name and --namespace");
        return admin_kubeconfig(&client, &cluster.context(missing)?).await;
    }
    let mut all = Kubeconfig::default();
    for cluster in api.list(&ListParams::default()).await.with_context(unreadable)? {
        match admin_kubeconfig(&client, &cluster).await {
            Ok(config) => all = all.merge(config)?,
            Err(error) => eprintln!("warning: {error:#}"),
        }
    }
    ensure!(
        !all.contexts.is_empty(),
        "no HostedCluster in {namespace} has a kubeconfig: check --namespace"
    );
    Ok(all)
}

async fn admin_kubeconfig(client: &Client, cluster: &HostedCluster) -> Result<Kubeconfig> {
    let (id, status) = (cluster.id(), cluster.status.clone().unwrap_or_default());
    let secrets = Api::<Secret>::namespaced(client.clone(), &id.namespace);
    let secret = match &status.kubeconfig {
        Some(secret) => secrets.get_opt(&secret.name).await?,
        None => None,
    };
    let Some(bytes) = secret.and_then(|secret| secret.data?.remove(KUBECONFIG_KEY)) else {
        let why = status.conditions.into_iter().find(|condition| condition.kind == AVAILABLE);
        let why = why.map_or("Hangar has not seen it yet".into(), |condition| condition.message);
        bail!("{} has no kubeconfig yet: {why}", cluster.name_any());
    };
    // The parser's error could quote the key.
    let parsed = str::from_utf8(&bytes.0).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
    parsed.with_context(|| {
        format!("the kubeconfig of {id} is damaged: delete its Secret to have it made again")
    })
}
