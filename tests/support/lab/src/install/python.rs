//! Python programs, each set of them in a virtual environment of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{cached, host};
use crate::process::Run;
use crate::{oci, paths};

/// The virtual environment that holds `requirements`, given as the text of a requirements file with
/// every version pinned. Its programs are in `bin/`.
pub fn python_environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let cache = paths::user_cache()?;
    let name = format!("python-{name}-{:.12}", oci::sha256(requirements.as_bytes()));
    // An environment cannot be moved, so it is built in place, and the entry says that it is whole.
    let environment = cache.join(format!("{name}.venv"));
    cached(&cache, &name, |entry| {
        require_python()?;
        let file = entry.join("requirements.txt");
        fs::write(&file, requirements)?;
        Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment).read()?;
        let mut pip = Command::new(environment.join("bin/pip"));
        pip.args(["install", "--quiet", "--requirement"]).arg(file).read().map(drop)
    })?;
    Ok(environment)
}

/// Debian's `python3` comes without the module that puts pip in an environment.
fn require_python() -> Result<()> {
    match Command::new("python3").args(["-c", "import ensurepip, venv"]).read() {
        Ok(_) => Ok(()),
        Err(_) => host::install(&["python3", "python3-venv"]),
    }
}
