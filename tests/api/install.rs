//! The chart's values and the kustomization, rendered without a server.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use hangar_lab::{process::Run, tools};
use hangar_tests::checkout;
use libtest_mimic::Trial;

use crate::harness::{refused, render_chart};

const REPOSITORY: &str = "registry.example/team/hangar";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        the_kustomizations_image_is_the_node_agents_too,
        the_charts_image_is_the_node_agents_too,
        the_values_schema_rejects_a_misspelt_value,
    ]
}

fn the_kustomizations_image_is_the_node_agents_too() -> Result<()> {
    let copy = tempfile::tempdir()?;
    Command::new("cp").arg("-R").arg(checkout("deploy/.")).arg(copy.path()).read()?;
    let file = copy.path().join("kustomization.yaml");
    let text = fs::read_to_string(&file)?;
    fs::write(file, text.replace("newName: localhost/hangar", &format!("newName: {REPOSITORY}")))?;
    names_only_that_image(
        &Command::new(tools::kubectl()?).arg("kustomize").arg(copy.path()).read()?,
    )
}

fn the_charts_image_is_the_node_agents_too() -> Result<()> {
    names_only_that_image(&render_chart(&format!("--set=image.repository={REPOSITORY}"))?)
}

fn names_only_that_image(manifests: &str) -> Result<()> {
    let agent = format!("--agent-image={REPOSITORY}:{}", env!("CARGO_PKG_VERSION"));
    ensure!(manifests.contains(&agent), "expected {agent}");
    ensure!(!manifests.contains("localhost/hangar"), "the default image is still named");
    Ok(())
}

fn the_values_schema_rejects_a_misspelt_value() -> Result<()> {
    refused(render_chart("--set=admision.enabled=false"), &["schema", "admision"])?;
    refused(render_chart("--set=nodepoolController.replica=2"), &["schema", "replica"])
}
