//! Taking the management control plane away for a while.

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cgroup::Cgroup;

const DAEMONS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// While this lives, the management control plane takes connections and answers none.
pub struct Outage(Vec<Pid>);

impl Outage {
    /// Suspends the control plane's processes with SIGSTOP, until this is dropped.
    pub fn begin() -> Result<Self> {
        let mut outage = Self(Vec::new());
        for name in DAEMONS {
            for process in Cgroup::named(name)?.processes().into_iter().map(Pid::from_raw) {
                kill(process, Signal::SIGSTOP)?;
                outage.0.push(process);
            }
        }
        Ok(outage)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        for &process in &self.0 {
            kill(process, Signal::SIGCONT).ok();
        }
    }
}
