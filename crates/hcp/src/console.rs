//! `hcp console`

use anyhow::{Result, bail};
use async_trait::async_trait;
use clap::Args;
use hangar_blueprint::{
    machine_config::MachineConfig,
    validation::{Finding, PoolFacts, validate_pool},
};
use hangar_console::{Actions, Console, Failure, Order, Plan, Rendering, Session, Size, Upgrade};
use hangar_crds::{NodePool, names::ClusterId, release::ReleaseSpec};
use serde_json::json;

use crate::{
    create::order,
    kubeconfig::admin_kubeconfig,
    management::{Management, Target},
    output::{self, Format},
    plan::consequences,
    releases,
    upgrade::{self, UpgradeScope},
};

#[derive(Args)]
pub(crate) struct Options {
    /// The port on 127.0.0.1. Without one, any that is free.
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
}

pub(crate) async fn run(target: &Target, options: Options) -> Result<()> {
    let management = target.connect().await?;
    let session = Session {
        server: management.server.clone(),
        namespace: target.namespace.clone(),
        usual_namespace: target.namespace().into(),
    };
    let console = Console::bind(options.port.unwrap_or(0)).await?;
    output::progress(
        "Open this address, and keep it to yourself: it has your rights until Ctrl-C.",
    );
    output::print(format!("{}\n", console.url()))?;
    Ok(console.serve(session, management.client.clone(), management).await?)
}

fn failure(error: anyhow::Error) -> Failure {
    Failure::Refused(format!("{error:#}"))
}

/// Scales a pool. It needs only the right to patch the pool, and reports only problems with the
/// pool's size.
async fn scale(management: &Management, namespace: &str, name: &str, size: Size) -> Result<()> {
    let patch = json!({ "spec": size });
    let scaled = management.dry_run_patch::<NodePool>(namespace, name, &patch).await?;
    let findings = validate_pool(&scaled, Ok(MachineConfig::default()), &PoolFacts::default());
    let refused = findings.err().map(|all| all.problems(Finding::is_refusal)).unwrap_or_default();
    let is_of_size = |path: &str| path == "spec.replicas" || path.starts_with("spec.autoScaling");
    if let Some(problem) = refused.iter().find(|problem| is_of_size(&problem.path)) {
        bail!("{problem}");
    }
    management.patch::<NodePool>(namespace, name, &patch).await
}

#[async_trait]
impl Actions for Management {
    async fn releases(&self) -> Result<Vec<ReleaseSpec>, Failure> {
        releases::installed(self).await.map_err(failure)
    }

    fn render(&self, order: &Order, releases: &[ReleaseSpec]) -> Result<Rendering, Failure> {
        order::render(order, releases).map_err(failure)
    }

    async fn create(&self, order: &Order, releases: &[ReleaseSpec]) -> Result<(), Failure> {
        order::create(self, order, releases).await.map_err(failure)
    }

    async fn scale(&self, namespace: &str, pool: &str, size: Size) -> Result<(), Failure> {
        scale(self, namespace, pool, size).await.map_err(failure)
    }

    async fn upgrade(&self, id: &ClusterId, asked: &Upgrade) -> Result<Plan, Failure> {
        let nodepool = asked.pool.iter().cloned().collect();
        let scope = UpgradeScope { control_plane_only: asked.control_plane_only, nodepool };
        let planned = upgrade::Upgrade::plan(self, id, &asked.release, &scope).await;
        let upgrade = planned.map_err(failure)?;
        let lines: Vec<_> = upgrade.forecasts.iter().flat_map(consequences).collect();
        if !asked.dry_run {
            let why = lines.join("; ");
            upgrade.check().map_err(|error| Failure::Refused(format!("{error}: {why}")))?;
            upgrade.perform(self).await.map_err(failure)?;
        }
        Ok(Plan { lines, is_blocked: upgrade.check().is_err() })
    }

    async fn kubeconfig(&self, id: &ClusterId) -> Result<String, Failure> {
        let cluster = self.cluster(id).await.map_err(failure)?;
        let config = admin_kubeconfig(self, &cluster).await.map_err(failure)?;
        Format::Yaml.write(&config).map_err(failure)
    }
}
