//! `hcp hibernate` and `hcp resume`

use anyhow::Result;
use clap::Args;
use hangar_crds::{HostedCluster, conditions::cluster::HIBERNATING, names::annotation::HIBERNATE};

use crate::{
    cli::ClusterName, management::Target, output::Confirmation, view::Conditions, wait::WaitOptions,
};

#[derive(Args)]
pub(crate) struct HibernateOptions {
    #[command(flatten)]
    cluster: ClusterName,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait_options: WaitOptions,
}

#[derive(Args)]
pub(crate) struct ResumeOptions {
    #[command(flatten)]
    cluster: ClusterName,
    #[command(flatten)]
    wait_options: WaitOptions,
}

pub(crate) async fn hibernate(target: &Target, options: HibernateOptions) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    if !management.cluster(&id).await?.is_hibernating() {
        options
            .confirmation
            .ask(&format!("Hibernate {id}? Its workers and their disks are deleted."))?;
        management.annotate(&id, HIBERNATE, Some("true")).await?;
    }
    options.wait_options.until(&management, &id, waiting_to_hibernate).await
}

pub(crate) async fn resume(target: &Target, options: ResumeOptions) -> Result<()> {
    let management = target.connect().await?;
    let id = options.cluster.id(target);
    if management.cluster(&id).await?.is_hibernating() {
        management.annotate(&id, HIBERNATE, None).await?;
    }
    options.wait_options.wait(&management, &id, None).await
}

fn waiting_to_hibernate(cluster: &HostedCluster) -> Option<String> {
    let conditions = Conditions::of_cluster(cluster);
    let reason = conditions.message_if(HIBERNATING, false).filter(|message| !message.is_empty());
    let is_hibernating = conditions.message_if(HIBERNATING, true).is_some();
    (!is_hibernating).then(|| reason.unwrap_or("waiting for Hangar to see the request").into())
}
