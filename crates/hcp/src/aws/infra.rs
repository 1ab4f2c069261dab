//! `hcp create infra aws` and `hcp destroy infra aws`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use hangar_cloud_aws::infra::{Infra, Layout};
use hangar_crds::platform::aws::Tag;
use ipnet::Ipv4Net;

use super::Login;
use crate::{
    cli,
    management::Target,
    output::{self, Confirmation, Format, Output},
};

#[derive(Subcommand)]
pub(crate) enum Create {
    /// A VPC with subnets, gateways and a security group.
    Aws {
        /// Names and tags every part.
        #[arg(long)]
        infra_id: String,
        /// Writes the parts' IDs there instead of printing them.
        #[arg(long, value_name = "FILE")]
        output_file: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        network: Network,
        #[command(flatten)]
        login: Login,
    },
}

#[derive(Subcommand)]
pub(crate) enum Destroy {
    /// A VPC, and whatever hcp made in it.
    Aws {
        /// The one that it was created with.
        #[arg(long)]
        infra_id: String,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        login: Login,
    },
}

#[derive(Args)]
#[command(next_help_heading = "VPC")]
pub(crate) struct Network {
    /// The VPC's range.
    #[arg(long, default_value = "10.0.0.0/16", value_name = "CIDR")]
    vpc_cidr: Ipv4Net,
    /// The zones to have subnets in. Without any, the region's first.
    #[arg(long, value_delimiter = ',')]
    zones: Vec<String>,
    /// Gives workers public addresses, instead of a NAT gateway in each zone.
    #[arg(long)]
    public_only: bool,
    /// Tags for every resource.
    #[arg(long, value_delimiter = ',', value_parser = cli::pair, value_name = "KEY=VALUE")]
    additional_tags: Vec<(String, String)>,
}

impl Network {
    pub(crate) fn layout(&self) -> Layout {
        let tag = |(key, value)| Tag { key, value, override_policy: None };
        Layout {
            range: self.vpc_cidr,
            zones: self.zones.clone(),
            is_public: self.public_only,
            tags: self.additional_tags.iter().cloned().map(tag).collect(),
        }
    }
}

pub(crate) async fn create(target: &Target, options: Create) -> Result<()> {
    let Create::Aws { infra_id, output_file, output, network, login } = options;
    let made = login.open(target, &infra_id).await?.create(&network.layout()).await;
    let made = made.with_context(|| format!("cannot finish the infrastructure {infra_id}"))?;
    let text = output.format.unwrap_or(Format::Json).write(&made)?;
    match output_file {
        Some(path) => output::write_private(&path, text.as_bytes()),
        None => output::print(text),
    }
}

pub(crate) async fn destroy(target: &Target, options: Destroy) -> Result<()> {
    let Destroy::Aws { infra_id, confirmation, login } = options;
    let infra = login.open(target, &infra_id).await?;
    confirmation.ask(&format!("Destroy the VPC of {infra_id} in {}?", login.region()))?;
    remove(&infra, &infra_id).await
}

pub(crate) async fn remove(infra: &Infra, id: &str) -> Result<()> {
    let left = || {
        format!(
            "the infrastructure is left, for `hcp destroy infra aws --infra-id {id} --region …`"
        )
    };
    if infra.destroy().await.with_context(left)? == 0 {
        output::warn(format!("the region has nothing of {id}: it is gone, or --region is wrong"));
    }
    Ok(())
}
