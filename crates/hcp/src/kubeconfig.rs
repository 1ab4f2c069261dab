//! `hcp create kubeconfig`

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hangar_crds::{HostedCluster, conditions::cluster::AVAILABLE, names::KUBECONFIG_KEY};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, config::Kubeconfig};

use crate::{
    management::{Management, Target, call, list},
    output::{self, Format, Output},
};

#[derive(Args)]
pub(crate) struct Options {
    /// The HostedCluster. Without one, each in the namespace gets a context of its own.
    #[arg(long)]
    name: Option<String>,
    /// Connects through `kubectl -n <namespace>-<name> port-forward service/kube-apiserver 6443:https`.
    #[arg(long, requires = "name")]
    port_forward: bool,
    /// Writes it to a file that only you can read.
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let mut config = match &options.name {
        Some(name) => {
            admin_kubeconfig(&management, &management.cluster(&target.cluster(name)).await?).await?
        }
        None => merged(&management, target.namespace()).await?,
    };
    for cluster in config
        .clusters
        .iter_mut()
        .flat_map(|named| &mut named.cluster)
        .filter(|_| options.port_forward)
    {
        cluster.server = Some("https://localhost:6443".into());
    }
    let text = options.output.format.unwrap_or(Format::Yaml).write(&config)?;
    match options.output_file {
        Some(path) => output::write_private(&path, text.as_bytes()),
        None => output::print(text),
    }
}

async fn merged(management: &Management, namespace: &str) -> Result<Kubeconfig> {
    let mut all = Kubeconfig::default();
    for cluster in list(&management.api(namespace), "").await? {
        match admin_kubeconfig(management, &cluster).await {
            Ok(config) => all = all.merge(config)?,
            Err(error) => output::warn(format!("{error:#}")),
        }
    }
    ensure!(
        !all.contexts.is_empty(),
        "no HostedCluster in {namespace} has a kubeconfig: check --namespace"
    );
    Ok(all)
}

pub(crate) async fn admin_kubeconfig(
    management: &Management,
    cluster: &HostedCluster,
) -> Result<Kubeconfig> {
    let id = cluster.id();
    let status = cluster.status.clone().unwrap_or_default();
    let secrets = management.api::<Secret>(&id.namespace);
    let secret = match &status.kubeconfig {
        Some(secret) => call(secrets.get_opt(&secret.name)).await?,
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
