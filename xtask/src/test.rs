//! `cargo xtask test`

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use clap::Args;
use hangar_lab::clouds::Cloud;
use hangar_lab::process::Run;
use hangar_lab::releases::Release;
use hangar_lab::{released, tools};

use crate::{Workspace, lab, package};

#[derive(Args)]
pub(crate) struct Options {
    /// Stop before the lab: only the unit and API tests, without the clouds', the console's or the faults; needs no root
    #[arg(long, conflicts_with = "full")]
    quick: bool,
    /// Run every end-to-end scenario, or every one of an area; a platform's area also has API tests
    #[arg(long, value_name = "AREA", num_args = 0..=1, default_missing_value = "")]
    full: Option<String>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    workspace.cargo_on_all("build", &["--bins", "--tests"]).run()?;
    let mut unit_tests = workspace.cargo_on_all("test", &["--lib", "--bins"]);
    unit_tests.env("HANGAR_DISK_TOOLS", tools::disk_tools()?).run()?;
    // The cloud backends' tests take over a minute, and those against OpenStack two more. Killing
    // the real controller takes about as long again for each backend.
    let slow: &[&str] = match options.full.as_deref() {
        Some("" | "powervc") => &[],
        _ if options.quick => &[
            "--",
            "--skip=clouds::",
            "--skip=redfish::sushy",
            "--skip=console::",
            "--skip=api_faults::",
        ],
        Some("aws" | "baremetal" | "kubevirt" | "nutanix") => &["--", "--skip=clouds::powervc"],
        _ => &["--", "--skip=clouds::powervc", "--skip=killing_the_controller"],
    };
    if !options.quick {
        // It may ask for root, which a test cannot.
        tools::chromedriver()?;
    }
    workspace.cargo_on_all("test", &["--test", "api"]).args(slow).run()?;
    if options.quick {
        return Ok(());
    }

    let e2e = workspace.build()?;
    lab::install_clouds(workspace, Cloud::ALL)?;
    tools::seaweedfs()?;
    if released::is_in_history(&workspace.root)? {
        released::build(&workspace.root)?;
    }
    let was_up = lab::is_up(workspace)?;
    let outcome = end_to_end(workspace, &e2e, options.full.as_deref());
    if outcome.is_err() {
        // A lab that did not start has nothing to show, and the first error says why.
        let script = include_str!("../assets/diagnostics.sh");
        lab::inside(workspace, "sh")?.args(["-c", script]).run().ok();
    }
    let cleanup = if was_up { Ok(()) } else { lab::down(workspace) };
    outcome.and(cleanup)
}

fn end_to_end(workspace: &Workspace, e2e: &Path, full: Option<&str>) -> Result<()> {
    let mut tests = lab::inside(workspace, e2e)?;
    let mut releases = Vec::new();
    if let Some(area) = full {
        // The upgrades start from the minor before the newest.
        releases.extend(
            [Release::oldest()?].into_iter().chain(Release::all()?.into_iter().nth_back(1)),
        );
        if ["", "package"].contains(&area) {
            package::run(workspace, &package::Options::for_the_lab())?;
        }
        let listed = Command::new(e2e).args(["--list", area]).read()?;
        ensure!(listed.contains(": test"), "no scenario's name contains {area}: see docs/lab.md");
        tests.arg("--include-ignored").args((!area.is_empty()).then_some(area));
    }
    lab::up(workspace, &releases)?;
    tests.run()
}
