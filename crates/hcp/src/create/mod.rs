//! `hcp create cluster` and `hcp create nodepool`
//!
//! ```text
//! answers ──▶ flags ──┬──▶ Draft ──▶ manifests ──▶ check ──▶ print, or apply and wait
//! install-config.yaml ┤
//! the console's form ─┘
//! ```

mod apply;
mod ask;
mod cluster_flags;
mod draft;
mod install_config;
pub(crate) mod order;
mod platforms;
mod pool_flags;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hangar_crds::{HostedCluster, names::annotation::INFRA_ID, release::ReleaseSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

pub(crate) use self::{apply::LAST_APPLIED, draft::CREATED_FOR};
use self::{
    cluster_flags::ClusterFlags,
    draft::Draft,
    platforms::{ClusterPlatform, PoolPlatform},
    pool_flags::PoolFlags,
};
use crate::{
    check::{Finding, review},
    cli::{anywhere, platform_word},
    files::Document,
    json::{at, overlay, text},
    management::{Management, Target},
    output::{self, Format, Output},
    releases,
    validate::enforce,
    wait::WaitOptions,
};

#[derive(Args)]
#[command(mut_args = anywhere, next_display_order = 100)]
#[command(subcommand_value_name = "PLATFORM", subcommand_help_heading = "Platforms")]
pub(crate) struct ClusterOptions {
    #[command(subcommand)]
    platform: Option<ClusterPlatform>,
    /// The cluster's name, and its first pool's.
    #[arg(long)]
    name: Option<String>,
    /// The OpenShift installer's file for Nutanix or PowerVC, in place of a platform.
    #[arg(long, value_name = "FILE")]
    install_config: Option<PathBuf>,
    /// How many workers. With a negative number, no pool is made [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    node_pool_replicas: Option<i32>,
    #[command(flatten)]
    submit: SubmitOptions,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    pool: PoolFlags,
}

#[derive(Args)]
#[command(mut_args = anywhere, next_display_order = 100)]
#[command(subcommand_value_name = "PLATFORM", subcommand_help_heading = "Platforms")]
pub(crate) struct PoolOptions {
    #[command(subcommand)]
    platform: PoolPlatform,
    /// The pool's name.
    #[arg(long)]
    name: Option<String>,
    /// The HostedCluster that its workers join.
    #[arg(long, default_value = "example")]
    cluster_name: String,
    /// How many workers.
    #[arg(long, alias = "node-count", default_value = "2", value_name = "N")]
    replicas: i32,
    #[command(flatten)]
    submit: SubmitOptions,
    #[command(flatten)]
    pool: PoolFlags,
}

#[derive(Args)]
struct SubmitOptions {
    /// The release, such as kubernetes:v1.34. Without one, the newest, or a pool's cluster's.
    #[arg(long, value_name = "RELEASE")]
    release_image: Option<String>,
    /// Prints the manifests, without Secrets, and calls no cluster and no cloud.
    #[arg(long)]
    render: bool,
    /// Renders, with the Secrets.
    #[arg(long)]
    render_sensitive: bool,
    /// Renders into a file that only you can read.
    #[arg(long, value_name = "FILE")]
    render_into: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    wait_options: WaitOptions,
}

pub(crate) async fn cluster(target: &Target, mut options: ClusterOptions) -> Result<()> {
    let management = options.submit.connect(target).await?;
    let releases = known_releases(management.as_ref()).await?;
    if options.platform.is_none() && options.install_config.is_none() && output::is_interactive() {
        ask::complete(&mut options, &releases).await?;
    }
    let (draft, manifests) = options.manifests(target, &releases)?;
    let mut findings = check(&manifests, target.namespace(), &releases)?;
    findings.iter_mut().for_each(|finding| draft.origins.trace(finding));
    enforce(&findings)?;

    let Some(management) = management else { return options.submit.render(&manifests) };
    let creation = apply::dry_run(&management, &draft.id, &manifests).await?;
    if let (Some(ClusterPlatform::Aws(aws)), Some(id)) = (&options.platform, &draft.infra_id) {
        let made = aws.login.open(target, id).await?.create(&aws.network.layout()).await;
        made.with_context(|| format!("cannot finish the infrastructure {id}"))?;
    }
    creation.perform().await?;
    options.submit.report(&manifests)?;
    options.submit.wait_options.wait(&management, &draft.id, None).await
}

pub(crate) async fn pool(target: &Target, options: PoolOptions) -> Result<()> {
    let management = options.submit.connect(target).await?;
    let id = target.cluster(&options.cluster_name);
    let releases = known_releases(management.as_ref()).await?;
    let cluster = match &management {
        Some(management) => Some(management.cluster(&id).await.context("check --cluster-name")?),
        None => None,
    };
    let manifests = [options.manifest(target, cluster.as_ref(), &releases)?];
    let beside = cluster.iter().map(|cluster| json!(cluster));
    let mut findings =
        check(&beside.chain(manifests.clone()).collect::<Vec<_>>(), target.namespace(), &releases)?;
    findings.retain(|finding| finding.object.starts_with("NodePool"));
    enforce(&findings)?;

    let Some(management) = management else { return options.submit.render(&manifests) };
    apply::dry_run(&management, &id, &manifests).await?.perform().await?;
    options.submit.report(&manifests)?;
    options
        .submit
        .wait_options
        .wait(&management, &id, options.name.as_ref().map(std::slice::from_ref))
        .await
}

async fn known_releases(management: Option<&Management>) -> Result<Vec<ReleaseSpec>> {
    match management {
        Some(management) => releases::installed(management).await,
        None => releases::shipped(),
    }
}

fn check(manifests: &[Value], namespace: &str, releases: &[ReleaseSpec]) -> Result<Vec<Finding>> {
    let documents: Vec<_> = manifests.iter().cloned().map(Document::made).collect();
    Ok(review(&documents, namespace, releases)?.findings)
}

impl ClusterOptions {
    /// In the order to create them. A flag overrides what an install-config.yaml says.
    fn manifests(&self, target: &Target, releases: &[ReleaseSpec]) -> Result<(Draft, Vec<Value>)> {
        let needs_secrets = !self.submit.is_rendering() || self.submit.render_sensitive;
        let start = |name: &str, kind| Draft::new(target.cluster(name), kind, needs_secrets);
        let mut draft = match (&self.platform, &self.install_config) {
            (Some(platform), None) => {
                let name = self.name.as_deref().context("the cluster needs a name: give --name")?;
                let mut draft = start(name, platform.kind());
                platform.describe(&mut draft, self.cluster.infra_id.as_deref(), self.pool.arch)?;
                draft
            }
            (None, Some(path)) => install_config::read(path, self, start)?,
            (Some(_), Some(_)) => bail!("--install-config names the platform: leave the other out"),
            (None, None) => bail!(
                "name a platform, as in `hcp create cluster kubevirt --name NAME`, or give \
                 --install-config: hcp asks questions only on a terminal"
            ),
        };
        self.cluster.describe(&mut draft)?;
        let release = self.submit.release().map_or_else(|| releases::newest(releases), Ok)?;
        let size = json!({ "spec": { "replicas": self.node_pool_replicas } });
        let pool = overlay(self.pool.patch(draft.kind)?, size);
        if self.node_pool_replicas.is_some_and(i32::is_negative) {
            draft.pools.clear();
        }
        let manifests = draft.manifests(&release, &pool);
        Ok((draft, manifests))
    }
}

impl PoolOptions {
    fn manifest(
        &self,
        target: &Target,
        cluster: Option<&HostedCluster>,
        releases: &[ReleaseSpec],
    ) -> Result<Value> {
        let name = self.name.as_deref().context("the pool needs a name: give --name")?;
        let id = target.cluster(&self.cluster_name);
        let kind = self.platform.kind();
        if let Some(other) = cluster.map(|c| c.spec.platform.kind).filter(|&other| other != kind) {
            bail!("{id} is on {other}: use `hcp create nodepool {}`", platform_word(other));
        }
        let release = match (self.submit.release(), cluster) {
            (Some(release), _) => release,
            (None, Some(cluster)) => cluster.spec.release.image.clone(),
            (None, None) => releases::newest(releases)?,
        };
        let infra_id = match cluster {
            Some(cluster) => cluster.annotations().get(INFRA_ID).cloned(),
            None => Some(id.control_plane_namespace()),
        };
        let own = json!({
            "metadata": { "name": name },
            "spec": { "replicas": self.replicas, "platform": self.platform.block(infra_id.as_deref(), self.pool.arch)? },
        });
        Ok(draft::pool(&id, kind, &release, [own, self.pool.patch(kind)?]))
    }
}

impl SubmitOptions {
    fn is_rendering(&self) -> bool {
        self.render || self.render_sensitive || self.render_into.is_some()
    }

