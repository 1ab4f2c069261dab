//! A disk that is being written. Its first MiB, without which it cannot boot, waits in memory.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};

use super::read_more;
use crate::Error;

pub(super) const MIB: u64 = 1 << 20;
/// The innermost signature is LUKS2's second header, which starts up to 4 MiB in.
const SIGNATURES: u64 = 5 * MIB;
/// Where Ceph keeps copies of an OSD's label. Each begins a stretch of [`SIGNATURES`] bytes, which
/// also takes in the copy of an OSD on a logical volume that starts a MiB in.
const LABEL_COPIES: [u64; 4] = [1 << 30, 10 << 30, 100 << 30, 1000 << 30];
const WRITEBACK: usize = 8 << 20;
/// Small enough to stay in the processor's cache between two copies.
const BLOCK: usize = 256 << 10;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// An open disk, or a file that stands for one.
pub struct Target {
    file: File,
    size: u64,
    sector_size: u64,
    /// The partitions that it had, in bytes.
    partitions: Vec<Range<u64>>,
    head: Vec<u8>,
    /// A range that has yet to be zeroed. Disks clear one long range far faster than many short
    /// ones.
    pending_zeros: Range<u64>,
    dirty: usize,
    position: u64,
}

impl Target {
    /// `sector_size` is the logical one, and `partitions` are the byte ranges that the disk has
    /// now.
    pub fn open(path: &Path, sector_size: u64, partitions: Vec<Range<u64>>) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).open(path)?;
        let size = file.seek(SeekFrom::End(0))?;
        let head = vec![0; size.min(MIB) as usize];
        Ok(Self {
            file,
            size,
            sector_size,
            partitions,
            head,
            pending_zeros: 0..0,
            dirty: 0,
            position: 0,
        })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn partitions(&self) -> &[Range<u64>] {
        &self.partitions
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn sector_size(&self) -> u64 {
        self.sector_size
    }

    /// Zeroes the places of signatures in each partition, and then in the disk. In that order, a
    /// wipe that is cut short leaves the table that the next one needs.
    pub fn wipe(&mut self) -> io::Result<()> {
        self.head.fill(0);
        self.pending_zeros = 0..0;
        let whole = 0..self.size;
        for ranges in [self.partitions.as_slice(), std::slice::from_ref(&whole)] {
            for range in ranges {
                let end = range.end.min(self.size);
                let reach = end.saturating_sub(range.start).min(SIGNATURES);
                // Really written, since some controllers take a discard for a mere hint.
                for start in LABEL_COPIES.map(|offset| range.start.saturating_add(offset)) {
                    self.write_zeros(start..end.min(start.saturating_add(SIGNATURES)))?;
                }
                self.write_zeros(end - reach..end)?;
                self.write_zeros(range.start..range.start + reach)?;
            }
            self.file.sync_all()?;
        }
        Ok(())
    }

    /// Writes all of `source`, from `offset` on.
    pub(super) fn copy(&mut self, mut offset: u64, source: &mut impl Read) -> Result<(), Error> {
        // Whole blocks, or the kernel would read each page that a write covers in part.
        let mut block = Vec::new();
        while read_more(source, BLOCK as u64, &mut block)? > 0 {
            let end = offset + block.len() as u64;
            if end > self.size {
                return Err(Error::TooLarge { needed: end, size: self.size });
            }
            if ZEROS.starts_with(&block) {
                self.zero(offset..end)?;
            } else {
                self.write_at(offset, &block)?;
            }
            offset = end;
            block.clear();
        }
        Ok(self.flush_zeros()?)
    }

    pub(super) fn write_at(&mut self, offset: u64, data: &[u8]) -> io::Result<()> {
        if offset.saturating_add(data.len() as u64) > self.size {
            return Err(io::Error::other("that is past its end"));
        }
        let held = self.head.get_mut(offset as usize..).unwrap_or_default();
        let taken = (&mut *held).write(data)?;
        self.file.write_all_at(data.get(taken..).unwrap_or_default(), offset + taken as u64)?;
        self.dirty += data.len();
        if self.dirty >= WRITEBACK {
            self.dirty = 0;
            // This starts the disk on what is cached, and frees what it has finished.
            posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        }
        Ok(())
    }

    /// Makes `range` read as zeros once [`Target::flush_zeros`] has been called.
    pub(super) fn zero(&mut self, range: Range<u64>) -> io::Result<()> {
        if range.start != self.pending_zeros.end {
            self.flush_zeros()?;
            self.pending_zeros.start = range.start;
        }
        self.pending_zeros.end = range.end;
        Ok(())
    }

    pub(super) fn flush_zeros(&mut self) -> io::Result<()> {
        let Range { start, end } = std::mem::take(&mut self.pending_zeros);
        let held = self.head.len() as u64;
        let within = start.min(held) as usize..end.min(held) as usize;
        self.head.get_mut(within).unwrap_or_default().fill(0);
        let start = start.max(held);
        if start < end && self.discard(start..end).is_err() {
            self.write_zeros(start..end)?;
        }
        Ok(())
    }

    /// On a block device this succeeds only if the device promises that `range` then reads as zeros.
    pub(crate) fn discard(&self, range: Range<u64>) -> io::Result<()> {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.file, hole, range.start as i64, (range.end - range.start) as i64)?)
    }

    /// Has the disk store all that was written, and makes the next reads come from the disk.
    pub(crate) fn flush_cache(&self) -> io::Result<()> {
        self.file.sync_all()?;
        Ok(posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
    }

    /// Writes the first MiB once all else is on the disk, and its first sector last.
    pub(super) fn commit(&mut self) -> io::Result<()> {
        let (first, rest) = self.head.split_at(self.head.len().min(self.sector_size as usize));
        for (part, offset) in [(rest, self.sector_size), (first, 0)] {
            self.file.sync_all()?;
            self.file.write_all_at(part, offset)?;
        }
        self.file.sync_all()
    }

    pub(crate) fn write_zeros(&self, range: Range<u64>) -> io::Result<()> {
        range.clone().step_by(BLOCK).try_for_each(|offset| {
            let zeros = ZEROS.get(..(range.end - offset) as usize).unwrap_or(&ZEROS);
            self.file.write_all_at(zeros, offset)
        })
    }
}

/// The disk as it will be, for libraries that edit partition tables.
impl Read for Target {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match self.head.get(self.position as usize..) {
            Some(mut held @ [_, ..]) => held.read(buffer)?,
            _ => self.file.read_at(buffer, self.position)?,
        };
        self.position += length as u64;
        Ok(length)
    }
}

impl Write for Target {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_at(self.position, data)?;
        self.position += data.len() as u64;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Target {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => self.size.saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}
