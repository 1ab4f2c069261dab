//! Holds the workspace to its layers.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use hangar_lab::process::Run;
use serde_json::Value;

use crate::Workspace;

/// From the bottom up. A crate imports only from its own layer and from those below it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Layer {
    Crds,
    ModelAndSupport,
    Clouds,
    ControllersAndDataPlane,
    Binaries,
    /// These are never shipped.
    Tests,
}

/// The directory of a crate, from the root of the workspace, tells its layer.
fn layer(directory: &Path) -> Layer {
    let is_in = |parents: &[&str]| parents.iter().any(|parent| directory.starts_with(parent));
    if is_in(&["crates/crds", "crates/dataplane/host-protocol"]) {
        Layer::Crds
    } else if is_in(&["crates/model", "crates/support"]) {
        Layer::ModelAndSupport
    } else if is_in(&["crates/clouds"]) {
        Layer::Clouds
    } else if is_in(&["crates/hangar", "crates/hcp"]) {
        Layer::Binaries
    } else if is_in(&["crates"]) {
        Layer::ControllersAndDataPlane
    } else {
        Layer::Tests
    }
}

fn may_import(importer: &Path, imported: &Path) -> bool {
    let importer_is = |names: &[&str]| names.iter().any(|name| importer == Path::new(name));
    let is_controller = layer(imported) == Layer::ControllersAndDataPlane
        && !imported.starts_with("crates/dataplane")
        && !imported.ends_with("console");
    let is_backend = layer(imported) == Layer::Clouds && !imported.ends_with("cloud");
    if is_controller {
        importer_is(&["crates/hangar"])
    } else if is_backend {
        // The contract suite drives backends directly, and hcp borrows their clients.
        importer_is(&["crates/hangar", "crates/hcp", "tests"])
    } else if imported.starts_with("crates/model") && importer.ends_with("controller-kit") {
        false
    } else {
        layer(imported) <= layer(importer)
    }
}

#[test]
fn imports_run_one_way() {
    let mut cargo = Workspace::locate().unwrap().cargo("metadata");
    let metadata = cargo.args(["--no-deps", "--format-version=1"]).read().unwrap();
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let from_root =
        |path: &Value| Some(Path::new(path.as_str()?).strip_prefix(root).unwrap().to_owned());

    for package in metadata["packages"].as_array().unwrap() {
        let manifest = from_root(&package["manifest_path"]).unwrap();
        let importer = manifest.parent().unwrap();
        let does_no_io = importer.starts_with("crates/model") || importer.ends_with("crds");
        for dependency in package["dependencies"].as_array().unwrap() {
            let is_allowed = match from_root(&dependency["path"]) {
                // Unit tests may use the generators, and the real programs that the lab installs.
                Some(path) if path.starts_with("tests") && dependency["kind"] == "dev" => true,
                Some(imported) => may_import(importer, &imported),
                None => !(does_no_io && dependency["name"] == "tokio"),
            };
            assert!(is_allowed, "{} may not import {}", package["name"], dependency["name"]);
        }
    }
}

#[test]
fn the_rules_refuse_what_they_should() {
    for (importer, imported) in [
        ("crates/crds", "crates/model/blueprint"),
        ("crates/support/controller-kit", "crates/model/validation"),
        ("crates/model/blueprint", "crates/clouds/cloud"),
        ("crates/nodepool-controller", "crates/clouds/kubevirt"),
        ("crates/hcp", "crates/nodepool-controller"),
        ("crates/admission", "crates/baremetal-operator"),
        ("crates/hangar", "tests/support/lab"),
    ] {
        let is_allowed = may_import(Path::new(importer), Path::new(imported));
        assert!(!is_allowed, "{importer} imports {imported}");
    }
}

/// Only one toolchain is at hand, so this stands in for building on macOS and Windows.
#[test]
fn hcp_uses_nothing_that_only_unix_has() {
    let mut cargo = Workspace::locate().unwrap().cargo("tree");
    let tree = cargo.args(["--locked", "-phcp", "--edges=normal", "--prefix=none"]).read().unwrap();
    let (own, others): (BTreeSet<_>, BTreeSet<_>) =
        tree.lines().partition(|line| line.contains("(/"));
    for unportable in ["nix ", "rtnetlink "] {
        assert!(!others.iter().any(|line| line.starts_with(unportable)), "hcp needs {unportable}");
    }
    let directories = own.iter().filter_map(|line| line.split(['(', ')']).nth(1));
    let mut grep = Command::new("grep");
    grep.args(["-rEl", r"\b(os::(unix|linux|fd)|signal::unix|Unix(Stream|Listener)|libc::)"]);
    let files = grep.args(directories.map(|directory| format!("{directory}/src"))).read().unwrap();
    for file in files.lines() {
        let text = fs::read_to_string(file).unwrap();
        assert!(text.contains("#[cfg(unix)]"), "{file} needs a way for other systems too");
    }
}
