//! `hcp upgrade`

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hangar_crds::{HostedCluster, NodePool, names::ClusterId};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    check::suggestion,
    cli::ClusterName,
    json::merged,
    management::{Management, Target},
    output::{Confirmation, Output},
    plan::{Forecast, describe, forecasts},
    releases,
    wait::WaitOptions,
};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    cluster: ClusterName,
    /// The release to move to, such as kubernetes:v1.34.
    #[arg(long, value_name = "RELEASE")]
    release_image: String,
    #[command(flatten)]
    scope: UpgradeScope,
    /// Only says what would happen.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait_options: WaitOptions,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub(crate) struct UpgradeScope {
    /// Leaves the pools as they are.
    #[arg(long, conflicts_with = "nodepool")]
    pub(crate) control_plane_only: bool,
    /// Only these pools, and not the control plane.
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    pub(crate) nodepool: Vec<String>,
}

/// The patches of an upgrade, and what they would do.
pub(crate) struct Upgrade {
    pub(crate) forecasts: Vec<Forecast>,
    id: ClusterId,
    for_cluster: Option<Value>,
    for_pools: Value,
    pools: Vec<String>,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    let upgrade = Upgrade::plan(&management, &id, &options.release_image, &options.scope).await?;
    let all = &upgrade.forecasts;
    options.output.show(&json!({ "clusters": all }), |_| all.iter().map(describe).collect())?;
    upgrade.check()?;
    if options.dry_run {
        return Ok(());
    }
    options.confirmation.ask(&format!("Upgrade {id} to {}?", options.release_image))?;
    upgrade.perform(&management).await?;
    options.wait_options.wait(&management, &id, Some(&upgrade.pools)).await
}

impl Upgrade {
    pub(crate) async fn plan(
        management: &Management,
        id: &ClusterId,
        release: &str,
        scope: &UpgradeScope,
    ) -> Result<Self> {
        let cluster = management.cluster(id).await?;
        let pools = scope.chosen(management.pools(id).await?)?;
        let release = json!({ "image": release });
        let for_pools = json!({ "spec": { "release": release } });
        let own = cluster.spec.control_plane_release.as_ref().map(|_| &release);
        let for_cluster = json!({ "spec": { "release": release, "controlPlaneRelease": own } });
        let for_cluster = scope.nodepool.is_empty().then_some(for_cluster);

        let mut changed: Vec<_> =
            pools.iter().map(|pool| merged(json!(pool), for_pools.clone())).collect();
        changed.extend(for_cluster.iter().map(|patch| merged(json!(cluster), patch.clone())));
        let releases = releases::installed(management).await?;
        let forecasts = forecasts(management, &id.namespace, &changed, &releases).await?;
        let pools = pools.iter().map(NodePool::name_any).collect();
        let upgrade = Self { forecasts, id: id.clone(), for_cluster, for_pools, pools };
        if upgrade.check().is_ok() {
            upgrade.dry_run(management).await?;
        }
        Ok(upgrade)
    }

    /// Rights, policies and webhooks may refuse any one patch, which would leave the upgrade half done.
    async fn dry_run(&self, management: &Management) -> Result<()> {
        let ClusterId { namespace, name } = &self.id;
        let failed =
            |kind, name| format!("nothing was changed, as the {kind} {name} failed a dry run");
        if let Some(patch) = &self.for_cluster {
            let tried = management.dry_run_patch::<HostedCluster>(namespace, name, patch).await;
            tried.context(failed("HostedCluster", name))?;
        }
        for name in &self.pools {
            let tried =
                management.dry_run_patch::<NodePool>(namespace, name, &self.for_pools).await;
            tried.context(failed("NodePool", name))?;
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_blocked = self.forecasts.iter().any(Forecast::is_blocked);
        ensure!(!is_blocked, "nothing was changed, as Hangar would not act on it");
        Ok(())
    }

    /// Applies the patches. The pools wait for the control plane by themselves.
    pub(crate) async fn perform(&self, management: &Management) -> Result<()> {
        let ClusterId { namespace, name } = &self.id;
        if let Some(patch) = &self.for_cluster {
            management.patch::<HostedCluster>(namespace, name, patch).await?;
        }
        for name in &self.pools {
            management.patch::<NodePool>(namespace, name, &self.for_pools).await?;
        }
        Ok(())
    }
}

impl UpgradeScope {
    fn chosen(&self, mut pools: Vec<NodePool>) -> Result<Vec<NodePool>> {
        let names: Vec<_> = pools.iter().map(NodePool::name_any).collect();
        if let Some(unknown) = self.nodepool.iter().find(|name| !names.contains(name)) {
            bail!(
                "the cluster has no pool {unknown}{}",
                suggestion(unknown, names.iter().map(String::as_str))
            );
        }
        let is_chosen = |name| self.nodepool.is_empty() || self.nodepool.contains(&name);
        pools.retain(|pool| !self.control_plane_only && is_chosen(pool.name_any()));
        Ok(pools)
    }
}
