//! Where the lab keeps things. None of it is in the checkout.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Everything that belongs to the running lab. `down` removes it.
pub(crate) const STATE: &str = "/var/lib/hangar-lab";

/// What root builds once and every later lab reuses: the node's file system and image layers.
pub(crate) const SYSTEM_CACHE: &str = "/var/cache/hangar-lab";

/// The variable that moves [`user_cache`].
pub(crate) const CACHE_VARIABLE: &str = "HANGAR_LAB_CACHE";

pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Downloaded programs, which need no root to install or to run.
pub fn user_cache() -> Result<PathBuf> {
    if let Some(directory) = env::var_os(CACHE_VARIABLE) {
        return Ok(directory.into());
    }
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .map(|cache| cache.join("hangar-lab"))
        .with_context(|| format!("there is no home directory; set {CACHE_VARIABLE}"))
}

/// The management cluster's admin kubeconfig. It works inside the lab and on the host.
pub fn kubeconfig() -> PathBuf {
    control_plane().join("admin.kubeconfig")
}

/// The management API server's audit log: one JSON line for each mutating request.
pub fn audit_log() -> PathBuf {
    logs().join("audit.log")
}

/// The output of the lab's daemons, one `NAME.log` each.
pub fn logs() -> PathBuf {
    state("logs")
}

pub(crate) fn bin() -> PathBuf {
    state("bin")
}

pub(crate) fn control_plane() -> PathBuf {
    state("control-plane")
}

pub(crate) fn state(name: &str) -> PathBuf {
    Path::new(STATE).join(name)
}