    /// The release that was asked for. An empty one, as from an unset variable in a script, counts
    /// as none.
    fn release(&self) -> Option<String> {
        self.release_image.clone().filter(|release| !release.is_empty())
    }

    /// Connects to the management cluster, unless the manifests are only rendered.
    async fn connect(&self, target: &Target) -> Result<Option<Management>> {
        ensure!(
            !(self.is_rendering() && self.wait_options.wait),
            "rendering creates nothing to --wait for"
        );
        Ok(if self.is_rendering() { None } else { Some(target.connect().await?) })
    }

    fn render(&self, manifests: &[Value]) -> Result<()> {
        let (left_out, shown): (Vec<_>, Vec<_>) =
            manifests.iter().partition(|object| is_secret(object) && !self.render_sensitive);
        for name in left_out.iter().map(|secret| text(secret, "/metadata/name")) {
            output::progress(format!("left out the Secret {name}: --render-sensitive includes it"));
        }
        if let Some(id) =
            shown.iter().find_map(|o| at(o, "/metadata/annotations").get(INFRA_ID)?.as_str())
        {
            let region = shown.iter().find_map(|o| at(o, "/spec/platform/aws/region").as_str());
            output::progress(format!(
                "its VPC comes from `hcp create infra aws --infra-id {id} --region {}`, which is \
                 where --zones, --vpc-cidr and --public-only belong",
                region.unwrap_or_default()
            ));
        }
        let text = stream(&shown, self.output.format.unwrap_or(Format::Yaml))?;
        match &self.render_into {
            Some(path) => output::write_private(path, text.as_bytes()),
            None => output::print(text),
        }
    }

    /// Prints what was created, if `-o` asks for that.
    fn report(&self, manifests: &[Value]) -> Result<()> {
        let shown: Vec<_> = manifests.iter().filter(|object| !is_secret(object)).collect();
        self.output.format.map_or(Ok(()), |format| output::print(stream(&shown, format)?))
    }
}

fn is_secret(object: &Value) -> bool {
    text(object, "/kind") == "Secret"
}

fn stream(objects: &[&Value], format: Format) -> Result<String> {
    match format {
        Format::Json => {
            format.write(&json!({ "apiVersion": "v1", "kind": "List", "items": objects }))
        }
        Format::Yaml => objects.iter().map(|o| Ok(format!("---\n{}", format.write(o)?))).collect(),
    }
}
