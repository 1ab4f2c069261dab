//! The lab's node as a qcow2 image of a whole disk, such as a distribution publishes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Kernel, MIB, busybox};
use crate::install::cached;
use crate::oci::{self, Layer};
use crate::process::Run;
use crate::{machine, paths, tools};

pub(crate) const IMAGE: &str = "node.qcow2";
pub(crate) const CHECKSUMS: &str = "SHA256SUMS";

/// For an emulated processor. With `norandmaps`, it translates each library once and not per process.
const ARGUMENTS: &str = "console=ttyS0 quiet mitigations=off norandmaps cryptomgr.notests \
    init_on_alloc=0 apparmor=0 audit=0 systemd.mask=ldconfig.service \
    systemd.mask=systemd-journal-catalog-update.service";
const EARLY_MODULES: &str = "virtio_pci virtio_scsi virtio_net sd_mod crc32c_generic ext4";
/// A quarter of the system, and a kubelet that fails until user data comes: both would only cost time.
const UNUSED: &str = "usr/bin/ctr usr/bin/containerd-shim usr/bin/containerd-shim-runc-v1 \
    usr/lib/*/perl usr/lib/*/gconv usr/share/perl usr/share/i18n var/lib/dpkg/info \
    etc/systemd/system/multi-user.target.wants/kubelet.service";
/// In MiB.
const ROOT_START: u64 = 32;
const ROOT_SIZE: u64 = 3 << 10;

/// A directory with [`IMAGE`] and [`CHECKSUMS`]. Needs root.
pub(crate) fn build() -> Result<PathBuf> {
    let (kernel, debian) = (Kernel::install()?, machine::debian_root()?);
    let [early, late] = modules()?;
    let init = include_str!("../../assets/server/init.sh").replace("@MODULES@", EARLY_MODULES);
    let early = early.under(busybox("")?).text("/init", &init);
    let files = machine::node()?.under(late).under(busybox("/usr")?);
    let sources = (&debian, early.fingerprint()?, files.fingerprint()?, ARGUMENTS, UNUSED);
    let key = oci::sha256(format!("{sources:?}").as_bytes());

    cached(Path::new(paths::SYSTEM_CACHE), &format!("node-disk-{key:.12}"), |entry| {
        let scratch = tempfile::tempdir_in(entry)?;
        let [raw, system, upper] = ["raw", "system", "upper"].map(|name| scratch.path().join(name));
        let initramfs = fs::read(kernel.initramfs(&early, scratch.path())?)?;
        kernel.write_system_partition(ARGUMENTS, &initramfs, &system)?;
        partition(&raw, &system)?;
        files.write_directory(&upper)?;
        fill_root(&raw, &upper, &debian)?;

        let image = entry.join(IMAGE);
        tool("qemu-img")?
            .args(["convert", "-f", "raw", "-O", "qcow2"])
            .arg(raw)
            .arg(&image)
            .read()?;
        let checksums = format!("{}  {IMAGE}\n", oci::sha256_of_file(&image)?);
        Ok(fs::write(entry.join(CHECKSUMS), checksums)?)
    })
}

/// Those of the initramfs, and those of the root file system.
pub(crate) fn modules() -> Result<[Layer; 2]> {
    let (kernel, late) = (Kernel::install()?, include_str!("../../assets/server/node.modules"));
    Ok([kernel.modules("", EARLY_MODULES)?, kernel.modules("usr", late)?])
}

fn partition(raw: &Path, system: &Path) -> Result<()> {
    let disk = File::create(raw)?;
    disk.set_len((ROOT_START + ROOT_SIZE + 1) * MIB)?;
    disk.write_all_at(&fs::read(system)?, MIB)?;
    let table =
        format!("label: gpt\n1MiB,{}MiB,U\n{ROOT_START}MiB,{ROOT_SIZE}MiB,L\n", ROOT_START - 1);
    tool("sfdisk")?.args(["--no-tell-kernel", "--no-reread"]).arg(raw).feed(&table).map(drop)
}

/// The overlay is mounted in a namespace of its own, and goes with it.
fn fill_root(raw: &Path, upper: &Path, lower: &Path) -> Result<()> {
    let script = format!(
        r#"mkdir "$0.work"
        mount -t overlay -o "upperdir=$0,workdir=$0.work,lowerdir=$1" overlay "$0"
        (cd "$0" && rm -rf {UNUSED}); shift; exec "$@""#
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "sh", "-ec", &script]).args([upper, lower]);
    unshare.arg(tools::disk_tools()?.join("mke2fs")).args(["-q", "-t", "ext4", "-L", "root"]);
    let options = format!("offset={},nodiscard,assume_storage_prezeroed=1", ROOT_START * MIB);
    unshare.args(["-E", &options, "-d"]).args([upper, raw]).arg(format!("{ROOT_SIZE}M"));
    unshare.read().map(drop)
}

fn tool(name: &str) -> Result<Command> {
    Ok(Command::new(tools::disk_tools()?.join(name)))
}
