//! The lab's cgroups. They confine each machine, and they are how `down` finds every process
//! after a crash.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::paths;
use crate::process::wait_until;

/// One mounted cgroup hierarchy. A host has one with cgroup v2, and many with v1.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hierarchy {
    pub mount_point: PathBuf,
    /// The mount options that name a v1 hierarchy, such as `cpu,cpuacct`. None for v2.
    pub controllers: Option<String>,
    /// The lab's own cgroup.
    lab: PathBuf,
}

/// A cgroup of the lab, in every hierarchy.
pub(crate) struct Cgroup {
    pub hierarchies: Vec<Hierarchy>,
    name: String,
}

impl Cgroup {
    /// Chooses and records where the lab's cgroups go, for later processes to find.
    pub(crate) fn plan() -> Result<()> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        Ok(fs::write(record(), serde_json::to_vec(&hierarchies(&mounts, &membership))?)?)
    }

    /// The cgroup that holds all the others.
    pub(crate) fn lab() -> Result<Self> {
        Self::named("")
    }

    pub(crate) fn named(name: &str) -> Result<Self> {
        let record = fs::read(record()).context("the lab is not up")?;
        Ok(Self { hierarchies: serde_json::from_slice(&record)?, name: name.to_owned() })
    }

    /// Creates the cgroup and moves this process into it.
    pub(crate) fn join(&self) -> Result<()> {
        for hierarchy in &self.hierarchies {
            let own = hierarchy.lab.join(&self.name);
            create(&hierarchy.lab)
                .and_then(|()| delegate(&hierarchy.lab))
                .and_then(|()| create(&own))
                .and_then(|()| Ok(fs::write(own.join("cgroup.procs"), "0")?))
                .with_context(|| format!("cannot enter the cgroup {}", own.display()))?;
        }
        Ok(())
    }

    /// The processes in this cgroup and below it.
    pub(crate) fn processes(&self) -> BTreeSet<i32> {
        let mut processes = BTreeSet::new();
        for directory in self.directories() {
            let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            processes.extend(listed.lines().flat_map(str::parse::<i32>));
        }
        // A process of another PID namespace is listed as 0, which `kill` takes for our own group.
        processes.remove(&0);
        processes
    }

    /// Whether the process `pid` is alive, and in this cgroup or below it.
    pub(crate) fn holds(&self, pid: u32) -> bool {
        let own = Path::new("hangar-lab").join(&self.name);
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let mut ancestors = membership.lines().flat_map(|line| Path::new(line).ancestors());
        // A zombie still has a cgroup, but no longer a root directory.
        ancestors.any(|path| path.ends_with(&own))
            && Path::new(&format!("/proc/{pid}/root")).exists()
    }

    /// Kills everything in the cgroup, and removes it.
    pub(crate) fn destroy(&self) -> Result<()> {
        wait_until("the lab's processes to die", Duration::from_secs(60), || {
            // Both calls race with processes that are exiting; the next round sees what is left.
            for pid in self.processes() {
                kill(Pid::from_raw(pid), Signal::SIGKILL).ok();
            }
            let directories = self.directories();
            // runc freezes a container for a moment, and under v1 a frozen process cannot die.
            for state in directories.iter().map(|path| path.join("freezer.state")) {
                state.exists().then(|| fs::write(state, "THAWED"));
            }
            let removed = directories.iter().rev().filter(|path| fs::remove_dir(path).is_ok());
            Ok(removed.count() == directories.len())
        })
    }

    /// This cgroup and its descendants in every hierarchy, parents first.
    fn directories(&self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut pending: Vec<PathBuf> =
            self.hierarchies.iter().map(|hierarchy| hierarchy.lab.join(&self.name)).collect();
        while let Some(directory) = pending.pop() {
            let Ok(entries) = fs::read_dir(&directory) else { continue };
            let is_cgroup = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|t| t.is_dir());
            pending.extend(entries.flatten().filter(is_cgroup).map(|entry| entry.path()));
            found.push(directory);
        }
        found
    }
}

fn record() -> PathBuf {
    paths::state("cgroups.json")
}

fn create(cgroup: &Path) -> Result<()> {
    fs::create_dir_all(cgroup)?;
    // A new v1 cpuset is empty, and takes no process until it is given CPUs and memory.
    let is_v1 = cgroup.join("tasks").exists();
    for setting in ["cpuset.cpus", "cpuset.mems"] {
        let file = cgroup.join(setting);
        if is_v1 && fs::read_to_string(&file).is_ok_and(|value| value.trim().is_empty()) {
            fs::write(file, fs::read(cgroup.with_file_name(setting))?)?;
        }
    }
    Ok(())
}

/// Hands a v2 cgroup's controllers on to its children.
fn delegate(cgroup: &Path) -> Result<()> {
    let controllers = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
    for controller in controllers.split_whitespace() {
        fs::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}"))?;
    }
    Ok(())
}

/// Reads `/proc/self/mounts` and `/proc/self/cgroup`.
///
/// On v1 the lab goes below the caller, whose limits then apply to it. On v2 a cgroup with
/// processes cannot have children with controllers, so it goes at the top.
fn hierarchies(mounts: &str, membership: &str) -> Vec<Hierarchy> {
    let own_v1_cgroup = |options: &str| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let first = controllers.split(',').next()?;
            options.split(',').any(|option| option == first).then_some((controllers, path))
        })
    };
    let hierarchy = |line: &str| {
        let (mount_point, (controllers, parent)) = match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] => (point, ("", "")),
            [_, point, "cgroup", options, ..] => (point, own_v1_cgroup(options)?),
            _ => return None,
        };
        mount_point.starts_with("/sys/fs/cgroup").then(|| Hierarchy {
            mount_point: mount_point.into(),
            controllers: (!controllers.is_empty()).then(|| controllers.to_owned()),
            lab: Path::new(mount_point).join(parent).join("hangar-lab"),
        })
    };
    mounts.lines().filter_map(hierarchy).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hierarchy(mount_point: &str, controllers: Option<&str>, lab: &str) -> Hierarchy {
        let controllers = controllers.map(str::to_owned);
        Hierarchy { mount_point: mount_point.into(), controllers, lab: lab.into() }
    }

    #[test]
    fn on_v1_the_lab_goes_below_the_caller() {
        let mounts = "tmpfs /sys/fs/cgroup tmpfs rw 0 0\n\
                      cgroup /sys/fs/cgroup/cpu cgroup rw,cpu,cpuacct 0 0\n";
        assert_eq!(
            hierarchies(mounts, "2:cpuset:/\n1:cpu,cpuacct:/job\n0::/\n"),
            [hierarchy(
                "/sys/fs/cgroup/cpu",
                Some("cpu,cpuacct"),
                "/sys/fs/cgroup/cpu/job/hangar-lab"
            )]
        );
    }

    #[test]
    fn on_v2_the_lab_goes_at_the_top() {
        assert_eq!(
            hierarchies("cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n", "0::/user.slice\n"),
            [hierarchy("/sys/fs/cgroup", None, "/sys/fs/cgroup/hangar-lab")]
        );
    }
}
