//! `cargo xtask`: everything a developer does that Cargo alone does not.

mod bench;
mod demo;
mod generate;
mod image;
mod lab;
#[cfg(test)]
mod layering;
mod lint;
mod package;
mod test;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use hangar_lab::clouds::Cloud;

use workspace::Workspace;

/// Development tasks. Each installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start the lab, create a hosted cluster in it, and leave both running
    Demo {
        /// Where the workers run: aws, nutanix, powervc or baremetal [default: KubeVirt]
        #[arg(long)]
        platform: Option<Cloud>,
    },
    /// Run the unit, API and end-to-end tests
    Test(test::Options),
    /// A real management cluster on this machine
    #[command(subcommand)]
    Lab(lab::Task),
    /// Run benchmarks in the lab, each beside its baseline
    Bench { name: Option<bench::Benchmark> },
    /// Run rustfmt, clippy, ruff, mypy, Biome, tsc, cargo-deny and `helm lint`
    Lint,
    /// Write the CRDs and the plain manifests
    Generate {
        /// Write nothing, and fail if a generated file is stale
        #[arg(long)]
        check: bool,
    },
    /// Build Hangar's image, and the one for bare metal, as OCI archives, without Docker
    Image {
        /// Where to write the first; the second goes beside it [default: hangar.oci.tar in the target directory]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Pack the dev build instead of a release build
        #[arg(long)]
        dev: bool,
    },
    /// Write everything that a release is: the images, the chart, install.yaml and hcp
    Package(package::Options),
    /// The part of the demo that runs inside the lab
    #[command(hide = true)]
    DemoInLab { platform: Option<Cloud> },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let workspace = Workspace::locate()?;
    match task {
        Task::Demo { platform } => demo::run(&workspace, platform),
        Task::Test(options) => test::run(&workspace, &options),
        Task::Lab(task) => lab::run(&workspace, task),
        Task::Bench { name } => bench::run(&workspace, name),
        Task::Lint => lint::run(&workspace),
        Task::Generate { check } => generate::run(&workspace, check),
        Task::Image { out, dev } => image::run(&workspace, out, dev),
        Task::Package(options) => package::run(&workspace, &options),
        Task::DemoInLab { platform } => demo::in_lab(platform),
    }
}
