//! `hcp destroy cluster` and `hcp destroy nodepool`
//!
//! hcp holds no finalizer, so an interrupted run leaves nothing stuck, and another finishes it.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgAction, Args};
use hangar_blueprint::inputs::references;
use hangar_crds::{
    HostedCluster, NodePool,
    names::{
        ClusterId,
        annotation::{CLEANUP_CLOUD_RESOURCES, INFRA_ID},
    },
    platform::PlatformType,
};
use hangar_validation::parse_duration;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::json;

use crate::{
    aws, cli,
    create::CREATED_FOR,
    management::{Kind, Management, Target, call, list, optional},
    output::{self, Confirmation, count},
    view::{PoolView, Summary},
    wait::until_gone,
};

#[derive(Args)]
pub(crate) struct ClusterOptions {
    /// If one is named, the cluster must be on it.
    #[arg(value_parser = cli::platform)]
    platform: Option<PlatformType>,
    /// The HostedCluster.
    #[arg(long)]
    name: String,
    /// How long to wait for it to go.
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "DURATION")]
    cluster_grace_period: Duration,
    /// Whether the load balancers and volumes that its workloads made go too.
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value = "true", default_missing_value = "true")]
    destroy_cloud_resources: bool,
    /// On AWS, the VPC to destroy. Without one, that of `create cluster`.
    #[arg(long, value_name = "ID")]
    infra_id: Option<String>,
    /// Succeeds also if there is no such cluster.
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    login: aws::Login,
}

