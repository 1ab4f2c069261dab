//! The commands, and the forms that their flags take.

use std::ffi::OsString;

use anyhow::Context;
use clap::{
    Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand,
    builder::BoolishValueParser,
};
use clap_complete::Shell;
use hangar_crds::{common::Arch, names::ClusterId, platform::PlatformType};
use hangar_validation::CATALOG;
use serde_json::json;

use crate::{
    aws, backup, console, create, destroy, dump, features, hibernate, kubeconfig, list,
    management::Target, output, plan, rotate, sizing, status, upgrade, upstream, validate,
};

/// Creates, inspects and destroys hosted clusters.
#[derive(Parser)]
#[command(name = "hcp", version, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) target: Target,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Creates a cluster, a pool, a kubeconfig or a VPC.
    #[command(subcommand)]
    Create(Box<Create>),
    /// Destroys a cluster, a pool or a VPC.
    #[command(subcommand)]
    Destroy(Box<Destroy>),
    /// Lists clusters.
    List(list::Options),
    /// Shows a cluster's control plane, pools and machines, and the cause of any trouble.
    Status(status::Options),
    /// Checks manifests, without a cluster.
    Validate(validate::Options),
    /// Says what applying manifests would restart or replace, and why.
    Plan(plan::Options),
    /// Moves a cluster and its pools to another release.
    Upgrade(upgrade::Options),
    /// Removes a cluster's machines and stops its control plane, and keeps its data.
    Hibernate(hibernate::HibernateOptions),
    /// Wakes a cluster that hibernates.
    Resume(hibernate::ResumeOptions),
    /// Replaces a cluster's CAs and keys, in two steps.
    Rotate(rotate::Options),
    /// Backs a cluster up to S3 storage, or lists its backups.
    Backup(backup::Options),
    /// Takes a cluster back to a backup, in place or on this management cluster.
    Restore(backup::restore::Options),
    /// Moves a running cluster to another management cluster.
    Migrate(backup::migrate::Options),
    /// Shows what each platform supports.
    Features(features::Options),
    /// Says how many more control planes fit on the management cluster.
    Sizing(sizing::Options),
    /// Writes a support bundle, with no secret in it.
    Dump(dump::Options),
    /// Serves a web console, to this machine only.
    Console(console::Options),
    /// Prints a shell's completion script.
    #[command(alias = "completions")]
    Completion { shell: Shell },
    /// Prints hcp's version.
    Version,
}

#[derive(Subcommand)]
pub(crate) enum Create {
    /// Creates a HostedCluster and its first NodePool. With no platform, it asks.
    Cluster(Box<create::ClusterOptions>),
    /// Adds a NodePool to a cluster.
    Nodepool(Box<create::PoolOptions>),
    /// Prints an admin kubeconfig for a hosted cluster.
    Kubeconfig(kubeconfig::Options),
    /// Creates a network for workers, or whatever is missing of it.
    #[command(subcommand)]
    Infra(Box<aws::infra::Create>),
}

#[derive(Subcommand)]
pub(crate) enum Destroy {
    /// Destroys a cluster, its pools, and what `create cluster` made for it.
    Cluster(destroy::ClusterOptions),
    /// Drains and destroys a pool.
    Nodepool(destroy::PoolOptions),
    /// Destroys what `create infra` made, unless it is in use.
    #[command(subcommand)]
    Infra(aws::infra::Destroy),
}

/// A cluster's name, as kubectl takes one or as HyperShift's commands do.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct ClusterName {
    /// The HostedCluster.
    #[arg(value_name = "NAME")]
    cluster: Option<String>,
    #[arg(long, hide = true)]
    name: Option<String>,
}

impl ClusterName {
    pub(crate) fn id(&self, target: &Target) -> ClusterId {
        target.cluster(self.cluster.as_deref().or(self.name.as_deref()).unwrap_or_default())
    }
}

impl Cli {
    /// Warns of each flag that is only accepted for the sake of existing scripts.
    pub(crate) fn read(
        arguments: impl IntoIterator<Item: Into<OsString> + Clone>,
    ) -> Result<Self, clap::Error> {
        let arguments = upstream::without_empty_flags(arguments.into_iter().map(Into::into));
        let matches = upstream::accept(command()).try_get_matches_from(arguments)?;
        upstream::warnings(&matches).into_iter().for_each(output::warn);
        Self::from_arg_matches(&matches)
    }
}

pub(crate) fn command() -> clap::Command {
    with_go_switches(Cli::command())
}

/// Scripts for tools written in Go say `--wait=true` and `--auto-repair=false`.
fn with_go_switches(command: clap::Command) -> clap::Command {
    let adapt = |arg: Arg| match arg.get_action() {
        ArgAction::SetTrue => switch(arg),
        _ => arg,
    };
    command.mut_args(adapt).mut_subcommands(with_go_switches)
}

pub(crate) fn switch(arg: Arg) -> Arg {
    arg.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
        .hide_default_value(true)
}

/// A command's flags may stand before or after its platform.
pub(crate) fn anywhere(arg: Arg) -> Arg {
    arg.global(true)
}

pub(crate) fn completion(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "hcp", &mut script);
    String::from_utf8_lossy(&script).into()
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.trim().into(), value.into()))
}

pub(crate) fn arch(text: &str) -> serde_json::Result<Arch> {
    serde_json::from_value(json!(text))
}

/// A platform as commands name it.
pub(crate) fn platform_word(kind: PlatformType) -> String {
    kind.to_string().to_lowercase()
}

pub(crate) fn platform(text: &str) -> anyhow::Result<PlatformType> {
    let kinds = || CATALOG.0.iter().map(|platform| platform.kind);
    let choices = || format!("use {}", kinds().map(platform_word).collect::<Vec<_>>().join(", "));
    kinds().find(|&kind| platform_word(kind) == text.to_lowercase()).with_context(choices)
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn no_two_flags_of_a_command_collide() {
        upstream::accept(command()).debug_assert();
    }

    #[test]
    fn every_shell_completes_flags_that_work_and_no_others() {
        for &shell in Shell::value_variants() {
            let script = completion(shell);
            assert!(script.contains("node-pool-replicas"), "{shell}");
            assert!(!script.contains("olm-catalog-placement"), "{shell}");
        }
    }
}
