//! `cargo xtask generate`

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hangar_lab::process::Run;
use hangar_lab::{product, tools};

use crate::Workspace;

const CRDS: &str = "deploy/crds";
/// The chart creates Releases, so Helm must install this CRD before its templates.
const RELEASE_CRD: &str = "hangar.dev_releases.yaml";

/// Contents by path from the workspace's root. None stands for a file that should not exist.
type Files = BTreeMap<PathBuf, Option<String>>;

pub(crate) fn run(workspace: &Workspace, check: bool) -> Result<()> {
    workspace.build()?;
    let mut files = crds(workspace)?;
    files.extend(manifests(workspace)?);
    let page = Command::new(workspace.programs().join("hangar")).arg("compatibility").read()?;
    files.insert("docs/compatibility.md".into(), Some(page));
    files.retain(|path, content| fs::read_to_string(workspace.root.join(path)).ok() != *content);

    if check {
        let stale: Vec<_> = files.keys().map(|path| path.to_string_lossy()).collect();
        ensure!(stale.is_empty(), "stale: {}; run `cargo xtask generate`", stale.join(", "));
    }
    for (path, content) in files {
        let file = workspace.root.join(&path);
        fs::create_dir_all(file.with_file_name(""))?;
        match content {
            Some(content) => fs::write(file, content)?,
            None => fs::remove_file(file)?,
        }
        println!("updated {}", path.display());
    }
    Ok(())
}

fn crds(workspace: &Workspace) -> Result<Files> {
    let fresh = tempfile::tempdir()?;
    let mut hangar = Command::new(workspace.programs().join("hangar"));
    hangar.args(["crds", "--out-dir"]).arg(fresh.path()).read()?;

    let read = |name: &str| fs::read_to_string(fresh.path().join(name)).ok();
    let names = &crd_files(fresh.path()) | &crd_files(&workspace.root.join(CRDS));
    let mut files: Files =
        names.iter().map(|name| (Path::new(CRDS).join(name), read(name))).collect();
    let release = read(RELEASE_CRD).with_context(|| format!("hangar wrote no {RELEASE_CRD}"))?;
    files.insert(Path::new("charts/hangar/crds").join(RELEASE_CRD), Some(release));
    Ok(files)
}

/// The files named `GROUP_PLURAL.yaml`, which leaves a `kustomization.yaml` alone.
fn crd_files(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let names = entries.flat_map(|entry| entry.file_name().into_string());
    names.filter(|name| name.contains('_') && name.ends_with(".yaml")).collect()
}

fn manifests(workspace: &Workspace) -> Result<Files> {
    let render = |(path, options): (&str, [&str; 2])| {
        let mut helm = Command::new(tools::helm()?);
        helm.args(["template", "hangar"]).arg(workspace.chart());
        let manifest = helm.args(["--namespace", product::NAMESPACE]).args(options).read()?;
        Ok((path.into(), Some(manifest)))
    };
    let manifests = [
        ("deploy/hangar.yaml", ["--set", "releases.install=false"]),
        ("deploy/releases.yaml", ["--show-only", "templates/releases.yaml"]),
    ];
    manifests.into_iter().map(render).collect()
}