#[derive(Args)]
pub(crate) struct PoolOptions {
    /// The NodePool.
    #[arg(long)]
    name: String,
    /// How long to wait for its workers to be drained and removed.
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(crate) async fn cluster(target: &Target, options: ClusterOptions) -> Result<()> {
    let management = target.connect().await?;
    let id = target.cluster(&options.name);
    let clusters = management.api::<HostedCluster>(&id.namespace);
    let cluster = call(clusters.get_opt(&id.name)).await?;
    let pools = management.pools(&id).await?;
    let mut others = list(&clusters, "").await?;
    others.retain(|other| other.id() != id);
    let secrets = created_for::<Secret>(&management, &id, &others).await?;
    let bundles = created_for::<ConfigMap>(&management, &id, &others).await?;
    let infra_id = options.infra_of(cluster.as_ref())?.filter(|infra| !is_shared(infra, &others));
    if cluster.is_none() && pools.is_empty() && secrets.is_empty() && infra_id.is_none() {
        return if options.ignore_not_found {
            Ok(())
        } else {
            management.cluster(&id).await.map(drop)
        };
    }
    // A refusal or missing credentials must be reported before anything is deleted.
    if cluster.is_some() {
        call(clusters.delete_opt(&id.name, &DeleteParams::default().dry_run())).await?;
    }
    let infra = match (&infra_id, &cluster) {
        (Some(infra), Some(cluster)) => Some(options.login.open_for(target, cluster, infra).await?),
        (Some(infra), None) => Some(options.login.open(target, infra).await?),
        (None, _) => None,
    };
    let vpc =
        infra_id.as_ref().map(|infra| format!(", and the VPC of {infra}")).unwrap_or_default();
    options.confirmation.ask(&format!(
        "Destroy {id}, with all its data and {}{vpc}?",
        count(pools.len(), "pool")
    ))?;

    // Only the HostedCluster records its VPC, and it is deleted before the VPC.
    let aws = cluster.as_ref().and_then(|cluster| cluster.spec.platform.aws.as_deref());
    if let Some((aws, infra)) = aws.zip(infra_id.as_ref()) {
        output::progress(format!(
            "if this is interrupted, run it again with `aws --infra-id {infra} --region {}` and \
             AWS credentials",
            aws.region
        ));
    } else if cluster.is_none() && infra_id.is_none() && options.platform == Some(PlatformType::AWS)
    {
        output::warn("the cluster is gone, so any VPC of its stays: give --infra-id and --region");
    }
    if let Some(cluster) = &cluster {
        let clean_up =
            json!({ CLEANUP_CLOUD_RESOURCES: options.destroy_cloud_resources.to_string() });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": clean_up } }));
        call(clusters.patch(&id.name, &PatchParams::default(), &patch)).await?;
        remove_cluster(&management, cluster, options.cluster_grace_period).await?;
    }
    for pool in &pools {
        remove_pool(&management, pool, options.cluster_grace_period).await?;
    }
    if let Some((infra, infra_id)) = infra.zip(infra_id) {
        aws::infra::remove(&infra, &infra_id).await?;
    }
    remove_all(&management, &bundles).await?;
    remove_all(&management, &secrets).await
}

pub(crate) async fn pool(target: &Target, options: PoolOptions) -> Result<()> {
    let management = target.connect().await?;
    let pool = management.existing::<NodePool>(target.namespace(), &options.name).await?;
    let workers = count(PoolView::of(&pool, None).desired.try_into().unwrap_or(0), "worker");
    options.confirmation.ask(&format!(
        "Destroy the pool {} of {}, with {workers}?",
        options.name,
        pool.cluster_id()
    ))?;
    remove_pool(&management, &pool, options.timeout).await
}

impl ClusterOptions {
    fn infra_of(&self, cluster: Option<&HostedCluster>) -> Result<Option<String>> {
        let actual = cluster.map(|cluster| cluster.spec.platform.kind);
        if let Some((actual, named)) = actual.zip(self.platform).filter(|(a, b)| a != b) {
            bail!("{} is on {actual}, not on {named}: check --name", self.name);
        }
        let recorded = cluster.and_then(|cluster| cluster.annotations().get(INFRA_ID));
        if let Some((recorded, _)) = recorded.zip(self.infra_id.as_ref()).filter(|(a, b)| a != b) {
            bail!("{} uses the infrastructure {recorded}: leave --infra-id out", self.name);
        }
        let is_on_aws = actual.or(self.platform) == Some(PlatformType::AWS);
        Ok(recorded.or(self.infra_id.as_ref()).filter(|_| is_on_aws).cloned())
    }
}

pub(crate) async fn remove_cluster(
    management: &Management,
    cluster: &HostedCluster,
    timeout: Duration,
) -> Result<()> {
    let id = cluster.id();
    delete(management, cluster).await?;
    let waiting_for = |cluster: &_| Some(Summary::of(cluster, &[]).causes.pop()?.message);
    until_gone(management.api(&id.namespace), &id.name, timeout, waiting_for).await?;
    output::progress(format!("hostedcluster/{} deleted", id.name));
    Ok(())
}

pub(crate) async fn remove_pool(
    management: &Management,
    pool: &NodePool,
    timeout: Duration,
) -> Result<()> {
    let api = management.api(&pool.cluster_id().namespace);
    let name = pool.name_any();
    delete(management, pool).await?;
    until_gone(api, &name, timeout, |pool| Some(PoolView::of(pool, None).cause?.message)).await?;
    output::progress(format!("nodepool/{name} deleted"));
    Ok(())
}

async fn created_for<K>(
    management: &Management,
    id: &ClusterId,
    others: &[HostedCluster],
) -> Result<Vec<K>>
where
    K: Kind<Scope = NamespaceResourceScope>,
{
    let found = list(&management.api(&id.namespace), CREATED_FOR).await;
    let mut found: Vec<K> = optional(found)?.unwrap_or_default();
    found.retain(|object| object.labels().get(CREATED_FOR) == Some(&id.name));
    found.retain(|object| !is_shared(&object.name_any(), others));
    Ok(found)
}

/// Whether another cluster uses this Secret, ConfigMap or infrastructure. If so, it prints a
/// warning.
fn is_shared(name: &str, others: &[HostedCluster]) -> bool {
    let uses_it = |other: &&HostedCluster| {
        let platform = &other.spec.platform;
        let infra = other.annotations().get(INFRA_ID);
        [platform.credentials_secret(), platform.trust_bundle(), infra.map(String::as_str)]
            .contains(&Some(name))
            || references(other).iter().any(|reference| reference.name == name)
    };
    let user = others.iter().find(uses_it);
    if let Some(user) = user {
        output::warn(format!("{name} stays, as {} uses it", user.id()));
    }
    user.is_some()
}

pub(crate) async fn remove_all<K: Kind<Scope = NamespaceResourceScope>>(
    management: &Management,
    objects: &[K],
) -> Result<()> {
    for object in objects {
        delete(management, object).await?;
        output::progress(format!("{}/{} deleted", K::kind(&()).to_lowercase(), object.name_any()));
    }
    Ok(())
}

/// Deletes the object by its UID, so that a newer object of the same name is safe.
async fn delete<K: Kind<Scope = NamespaceResourceScope>>(
    management: &Management,
    object: &K,
) -> Result<()> {
    let same = DeleteParams::default()
        .preconditions(Preconditions { uid: object.uid(), resource_version: None });
    let api = management.api::<K>(&object.namespace().unwrap_or_default());
    call(api.delete_opt(&object.name_any(), &same)).await.map(drop)
}
