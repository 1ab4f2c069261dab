//! The command line for hosted clusters.

mod kubeconfig;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Parser, Subcommand};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// Works with hosted clusters.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The management cluster's kubeconfig. Without one, the same as kubectl's.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Creates something.
    #[command(subcommand)]
    Create(Create),
}

#[derive(Subcommand)]
enum Create {
    /// Prints an admin kubeconfig for a hosted cluster.
    Kubeconfig(kubeconfig::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(cli: Cli) -> Result<()> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.install_default().map_err(|_| anyhow!("a TLS provider is already installed"))?;
    let client = connect(cli.kubeconfig)
        .await
        .context("no management cluster: set KUBECONFIG or --kubeconfig")?;
    match cli.command {
        Command::Create(Create::Kubeconfig(options)) => kubeconfig::print(client, options).await,
    }
}

async fn connect(path: Option<PathBuf>) -> Result<Client> {
    let config = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?,
        // The parser's error quotes the lines around the fault, which can hold a credential.
        Err(KubeconfigError::Parse(_)) => {
            bail!("the kubeconfig is malformed: `kubectl config view` says where")
        }
        Err(error) => return Err(error.into()),
    };
    Ok(config.try_into()?)
}
