//! The last release of Hangar, built from the repository's history, for upgrades to start from.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install::cached;
use crate::process::Run;
use crate::{host, paths};

/// The commit that the last release was made from.
pub const COMMIT: &str = "7c1bcd7d202a953225f34cc0710fb83b7ca843cd";
const PROGRAMS: [&str; 3] = ["hangar", "hangar-host-agent", "hcp"];

/// A directory with the release's programs and its `chart`, unless it has yet to be built.
pub fn directory() -> Result<Option<PathBuf>> {
    Ok(Some(paths::user_cache()?.join(name())).filter(|entry| entry.exists()))
}

/// Whether `checkout` holds the release. A shallow clone or an archive does not.
pub fn is_in_history(checkout: &Path) -> Result<bool> {
    host::require(&[("git", "git")])?;
    Ok(git(checkout).args(["cat-file", "-e", COMMIT]).output()?.status.success())
}

/// Builds it, once. Its crates have the checkout's names, so it cannot share a target directory.
pub fn build(checkout: &Path) -> Result<PathBuf> {
    cached(&paths::user_cache()?, &name(), |entry| {
        let (source, archive) = (entry.join("source"), entry.join("source.tar"));
        git(checkout).args(["archive", "--prefix=source/", COMMIT, "-o"]).arg(&archive).read()?;
        Command::new("tar").arg("-xf").arg(&archive).current_dir(entry).read()?;
        Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args(["build", "--quiet", "--locked", "--target-dir=target"])
            .args(PROGRAMS.map(|package| format!("--package={package}")))
            .envs([("CARGO_PROFILE_DEV_DEBUG", "false"), ("CARGO_INCREMENTAL", "0")])
            .current_dir(&source)
            .run()?;
        for program in PROGRAMS {
            fs::rename(source.join("target/debug").join(program), entry.join(program))?;
        }
        fs::rename(source.join("charts/hangar"), entry.join("chart"))?;
        fs::remove_file(archive)?;
        Ok(fs::remove_dir_all(source)?)
    })
}

fn name() -> String {
    format!("hangar-{COMMIT:.7}")
}

fn git(checkout: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(checkout);
    git
}
