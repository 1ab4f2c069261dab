//! Installing what the lab needs and the machine lacks.

pub(crate) mod debian;
pub mod host;
mod node;
mod python;
pub mod tools;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::step;

/// The directory `cache/name`, which `fill` fills if it is not there yet.
///
/// An entry appears whole or not at all, however many processes ask and wherever they are killed.
pub(crate) fn cached(
    cache: &Path,
    name: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let entry = cache.join(name);
    if entry.exists() {
        return Ok(entry);
    }
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!(".{name}.lock")))?;
    lock.lock()?;
    if !entry.exists() {
        let partial = cache.join(format!(".{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        step(&format!("installing {name}"), || fill(&partial))?;
        fs::rename(&partial, &entry)?;
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_fill_leaves_nothing_behind_and_a_good_one_is_kept() {
        let cache = tempfile::tempdir().unwrap();
        let interrupted = cached(cache.path(), "tool", |entry| {
            fs::write(entry.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());

        let entry = cached(cache.path(), "tool", |_| Ok(())).unwrap();
        assert!(!entry.join("half").exists());
        assert_eq!(cached(cache.path(), "tool", |_| bail!("filled twice")).unwrap(), entry);
    }
}
