//! Erases whole disks, all at once, each in the quickest way that leaves nothing to be read.

use std::{
    io,
    ops::Range,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use hangar_host_protocol::Cleaning;
use parking_lot::Mutex;

use super::{check_found, check_listed, collect_errors, nvme, open_unshared, unshared};
use crate::{Target, hardware::Drive};

/// How many bytes are erased between two updates of progress, and two checks of whether to stop.
const DISCARD_STEP: u64 = 1 << 30;
const OVERWRITE_STEP: u64 = 64 << 20;

pub(crate) struct Erasure {
    disks: Vec<Disk>,
    is_stopped: AtomicBool,
}

struct Disk {
    path: String,
    size: u64,
    may_sanitize: bool,
    target: Mutex<Target>,
    erased: AtomicU64,
}

/// Called with how many bytes of a disk are done. It fails once the work is to stop.
pub(super) type OnProgress<'a> = &'a dyn Fn(u64) -> Result<()>;

impl Erasure {
    /// Fails unless every disk can be erased, so that no hours are spent in vain.
    pub(crate) fn open(drives: &[Drive], job: &Cleaning) -> Result<Self> {
        check_listed(drives, job)?;
        let mut disks = Vec::new();
        let open = |drive: &Drive| {
            let target = open_unshared(drive, &job.sharing)?;
            disks.push(Disk {
                path: drive.path().into(),
                size: target.size(),
                may_sanitize: drive.is_whole_nvme_drive(),
                target: target.into(),
                erased: 0.into(),
            });
            Ok(())
        };
        collect_errors(unshared(drives, &job.sharing).map(open).chain([check_found(drives, job)]))?;
        Ok(Self { disks, is_stopped: false.into() })
    }

    /// The bytes that are done, and all of them.
    pub(crate) fn progress(&self) -> (u64, u64) {
        let erased = self.disks.iter().map(|disk| disk.erased.load(Relaxed)).sum();
        (erased, self.disks.iter().map(|disk| disk.size).sum())
    }

    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    pub(crate) fn run(&self, log: impl Fn(&str) + Sync) -> Result<()> {
        let erase = |disk: &Disk| {
            log(&format!("erasing {}", disk.path));
            let method = self.erase(disk).with_context(|| format!("cannot erase {}", disk.path))?;
            log(&format!("erased {} by {method}", disk.path));
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                self.disks.iter().map(|disk| scope.spawn(|| erase(disk))).collect();
            let bug = |_| Err(anyhow!("the agent has a bug: see the server's console"));
            collect_errors(threads.into_iter().map(|thread| thread.join().unwrap_or_else(bug)))
        })
    }

    fn erase(&self, disk: &Disk) -> Result<&'static str> {
        let on_progress = |bytes| {
            disk.erased.store(bytes, Relaxed);
            ensure!(!self.is_stopped.load(Relaxed), "the hub ended the operation");
            Ok(())
        };
        let mut target = disk.target.lock();
        on_progress(0)?;
        target.wipe()?;
        if disk.may_sanitize && nvme::sanitize(target.file(), disk.size, &on_progress)? {
            // What a sanitized drive reads as is up to its maker.
            target.flush_cache()?;
            target.wipe()?;
            return Ok("sanitizing");
        }
        zero(&target, DISCARD_STEP, |range| target.discard(range), &on_progress)
    }
}

/// Makes the whole disk read as zeros, by `discard` for as long as that is seen to work.
pub(super) fn zero(
    target: &Target,
    step: u64,
    discard: impl Fn(Range<u64>) -> io::Result<()>,
    on_progress: OnProgress,
) -> Result<&'static str> {
    let size = target.size();
    let mut done = 0;
    while done < size && is_discarded(target, done..size.min(done + step), &discard)? {
        done = size.min(done + step);
        on_progress(done)?;
    }
    let method = if done == size { "discarding" } else { "overwriting" };
    while done < size {
        let end = size.min(done + OVERWRITE_STEP);
        target.write_zeros(done..end)?;
        target.flush_cache()?;
        done = end;
        on_progress(done)?;
    }
    target.flush_cache()?;
    Ok(method)
}

/// Some controllers promise zeros and keep the data. So the first, middle and last sectors of the
/// range are filled beforehand, and must be blank afterwards.
fn is_discarded(
    target: &Target,
    range: Range<u64>,
    discard: impl Fn(Range<u64>) -> io::Result<()>,
) -> io::Result<bool> {
    let size = target.sector_size().min(range.end - range.start);
    let middle = (range.end - range.start - size) / 2 / size * size;
    let probes = [range.start, range.start + middle, range.end - size];
    let mut sector = vec![0xff; size as usize];
    probes.iter().try_for_each(|offset| target.file().write_all_at(&sector, *offset))?;
    target.flush_cache()?;
    if discard(range).is_err() {
        return Ok(false);
    }
    target.flush_cache()?;
    for offset in probes {
        target.file().read_exact_at(&mut sector, offset)?;
        if sector.iter().any(|byte| *byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}
