//! `cargo xtask lint`

use std::fs;
use std::path::{Path, PathBuf};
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
    let mut deny = Command::new(tools::cargo_deny()?);
    deny.args(["--locked", "check", "licenses", "bans"]).current_dir(&workspace.root).run()?;
    python(workspace)?;
    javascript(workspace)?;
    Command::new(tools::actionlint()?).current_dir(&workspace.root).run()?;
    Command::new(tools::helm()?).args(["lint", "--strict"]).arg(workspace.chart()).run()
}

/// Each pins its own dependencies, so no lock file is needed.
const JAVASCRIPT_LINTERS: [&str; 2] = ["@biomejs/biome@2.6.11", "typescript@7.1.2"];

fn javascript(workspace: &Workspace) -> Result<()> {
    let linters = tools::node_programs(&JAVASCRIPT_LINTERS)?;
    let lint = |linter: &str, arguments: &[&str]| {
        let mut command = Command::new(linters.join(linter));
        command.current_dir(workspace.root.join("crates/console")).args(arguments).run()
    };
    lint("biome", &["ci", "--error-on-warnings"])?;
    lint("tsc", &["--project", "."])
}

fn python(workspace: &Workspace) -> Result<()> {
    let linters =
        tools::python_environment("linters", include_str!("../assets/python-linters.txt"))?;
    let lint = |linter: &str, arguments: &[&str], file: &Path| {
        let mut command = Command::new(linters.join("bin").join(linter));
        command
            .env("RUFF_NO_CACHE", "true")
            .env("MYPY_CACHE_DIR", workspace.programs().join("mypy"));
        command.current_dir(&workspace.root).args(arguments).arg(file).run()
    };
    for file in python_files(&workspace.root)? {
        lint("ruff", &["check", "--quiet"], &file)?;
        lint("ruff", &["format", "--check", "--quiet"], &file)?;
        // Each script's libraries are in an environment of its own.
        lint("mypy", &["--strict", "--ignore-missing-imports", "--no-error-summary"], &file)?;
    }
    Ok(())
}

fn python_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            files.extend(python_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "py") {
            files.push(path);
        }
    }
    Ok(files)
}
