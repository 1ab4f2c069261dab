//! `cargo xtask lint`

use std::process::Command;

use anyhow::Result;
use hangar_lab::process::Run;
use hangar_lab::tools;

use crate::Workspace;

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    workspace.cargo("fmt").args(["--all", "--check"]).run()?;
    // `--all-targets` leaves out a test that plain `cargo test` does not run.
    for targets in [&["--all-targets"][..], &["--test", "e2e"]] {
        workspace.cargo_on_all("clippy", targets).args(["--", "-D", "warnings"]).run()?;
    }
    Command::new(tools::helm()?).args(["lint", "--strict"]).arg(workspace.chart()).run()
}
