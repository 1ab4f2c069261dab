//! Bringing the lab up, using it, and taking it down.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};

use crate::cgroup::Cgroup;
use crate::process::step;
use crate::releases::Release;
use crate::{
    Machine, NODES, daemon, gateway, host, images, kubevirt, machine, management, network, paths,
    supervisor, tools,
};

const STAND_INS: &str = "stand-ins";

/// The workspace's own programs that the lab runs.
#[derive(Clone, Debug)]
pub struct Programs {
    /// The path of the lab's own executable.
    pub lab: PathBuf,
    /// The path of `hangar-stand-ins`.
    pub stand_ins: PathBuf,
    /// The path of `hcp`.
    pub hcp: PathBuf,
}

impl Programs {
    /// The programs as Cargo leaves them in `directory`.
    pub fn in_directory(directory: &Path) -> Self {
        Self {
            lab: directory.join("hangar-lab"),
            stand_ins: directory.join("hangar-stand-ins"),
            hcp: directory.join("hcp"),
        }
    }
}

/// Starts the lab unless it is up, and serves `releases` there as well as the newest.
///
/// Whatever a crash has left of an earlier lab is removed first.
pub fn up(programs: &Programs, releases: &[Release]) -> Result<()> {
    host::check()?;
    let _lock = lock()?;
    umask(Mode::from_bits_truncate(0o022));
    if !is_up() {
        remove()?;
        start(programs)?;
    }
    for release in releases {
        step(&format!("packing {}", release.version), || images::publish_release(release))?;
    }
    let hcp = paths::bin().join("hcp");
    if hcp.is_symlink() {
        fs::remove_file(&hcp)?;
    }
    Ok(symlink(&programs.hcp, hcp)?)
}

/// Whether the lab finished starting, and all its daemons and management nodes still run.
pub fn is_up() -> bool {
    let mut daemons = management::DAEMONS.into_iter().chain([gateway::NAME, STAND_INS]);
    has_started()
        && daemons.all(daemon::is_running)
        && NODES.iter().all(|node| Machine::open(node).is_some_and(|node| node.is_running()))
}

/// Removes every process, cgroup, namespace and file of the lab. Only the caches stay.
pub fn down() -> Result<()> {
    ensure!(host::is_root(), "taking the lab down needs root");
    let _lock = lock()?;
    remove()
}

/// A command that runs in the lab's network, with `KUBECONFIG` set to the management cluster's,
/// and `kubectl`, `helm` and `hcp` on `PATH`. It needs root.
pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
    ensure!(has_started(), "the lab is not up; start it with `cargo xtask lab up`");
    let mut command = network::resolving_command(program);
    command
        .env("KUBECONFIG", paths::kubeconfig())
        .env("KUBECACHEDIR", paths::state("kubectl-cache"))
        .env("PATH", format!("{}:{}", paths::bin().display(), host::search_path()));
    // No proxy can be reached from there.
    for variable in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(variable).env_remove(variable.to_uppercase());
    }
    Ok(command)
}

fn start(programs: &Programs) -> Result<()> {
    tools::install_all(&[])?;
    machine::debian_root()?;
    step("packing images", || {
        create_state(programs)?;
        machine::prepare_layers()?;
        images::publish_common()?;
        images::publish_release(&Release::newest()?)
    })?;
    let kubectl = step("starting the control plane", || {
        network::create()?;
        daemon::launch(gateway::NAME, &mut supervisor::step("gateway"))?;
        management::start_control_plane()
    })?;
    step("starting the nodes", || {
        management::start_nodes(&kubectl)?;
        management::install_add_ons(&kubectl)?;
        kubevirt::install_crds(&paths::kubeconfig())?;
        daemon::start(STAND_INS, &paths::bin().join("hangar-stand-ins"), &[])?;
        management::wait_until_ready(&kubectl)?;
        daemon::check(STAND_INS)
    })?;

    let sudo_user = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    chown(paths::kubeconfig(), sudo_user, None)?;
    Ok(fs::write(started_marker(), "")?)
}

fn create_state(programs: &Programs) -> Result<()> {
    for directory in [paths::bin(), paths::logs(), machine::machines()] {
        fs::create_dir_all(directory)?;
    }
    // Machines' disks hold keys, and setuid programs that no user of the host should reach.
    fs::set_permissions(machine::machines(), Permissions::from_mode(0o700))?;
    Cgroup::plan()?;
    // Copies, so that the lab outlives a `cargo clean`.
    for (name, program) in
        [("hangar-lab", &programs.lab), ("hangar-stand-ins", &programs.stand_ins)]
    {
        fs::copy(program, paths::bin().join(name))
            .with_context(|| format!("cannot copy {}", program.display()))?;
    }
    symlink(tools::kubectl()?, paths::bin().join("kubectl"))?;
    Ok(symlink(tools::helm()?, paths::bin().join("helm"))?)
}

fn remove() -> Result<()> {
    if !Path::new(paths::STATE).exists() {
        return Ok(());
    }
    if has_started() {
        fs::remove_file(started_marker())?;
    }
    // With no record of cgroups, the lab never got as far as starting a process.
    if let Ok(cgroup) = Cgroup::lab() {
        cgroup.destroy()?;
    }
    network::release();
    fs::remove_dir_all(paths::STATE).with_context(|| format!("cannot remove {}", paths::STATE))
}

/// Keeps two `up`s or `down`s apart. It goes with its process, however that ends.
fn lock() -> Result<File> {
    fs::create_dir_all(paths::SYSTEM_CACHE)?;
    let directory = File::open(paths::SYSTEM_CACHE)?;
    directory.lock()?;
    Ok(directory)
}

fn has_started() -> bool {
    started_marker().exists()
}

fn started_marker() -> PathBuf {
    paths::state("started")
}
