//! Programs from npm.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{cached, host};
use crate::process::Run;
use crate::{oci, paths};

/// The directory with the programs of `packages`, each given as `NAME@VERSION`.
pub fn node_programs(packages: &[&str]) -> Result<PathBuf> {
    host::require(&[("node", "nodejs"), ("npm", "npm")])?;
    let name = format!("npm-{:.12}", oci::sha256(packages.join(" ").as_bytes()));
    let entry = cached(&paths::user_cache()?, &name, |entry| {
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]).arg(entry);
        npm.args(packages).read().map(drop)
    })?;
    Ok(entry.join("node_modules/.bin"))
}
