//! The lab's management cluster, and the clusters that it hosts.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use hangar_lab::{Machine, paths, process::Run};

use crate::{Cluster, Object, program};

/// A namespace of the management cluster, with whatever an earlier run left in it removed.
pub fn fresh_namespace(name: &str) -> Result<Cluster> {
    let kubeconfig = paths::kubeconfig();
    ensure!(kubeconfig.exists(), "this needs the lab: run it with `cargo xtask test`");
    let namespace = Cluster::new(&kubeconfig)?.namespace(name)?;
    namespace.delete("hostedclusters,nodepools,secrets --all")?;
    Ok(namespace)
}

impl Cluster {
    /// The control plane namespace of the HostedCluster `name`.
    pub fn control_plane(&self, name: &str) -> Self {
        self.within(&format!("{}-{name}", self.namespace))
    }

    /// Waits until the HostedCluster `name` is available, and gives it as its admin sees it.
    pub fn guest(&self, name: &str) -> Result<Self> {
        self.until_is(&format!("hostedcluster/{name}"), "Available")?;
        let mut hcp = Command::new(program("hcp")?);
        hcp.args(["create", "kubeconfig", "--name", name, "--namespace", &self.namespace]);
        self.with_kubeconfig(name, &hcp.env("KUBECONFIG", &self.kubeconfig).read()?)
    }

    /// Another cluster, or another user of one.
    pub fn with_kubeconfig(&self, name: &str, kubeconfig: &str) -> Result<Self> {
        let path = self.scratch(&format!("{name}.kubeconfig"));
        fs::write(&path, kubeconfig)?;
        Self::new(&path)
    }

    /// A path that goes away with the lab.
    pub fn scratch(&self, name: &str) -> PathBuf {
        paths::logs().with_file_name(format!("{}-{name}", self.namespace))
    }

    /// Waits until a pool has exactly this many workers, all Ready and up to date.
    pub fn until_pool_has(&self, name: &str, size: usize) -> Result<Object> {
        self.until(&format!("nodepool/{name}"), &format!("{size} workers"), |pool| {
            pool.is("Ready") && !pool.is("UpdatingConfig") && *pool.at("/status/replicas") == size
        })
    }

    /// Fails if anything of the HostedCluster `name` is left, in the cluster or on the host.
    pub fn ensure_nothing_left(&self, name: &str) -> Result<()> {
        let namespace = self.control_plane(name).namespace;
        for volume in self.list("persistentvolumes")? {
            if volume.text("/spec/claimRef/namespace") == namespace {
                self.until_gone(&format!("persistentvolume/{}", volume.name()))?;
            }
        }
        let mut left = self.names(&format!("namespace/{namespace}"))?;
        left.extend(self.names("secrets --selector=app.kubernetes.io/managed-by=hangar")?);
        left.extend(self.control_plane(name).names("virtualmachines,machines,secrets")?);
        let pools = self.list("nodepools")?;
        let pools = pools.iter().filter(|pool| pool.text("/spec/clusterName") == name);
        left.extend(pools.map(|pool| format!("nodepool/{}", pool.name())));
        let on_host = fs::read_dir(paths::logs().with_file_name("machines"))?.flatten();
        let on_host = on_host.map(|entry| entry.file_name().to_string_lossy().into_owned());
        left.extend(on_host.filter(|machine| machine.ends_with(&namespace)));
        ensure!(left.is_empty(), "left behind: {left:?}");
        Ok(())
    }
}

/// A file on the machine of this name.
pub fn file_on(machine: &str, path: &str) -> Result<String> {
    let read = Machine::find(machine)?.command("cat")?.arg(path).read();
    read.with_context(|| format!("{path} on {machine}"))
}
