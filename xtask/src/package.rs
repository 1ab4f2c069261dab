//! `cargo xtask package`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::Args;
use hangar_lab::process::Run;
use hangar_lab::{product, tools};

use crate::Workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
pub(crate) struct Options {
    /// Where to write it [default: package, beside the build's programs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Where you will push the images, for install.yaml to name
    #[arg(long, default_value = "localhost")]
    registry: String,
    /// Pack the dev build instead of a release build
    #[arg(long)]
    dev: bool,
}

impl Options {
    /// What the end-to-end tests install.
    pub(crate) fn for_the_lab() -> Self {
        Self { out: None, registry: "lab.test/package".into(), dev: true }
    }
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let hangar = if options.dev {
        workspace.build().map(|_| workspace.programs().join("hangar"))?
    } else {
        workspace.build_release()?
    };
    let out = options.out.clone().unwrap_or_else(|| hangar.with_file_name("package"));
    fs::create_dir_all(&out)?;
    product::write_archive(&hangar, &out.join("hangar.oci.tar"))?;
    product::write_bare_metal_archive(&hangar, &out.join("hangar-baremetal.oci.tar"))?;
    fs::copy(hangar.with_file_name("hcp"), out.join("hcp"))?;
    Command::new(tools::helm()?)
        .arg("package")
        .arg(workspace.chart())
        .arg("-d")
        .arg(&out)
        .read()?;
    write_manifests(workspace, &options.registry, &out)?;

    let chart = format!("hangar-{VERSION}.tgz");
    let files = [
        "hangar.oci.tar",
        "hangar-baremetal.oci.tar",
        &chart,
        "install.yaml",
        "releases.yaml",
        "hcp",
    ];
    let sums = Command::new("sha256sum").args(files).current_dir(&out).read()?;
    fs::write(out.join("SHA256SUMS"), sums)?;
    println!("Wrote {} to {}", files.join(", "), out.display());
    Ok(())
}

/// Releases are apart, since kubectl cannot apply them together with their CRD.
fn write_manifests(workspace: &Workspace, registry: &str, out: &Path) -> Result<()> {
    let mut helm = Command::new(tools::helm()?);
    helm.args(["template", "hangar", "--include-crds", "--namespace", product::NAMESPACE]);
    let values = format!(
        "--set=releases.install=false,image.repository={registry}/hangar,\
         bareMetal.image.repository={registry}/hangar-baremetal"
    );
    let (deploy, objects) =
        (workspace.root.join("deploy"), helm.arg(workspace.chart()).arg(values).read()?);
    fs::write(
        out.join("install.yaml"),
        fs::read_to_string(deploy.join("namespace.yaml"))? + &objects,
    )?;
    Ok(fs::copy(deploy.join("releases.yaml"), out.join("releases.yaml")).map(drop)?)
}
