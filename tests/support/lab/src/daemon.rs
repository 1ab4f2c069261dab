//! The lab's long-running processes. Each has a cgroup of its own, and outlives its starter.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cgroup::Cgroup;
use crate::process::{tail, wait_until};
use crate::{network, paths, supervisor};

/// Starts `program` inside the lab's network.
pub(crate) fn start(name: &str, program: &Path, arguments: &[String]) -> Result<()> {
    launch(name, supervisor::step("daemon").arg(name).arg(program).args(arguments))
}

/// Starts a command that calls [`detach`], and waits until it has.
pub(crate) fn launch(name: &str, command: &mut Command) -> Result<()> {
    let output = File::create(log(name))?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
    wait_until(&format!("{name} to start"), Duration::from_secs(10), || {
        ensure!(child.try_wait()?.is_none(), "it exited; {}", tail(&log(name)));
        Ok(is_running(name))
    })
}

pub(crate) fn is_running(name: &str) -> bool {
    Cgroup::named(name).is_ok_and(|cgroup| !cgroup.processes().is_empty())
}

/// Fails, quoting its log, if a daemon has exited.
pub(crate) fn check(name: &str) -> Result<()> {
    ensure!(is_running(name), "{name} exited; {}", tail(&log(name)));
    Ok(())
}

/// Moves this process out of its starter's session and into the cgroup `name`.
pub(crate) fn detach(name: &str) -> Result<()> {
    nix::unistd::setsid()?;
    Cgroup::named(name)?.join()
}

pub(crate) fn become_daemon(name: &str, program: &str, arguments: &[&str]) -> Result<()> {
    network::enter()?;
    detach(name)?;
    let error = Command::new(program).args(arguments).env("KUBECONFIG", paths::kubeconfig()).exec();
    Err(error).with_context(|| format!("cannot start {program}"))
}

fn log(name: &str) -> PathBuf {
    paths::logs().join(format!("{name}.log"))
}
