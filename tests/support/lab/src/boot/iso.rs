//! The host agent's ISO.
//!
//! ```text
//! ISO ▸ FAT image ▸ BOOTX64.EFI ▸ kernel, and an initramfs in three parts:
//!                                 the slot, uncompressed · drivers and BusyBox · the agent
//! ```
//!
//! The firmware loads all of it, so the agent needs no driver for the BMC's virtual drive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Kernel, busybox};
use crate::install::cached;
use crate::oci::{self, Layer};
use crate::process::Run;
use crate::{paths, product};

const ARGUMENTS: &str = "console=ttyS0,115200 console=tty0 quiet printk.devkmsg=on \
    scsi_mod.scan=sync nvme_core.multipath=N cryptomgr.notests";
/// Of the drivers' firmware, this is the only one that is free.
const FIRMWARE: &str = "lib/firmware/isci/isci_firmware.bin";

/// The part of the initramfs that does not change with the agent.
pub(crate) fn drivers() -> Result<PathBuf> {
    let kernel = Kernel::install()?;
    let files = (kernel.modules("", include_str!("../../assets/server/host-agent.modules"))?)
        .program(FIRMWARE, &kernel.root.join(FIRMWARE))
        .under(busybox("")?)
        .under(product::ca_roots()?);
    kernel.initramfs(&files, &paths::user_cache()?)
}

/// The ISO that boots `agent`, kept in `store`.
pub(crate) fn build(agent: &Path, store: &Path) -> Result<PathBuf> {
    let (kernel, drivers) = (Kernel::install()?, drivers()?);
    let stamp =
        Layer::default().program("agent", agent).program("drivers", &drivers).fingerprint()?;
    let key = oci::sha256(format!("{stamp} {ARGUMENTS}").as_bytes());
    let entry = cached(store, &format!("iso-{key:.12}"), |entry| {
        let scratch = tempfile::tempdir()?;
        let program = product::stripped(agent, scratch.path())?;
        let files =
            Layer::default().program("/init", &program).libraries(Path::new("/"), &[program])?;
        let initramfs = [
            slot(agent)?,
            fs::read(drivers)?,
            fs::read(kernel.initramfs(&files, scratch.path())?)?,
        ];
        let partition = scratch.path().join("efi.img");
        kernel.write_system_partition(ARGUMENTS, &initramfs.concat(), &partition)?;
        let mut xorriso = kernel.tool("xorriso");
        xorriso.args("-as mkisofs -V HANGAR -e efi.img -no-emul-boot".split(' '));
        xorriso.args("-efi-boot-part --efi-boot-image -o".split(' '));
        xorriso.arg(entry.join("host-agent.iso")).arg(partition).read().map(drop)
    })?;
    Ok(entry.join("host-agent.iso"))
}

/// The slot's archive, after as many zeros as put the slot itself at the start of a sector.
fn slot(agent: &Path) -> Result<Vec<u8>> {
    let slot = Command::new(agent).arg("empty-slot").read()?;
    let archive = Layer::default().text("/boot-config", &slot).to_cpio()?;
    let start = archive.windows(slot.len()).position(|part| part == slot.as_bytes());
    let start = start.context("the slot is not in its archive")?;
    Ok([vec![0; start.next_multiple_of(512) - start], archive].concat())
}
