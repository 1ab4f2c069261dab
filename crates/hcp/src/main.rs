//! The command line for hosted clusters.
//!
//! ```text
//! files ──▶ check ──▶ validate, plan, upgrade       flags, answers, install-config ──▶ create
//! management cluster ──▶ view ──▶ list, status, wait, console
//! ```
//!
//! `check`, `view` and `plan::forecast` give data and print nothing. Rules about platforms come from
//! `hangar-validation`, and predictions from the functions that the controllers act on.

mod aws;
mod backup;
mod check;
mod cli;
mod console;
mod create;
mod destroy;
mod dump;
mod egress;
mod features;
mod files;
mod hibernate;
mod json;
mod kubeconfig;
mod list;
mod management;
mod output;
mod plan;
mod releases;
mod rotate;
mod sizing;
mod status;
mod upgrade;
mod upstream;
mod validate;
mod view;
mod wait;

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use crate::cli::{Cli, Command, Create, Destroy};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::read(std::env::args_os()).unwrap_or_else(|error| error.exit());
    match run(cli).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, target }: Cli) -> Result<()> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.install_default().map_err(|_| anyhow!("a TLS provider is already installed"))?;
    match command {
        Command::Create(create) => match *create {
            Create::Cluster(options) => create::cluster(&target, *options).await,
            Create::Nodepool(options) => create::pool(&target, *options).await,
            Create::Kubeconfig(options) => kubeconfig::run(&target, options).await,
            Create::Infra(infra) => aws::infra::create(&target, *infra).await,
        },
        Command::Destroy(destroy) => match *destroy {
            Destroy::Cluster(options) => destroy::cluster(&target, options).await,
            Destroy::Nodepool(options) => destroy::pool(&target, options).await,
            Destroy::Infra(infra) => aws::infra::destroy(&target, infra).await,
        },
        Command::List(options) => list::run(&target, options).await,
        Command::Status(options) => status::run(&target, options).await,
        Command::Validate(options) => validate::run(&target, options),
        Command::Plan(options) => plan::run(&target, options).await,
        Command::Upgrade(options) => upgrade::run(&target, options).await,
        Command::Hibernate(options) => hibernate::hibernate(&target, options).await,
        Command::Resume(options) => hibernate::resume(&target, options).await,
        Command::Rotate(options) => rotate::run(&target, options).await,
        Command::Backup(options) => backup::run(&target, options).await,
        Command::Restore(options) => backup::restore::run(&target, options).await,
        Command::Migrate(options) => backup::migrate::run(&target, options).await,
        Command::Features(options) => features::run(options),
        Command::Sizing(options) => sizing::run(&target, options).await,
        Command::Dump(options) => dump::run(&target, options).await,
        Command::Console(options) => console::run(&target, options).await,
        Command::Completion { shell } => output::print(cli::completion(shell)),
        Command::Version => output::print(cli::command().render_version()),
    }
}
