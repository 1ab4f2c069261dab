//! From the power button to systemd. These steps run in the single-threaded `hangar-lab` program.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{chdir, pivot_root, sethostname, setsid};

use super::Machine;
use crate::cgroup::Hierarchy;
use crate::supervisor;

/// On the host's file system, because neither overlays nor the kubelet work on an overlay.
const DISKS: [&str; 3] = ["/var/lib/containerd", "/var/lib/kubelet", Machine::VOLUMES];

const DEVICES: [(&str, u64, u64); 7] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("kmsg", 1, 11),
    ("tty", 5, 0),
];

/// Settings of the host that the kubelet insists on. A machine sees them as the kubelet wants.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// Makes the machine's cgroups and network, and starts [`init`] as the first process in them.
pub(crate) fn power_on(id: &str) -> Result<()> {
    let machine = Machine::open(id).context("no such machine")?;
    machine.cgroup()?.join()?;
    unshare(CloneFlags::CLONE_NEWNET)?;
    machine.flavour.network().plug(machine.address)?;
    unshare(CloneFlags::CLONE_NEWPID)?;
    let init = supervisor::step("init").arg(id).spawn()?;
    Ok(fs::write(machine.path("pid"), init.id().to_string())?)
}

/// Mounts the machine's file systems and becomes its init. The host sees none of the mounts.
pub(crate) fn init(id: &str) -> Result<()> {
    let machine = Machine::open(id).context("no such machine")?;
    let hierarchies = machine.cgroup()?.hierarchies;
    setsid()?;
    unshare(
        CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWCGROUP,
    )?;
    change("/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    sethostname(machine.hostname())?;

    enter_root(&machine)?;
    mount_dev()?;
    mount_new("tmpfs", "/run", "mode=755")?;
    mount_proc()?;
    mount_sys(&hierarchies)?;
    change("/", MsFlags::MS_REC | MsFlags::MS_SHARED)?;

    Err(Command::new(machine.flavour.init()).env("container", "lab").exec().into())
}

fn enter_root(machine: &Machine) -> Result<()> {
    let (root, work) = (machine.path("root"), machine.path("work"));
    fs::create_dir_all(&work)?;
    let lower = std::env::join_paths(machine.flavour.layers())?;
    let layers = format!(
        "lowerdir={},upperdir={},workdir={}",
        lower.display(),
        machine.path("upper").display(),
        work.display()
    );
    mount_new("overlay", &root, &layers)?;
    for mount_point in DISKS {
        let (disk, inside) = (machine.disk(mount_point), root.join(mount_point.trim_matches('/')));
        fs::create_dir_all(&disk)?;
        fs::create_dir_all(&inside)?;
        bind(&disk, &inside)?;
    }
    chdir(&root)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(chdir("/")?)
}

fn mount_dev() -> Result<()> {
    mount_new("tmpfs", "/dev", "mode=755")?;
    umask(Mode::empty());
    for (name, major, minor) in DEVICES {
        let (path, mode) = (format!("/dev/{name}"), Mode::from_bits_truncate(0o666));
        mknod(path.as_str(), SFlag::S_IFCHR, mode, makedev(major, minor))?;
    }
    umask(Mode::from_bits_truncate(0o022));
    mount_new("devpts", "/dev/pts", "newinstance,ptmxmode=666,mode=620,gid=5")?;
    Ok(symlink("pts/ptmx", "/dev/ptmx")?)
}

/// Of the kernel's settings, only the network's are the machine's own.
fn mount_proc() -> Result<()> {
    mount_new("proc", "/proc", "")?;
    bind("/proc/sys", "/proc/sys")?;
    bind("/proc/sys/net", "/proc/sys/net")?;
    make_read_only("/proc/sys")?;
    fs::create_dir("/run/sysctl")?;
    for (setting, value) in KUBELET_SYSCTLS {
        let shown = Path::new("/run/sysctl").join(setting.replace('/', "."));
        fs::write(&shown, value)?;
        bind(shown, Path::new("/proc/sys").join(setting))?;
    }
    Ok(())
}

/// Mounted in a new cgroup namespace, each hierarchy shows the machine's cgroup as its top.
fn mount_sys(hierarchies: &[Hierarchy]) -> Result<()> {
    mount_new("sysfs", "/sys", "")?;
    make_read_only("/sys")?;
    if hierarchies.iter().any(|hierarchy| hierarchy.controllers.is_some()) {
        mount_new("tmpfs", "/sys/fs/cgroup", "mode=755")?;
    }
    hierarchies.iter().try_for_each(|hierarchy| match &hierarchy.controllers {
        Some(controllers) => mount_new("cgroup", &hierarchy.mount_point, controllers),
        None => mount_new("cgroup2", &hierarchy.mount_point, ""),
    })
}

fn mount_new(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("cannot mount {kind} at {}", target.display()))
}

fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    let target = target.as_ref();
    mount(Some(source.as_ref()), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot bind over {}", target.display()))
}

fn make_read_only(target: &str) -> Result<()> {
    change(target, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)
}

fn change(target: &str, flags: MsFlags) -> Result<()> {
    mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot set {flags:?} on {target}"))
}
