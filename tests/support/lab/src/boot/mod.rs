//! Media that boot on UEFI: the host agent's ISO, and a disk image of the lab's node.

pub(crate) mod disk;
pub(crate) mod iso;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::cached;
use crate::oci::{self, Layer};
use crate::process::Run;
use crate::{host, paths, tools};

const MIB: u64 = 1 << 20;

/// Debian's kernel for x86-64.
struct Kernel {
    root: PathBuf,
    version: String,
}

impl Kernel {
    fn install() -> Result<Self> {
        let root = tools::boot_tools()?;
        let only = fs::read_dir(root.join("lib/modules"))?.next().context("there is no kernel")?;
        Ok(Self { version: only?.file_name().to_string_lossy().into_owned(), root })
    }

    fn tool(&self, name: &str) -> Command {
        Command::new(self.root.join("launchers").join(name))
    }

    /// The modules that are named in `list`, and all that they need, under `PREFIX/lib/modules`.
    fn modules(&self, prefix: &str, list: &str) -> Result<Layer> {
        let lines = list.lines().filter(|line| !line.starts_with('#'));
        let names: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
        let key = oci::sha256(format!("{} {names:?}", self.version).as_bytes());
        let entry = cached(&paths::user_cache()?, &format!("modules-{key:.12}"), |entry| {
            let index = |root| self.tool("depmod").arg("-b").arg(root).arg(&self.version).read();
            if !self.root.join("lib/modules").join(&self.version).join("modules.dep").exists() {
                index(self.root.as_path())?;
            }
            let mut modprobe = self.tool("modprobe");
            modprobe.args(["--config=/dev/null", "--show-depends", "--all", "--dirname"]);
            let steps = modprobe.arg(&self.root).args(["-S", &self.version]).args(&names).read()?;
            let files: BTreeSet<&Path> = (steps.lines())
                .filter_map(|step| Some(Path::new(step.strip_prefix("insmod ")?.trim())))
                .collect();
            let mut chosen = Layer::default();
            for file in files {
                chosen = chosen.program(file.strip_prefix(&self.root)?, file);
            }
            chosen.write_directory(entry)?;
            index(entry).map(drop)
        })?;
        Layer::default().tree(Path::new(prefix), &entry)
    }

    /// `files` as one part of an initramfs, in the format that the kernel unpacks fastest.
    fn initramfs(&self, files: &Layer, cache: &Path) -> Result<PathBuf> {
        let entry = cached(cache, &format!("initramfs-{:.12}", files.fingerprint()?), |entry| {
            fs::write(entry.join("cpio"), files.to_cpio()?)?;
            self.tool("zstd").args(["--rm", "--quiet"]).arg(entry.join("cpio")).read().map(drop)
        })?;
        Ok(entry.join("cpio.zst"))
    }

    /// Writes an EFI system partition, whose loader holds the kernel and the rest in one file.
    fn write_system_partition(
        &self,
        arguments: &str,
        initramfs: &[u8],
        image: &Path,
    ) -> Result<()> {
        host::require(&[("objcopy", "binutils")])?;
        let scratch = tempfile::tempdir()?;
        let kernel = fs::read(self.root.join(format!("boot/vmlinuz-{}", self.version)))?;
        let mut objcopy = Command::new("objcopy");
        for (section, address, content) in [
            (".cmdline", 0x3_0000, arguments.as_bytes()),
            (".linux", 0x200_0000, &kernel),
            (".initrd", 0x300_0000, initramfs),
        ] {
            fs::write(scratch.path().join(section), content)?;
            objcopy.arg(format!("--add-section={section}={section}"));
            objcopy.arg(format!("--change-section-vma={section}={address}"));
        }
        let loader = scratch.path().join("EFI/BOOT/BOOTX64.EFI");
        fs::create_dir_all(loader.with_file_name(""))?;
        let stub = self.root.join("usr/lib/systemd/boot/efi/linuxx64.efi.stub");
        objcopy.current_dir(&scratch).arg(stub).arg(&loader).read()?;

        File::create(image)?.set_len((loader.metadata()?.len() / MIB + 2) * MIB)?;
        self.tool("mformat").arg("-i").arg(image).arg("::").read()?;
        let mut mcopy = self.tool("mcopy");
        mcopy.current_dir(&scratch).arg("-i").arg(image).args(["-s", "EFI", "::"]).read().map(drop)
    }
}

/// BusyBox, which also loads the modules that the kernel asks for.
fn busybox(prefix: &str) -> Result<Layer> {
    let path = format!("{prefix}/bin/busybox");
    let layer = Layer::default().program(&path, &tools::busybox()?);
    Ok(layer.symlink(format!("{prefix}/sbin/modprobe"), path))
}
