//! Holds the workspace to its layers.

use std::{collections::BTreeSet, fs, process::Command};

use hangar_lab::process::Run;
use serde_json::Value;

use crate::Workspace;

/// What is shipped, from the bottom up. A crate imports only from layers before its own.
const LAYERS: &[&[&str]] = &[
    &["crds", "pki", "passthrough"],
    &["platforms", "tunnel", "host-protocol"],
    &["blueprint", "planner", "egress"],
    &["controller-kit", "cloud", "redfish", "backup", "view"],
    &["guest", "cloud-aws", "cloud-baremetal", "cloud-kubevirt", "cloud-nutanix", "cloud-powervc"],
    &[
        "hostedcluster-controller",
        "nodepool-controller",
        "provisioning-controller",
        "admission",
        "router",
        "node-agent",
        "host-agent",
        "tunnel-server",
        "node-upgrade",
        "host-controller",
        "console",
    ],
    &["hangar", "hcp"],
];
/// Never shipped, so they may import anything but a controller.
const TOOLS: &[&str] = &["fuzz", "lab", "stand-ins", "tests", "xtask"];
const WITHOUT_IO: &[&str] = &["crds", "pki", "platforms", "blueprint", "planner", "view"];

fn layer(name: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&name))
}

fn may_import(importer: &str, imported: &str) -> bool {
    match (layer(importer), layer(imported)) {
        _ if imported.ends_with("-controller") => importer == "hangar",
        // The contract suite drives backends directly, and hcp borrows their clients.
        _ if imported.starts_with("cloud-") => ["hangar", "hcp", "tests"].contains(&importer),
        (Some(upper), Some(lower)) => lower < upper,
        _ => TOOLS.contains(&importer),
    }
}

#[test]
fn imports_run_one_way() {
    let mut cargo = Workspace::locate().unwrap().cargo("metadata");
    let metadata = cargo.args(["--no-deps", "--format-version=1"]).read().unwrap();
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let name = |package: &Value| package["name"].as_str().unwrap().replace("hangar-", "");

    let mut seen = BTreeSet::new();
    for package in metadata["packages"].as_array().unwrap() {
        let importer = name(package);
        for dependency in package["dependencies"].as_array().unwrap() {
            let imported = name(dependency);
            let is_allowed = match dependency.get("path") {
                Some(_) if imported == "fuzz" => dependency["kind"] == "dev",
                // Unit tests may run the real programs that it installs.
                Some(_) if imported == "lab" && dependency["kind"] == "dev" => true,
                Some(_) => may_import(&importer, &imported),
                None => imported != "tokio" || !WITHOUT_IO.contains(&&*importer),
            };
            assert!(is_allowed, "{importer} may not import {imported}");
        }
        seen.insert(importer);
    }
    let placed = LAYERS.concat().into_iter().chain(TOOLS.iter().copied());
    assert_eq!(seen, placed.map(String::from).collect(), "every crate has a place");
}

#[test]
fn the_rules_refuse_what_they_should() {
    for (importer, imported) in [
        ("crds", "blueprint"),
        ("cloud", "controller-kit"),
        ("nodepool-controller", "cloud-kubevirt"),
        ("hcp", "nodepool-controller"),
        ("hangar", "lab"),
    ] {
        assert!(!may_import(importer, imported), "{importer} imports {imported}");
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
