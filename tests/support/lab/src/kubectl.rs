//! kubectl, bound to one cluster.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::process::{Run, wait_until};
use crate::tools;

/// The lab's kubectl and a kubeconfig.
#[derive(Clone, Debug)]
pub struct Kubectl {
    program: PathBuf,
    kubeconfig: PathBuf,
}

impl Kubectl {
    /// Binds the lab's kubectl to `kubeconfig`.
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        Ok(Self { program: tools::kubectl()?, kubeconfig: kubeconfig.to_owned() })
    }

    /// A kubectl command with no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // Clusters come and go at the same addresses, so none shares another's discovery cache.
        let cache = self.kubeconfig.with_extension("cache");
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", cache);
        command
    }

    /// Runs kubectl and returns its standard output.
    pub fn read(&self, arguments: &[&str]) -> Result<String> {
        self.command().args(arguments).read()
    }

    /// Applies a manifest, on the server's side.
    pub fn apply(&self, manifest: &str) -> Result<()> {
        self.command().args(["apply", "--server-side", "--filename=-"]).feed(manifest).map(drop)
    }

    /// Waits for the API server to be ready, for as long as `alive` does not fail.
    pub(crate) fn wait_for_api(&self, mut alive: impl FnMut() -> Result<()>) -> Result<()> {
        wait_until("the API server", Duration::from_secs(120), || {
            alive()?;
            Ok(self.read(&["get", "--raw=/readyz", "--request-timeout=5s"]).is_ok())
        })
    }
}
