//! What the lab asks of the machine itself: root, some Debian packages, some kernel features.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;

use crate::paths;
use crate::process::{Run, step};

/// Whether this process is root.
pub fn is_root() -> bool {
    Uid::effective().is_root()
}

/// A command that runs `program` as root, through sudo if need be, with this user's cache and
/// `HANGAR_*` settings.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root() {
        return Ok(Command::new(program));
    }
    let sudo = find("sudo").context("the lab needs root, and sudo is not installed")?;
    let mut command = Command::new(sudo);
    command.arg("env").arg(format!("PATH={}", search_path()));
    command.arg(format!("{}={}", paths::CACHE_VARIABLE, paths::user_cache()?.display()));
    let settings = env::vars().filter(|(name, _)| name.starts_with("HANGAR_"));
    command.args(settings.map(|(name, value)| format!("{name}={value}"))).arg(program);
    Ok(command)
}

/// `PATH`, followed by the system's directories, which Debian leaves out of a user's.
pub(crate) fn search_path() -> String {
    format!("{}:{}", env::var("PATH").unwrap_or_default(), paths::SYSTEM_PATH)
}

pub(crate) fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// Installs the Debian package of each `(program, package)` whose program is missing.
pub(crate) fn require(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| find(program).is_none());
    let packages: Vec<&str> = missing.map(|(_, package)| *package).collect();
    if packages.is_empty() { Ok(()) } else { install(&packages) }
}

/// Installs Debian packages.
pub(crate) fn install(packages: &[&str]) -> Result<()> {
    let names = packages.join(", ");
    ensure!(find("apt-get").is_some(), "this machine lacks {names}, and has no apt-get to add it");
    step(&format!("installing {names}"), || {
        // One unreachable source fails the update without spoiling the others.
        let update = as_root("apt-get")?.arg("update").read();
        as_root("env")?
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "--yes"])
            .arg("--no-install-recommends")
            .args(packages)
            .read()
            .map(drop)
            .or_else(|error| update.and(Err(error)))
    })
}

/// Fails, naming what is missing, on a machine that cannot host the lab.
pub(crate) fn check() -> Result<()> {
    ensure!(env::consts::ARCH == "x86_64", "the lab needs an x86-64 machine");
    ensure!(is_root(), "the lab needs root");
    require(&[
        ("ip", "iproute2"),
        ("unshare", "util-linux"),
        ("nsenter", "util-linux"),
        ("curl", "curl"),
    ])?;
    Command::new("unshare")
        .args(["--mount", "--uts", "--ipc", "--net", "--cgroup", "--pid", "--fork", "true"])
        .read()
        .context("the lab needs to create namespaces, which takes CAP_SYS_ADMIN")?;
    for link in ["bridge", "veth"] {
        Command::new("unshare")
            .args(["--net", "ip", "link", "add", "type", link])
            .read()
            .with_context(|| format!("the lab needs a kernel with {link} links"))?;
    }
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    ensure!(mounts.contains(" /sys/fs/cgroup"), "the lab needs cgroups at /sys/fs/cgroup");
    let file_systems = fs::read_to_string("/proc/filesystems")?;
    let has_overlay = file_systems.contains("overlay") || Path::new("/lib/modules").exists();
    ensure!(has_overlay, "the lab needs a kernel with the overlay file system");
    warn_of_few_inotify_instances();
    Ok(())
}

/// Every machine's root is the host's, so they share one allowance, and kubelets die without it.
fn warn_of_few_inotify_instances() {
    const ENOUGH: u32 = 512;
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").unwrap_or_default();
    if limit.trim().parse().is_ok_and(|limit: u32| limit < ENOUGH) {
        eprintln!(
            "lab: workers may fail with \"too many open files\" unless you run \
             `sudo sysctl fs.inotify.max_user_instances={ENOUGH}`"
        );
    }
}
