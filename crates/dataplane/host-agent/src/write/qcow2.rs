//! Reads qcow2 from a stream that only goes forward.
//!
//! The header points at the L1 table, that at L2 tables, and those at the data. Each extent is read
//! as the stream reaches it. qemu-img puts tables before what they point at, so one pass is enough.
//! An extent that is learnt of too late waits for another pass, and no image needs more than three.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{self, Read},
};

use flate2::bufread::DeflateDecoder;

use super::{Target, decompress::Zstd, read_more, target::MIB};
use crate::Error;

pub(super) const MAGIC: &[u8] = b"QFI\xfb";
pub(super) const HEADER: u64 = 112;

const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const ALL_ZEROS: u64 = 1;
/// This many take 16 MiB, and describe at least 32 GiB in clusters of the usual size.
const MAX_EXTENTS: usize = 1 << 19;

pub(super) struct Qcow2 {
    cluster_bits: u32,
    size: u64,
    is_zstd: bool,
    wanted: BinaryHeap<Reverse<Extent>>,
    missed: Vec<Reverse<Extent>>,
}

/// Bytes of the file, and where on the disk the part that they describe begins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    offset: u64,
    length: u64,
    on_disk: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    L1,
    L2,
    Data,
    Compressed,
}

impl Qcow2 {
    pub(super) fn new(header: &[u8], disk_size: u64) -> Result<Self, Error> {
        let field = |at: usize, length: usize| {
            let bytes = header.get(at..at + length).ok_or_else(cut_short)?;
            Ok::<_, Error>(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        };
        let version = field(4, 4)?;
        let cluster_bits = field(20, 4)?;
        let size = field(24, 8)?;
        let features = if version == 3 { field(72, 8)? } else { 0 };
        let compression = if features & 8 == 0 { 0 } else { field(104, 1)? };
        for (holds, what) in [
            (!(2..=3).contains(&version), "is of an unknown qcow version"),
            (field(8, 8)? != 0, "has a backing file"),
            (field(32, 4)? != 0, "is encrypted"),
            (features & 2 != 0, "is marked as corrupt"),
            (features & 4 != 0, "has an external data file"),
            (features & 16 != 0, "has extended L2 entries"),
            (features >> 5 != 0 || compression > 1, "uses an unknown qcow2 feature"),
        ] {
            if holds {
                return Err(Error::unusable(format!("{what}: copy it with `qemu-img convert`")));
            }
        }
        if !(9..=21).contains(&cluster_bits) {
            return Err(Error::damaged("its cluster size is impossible"));
        }
        if size > disk_size {
            return Err(Error::TooLarge { needed: size, size: disk_size });
        }

        let mut image = Self {
            cluster_bits: cluster_bits as u32,
            size,
            is_zstd: compression == 1,
            wanted: BinaryHeap::new(),
            missed: Vec::new(),
        };
        let tables = size.div_ceil(image.table_span());
        if tables > field(36, 4)? {
            return Err(Error::damaged("its L1 table is too short"));
        }
        if tables > MAX_EXTENTS as u64 {
            return Err(too_scattered());
        }
        let offset = image.aligned(field(40, 8)?)?;
        image.want(Extent { offset, length: tables * 8, on_disk: 0, kind: Kind::L1 })?;
        Ok(image)
    }

    /// Reads the file from its start. Gives the image back if that must be done again.
    pub(super) fn pass(
        mut self,
        file: &mut impl Read,
        target: &mut Target,
    ) -> Result<Option<Self>, Error> {
        // Compressed clusters fill up a cluster that may lie just before their table.
        let mut window = Window { file, start: 0, bytes: Vec::new(), kept: 2 * self.cluster() };
        while let Some(Reverse(extent)) = self.wanted.pop() {
            let Some(bytes) = window.get(extent.offset, extent.length)? else {
                self.missed.push(Reverse(extent));
                continue;
            };
            match extent.kind {
                // Its length is only an upper bound.
                Kind::Compressed => self.inflate(bytes, extent.on_disk, target)?,
                _ if (bytes.len() as u64) < extent.length => return Err(cut_short()),
                Kind::L1 => self.read_l1(bytes, target)?,
                Kind::L2 => self.read_l2(bytes, extent.on_disk, target)?,
                Kind::Data => target.write_at(extent.on_disk, bytes)?,
            }
        }
        target.flush_zeros()?;
        self.wanted = std::mem::take(&mut self.missed).into();
        Ok((!self.wanted.is_empty()).then_some(self))
    }

    fn read_l1(&mut self, table: &[u8], target: &mut Target) -> Result<(), Error> {
        for (entry, on_disk, span) in self.entries(table, 0, self.table_span()) {
            let length = span.div_ceil(self.cluster()) * 8;
            match self.aligned(entry & OFFSET)? {
                0 => target.zero(on_disk..on_disk + span)?,
                offset => self.want(Extent { offset, length, on_disk, kind: Kind::L2 })?,
            }
        }
        Ok(())
    }

    fn read_l2(&mut self, table: &[u8], start: u64, target: &mut Target) -> Result<(), Error> {
        let mut run: Option<Extent> = None;
        for (entry, on_disk, length) in self.entries(table, start, self.cluster()) {
            if entry & COMPRESSED != 0 {
                self.want(self.compressed(entry, on_disk))?;
                continue;
            }
            match (self.aligned(entry & OFFSET)?, &mut run) {
                (offset, _) if offset == 0 || entry & ALL_ZEROS != 0 => {
                    target.zero(on_disk..on_disk + length)?;
                }
                (offset, Some(run))
                    if run.length < MIB
                        && (run.offset + run.length, run.on_disk + run.length)
                            == (offset, on_disk) =>
                {
                    run.length += length;
                }
                (offset, run) => {
                    let ended = run.replace(Extent { offset, length, on_disk, kind: Kind::Data });
                    ended.map_or(Ok(()), |ended| self.want(ended))?;
                }
            }
        }
        run.map_or(Ok(()), |run| self.want(run))
    }

    /// Each entry of a table, with the start and the length of its part of the disk.
    fn entries<'a>(
        &self,
        table: &'a [u8],
        start: u64,
        span: u64,
    ) -> impl Iterator<Item = (u64, u64, u64)> + use<'a> {
        let size = self.size;
        let entries = table.as_chunks().0.iter().zip((start..size).step_by(span as usize));
        entries.map(move |(entry, at)| (u64::from_be_bytes(*entry), at, span.min(size - at)))
    }

    fn compressed(&self, entry: u64, on_disk: u64) -> Extent {
        let offset_bits = 70 - self.cluster_bits;
        let offset = entry & ((1 << offset_bits) - 1);
        let sectors = ((entry & (COMPRESSED - 1)) >> offset_bits) + 1;
        Extent { offset, length: sectors * 512 - offset % 512, on_disk, kind: Kind::Compressed }
    }

    fn inflate(&self, bytes: &[u8], on_disk: u64, target: &mut Target) -> Result<(), Error> {
        let mut cluster = vec![0; self.cluster().min(self.size - on_disk) as usize];
        let decoded = if self.is_zstd {
            Zstd::new(bytes).read_exact(&mut cluster)
        } else {
            DeflateDecoder::new(bytes).read_exact(&mut cluster)
        };
        decoded.map_err(|cause| {
            Error::damaged(format!("a compressed cluster is unreadable: {cause}"))
        })?;
        Ok(target.write_at(on_disk, &cluster)?)
    }

    fn want(&mut self, extent: Extent) -> Result<(), Error> {
        if self.wanted.len() + self.missed.len() >= MAX_EXTENTS {
            return Err(too_scattered());
        }
        self.wanted.push(Reverse(extent));
        Ok(())
    }

    fn aligned(&self, offset: u64) -> Result<u64, Error> {
        let is_sound = offset.is_multiple_of(self.cluster()) && offset <= OFFSET;
        is_sound.then_some(offset).ok_or_else(|| Error::damaged("it points inside a cluster"))
    }

    fn cluster(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// How much of the disk one L2 table describes.
    fn table_span(&self) -> u64 {
        self.cluster() * (self.cluster() / 8)
    }
}

/// The part of the file that is in memory.
struct Window<R> {
    file: R,
    start: u64,
    bytes: Vec<u8>,
    /// How far it reaches back from the last offset asked for.
    kept: u64,
}

impl<R: Read> Window<R> {
    /// `None` if `offset` has gone by, and fewer bytes than `length` if the file ends.
    fn get(&mut self, offset: u64, length: u64) -> Result<Option<&[u8]>, Error> {
        let Some(ahead) = offset.checked_sub(self.start) else { return Ok(None) };
        if ahead > 2 * self.kept {
            let passed = ahead - self.kept;
            let dropped = self.bytes.drain(..self.bytes.len().min(passed as usize)).len() as u64;
            io::copy(&mut (&mut self.file).take(passed - dropped), &mut io::sink())
                .map_err(Error::damaged)?;
            self.start += passed;
        }
        let from = offset - self.start;
        let missing = (from + length).saturating_sub(self.bytes.len() as u64);
        read_more(&mut self.file, missing, &mut self.bytes)?;
        let to = self.bytes.len().min((from + length) as usize);
        Ok(Some(self.bytes.get(from as usize..to).unwrap_or_default()))
    }
}

fn cut_short() -> Error {
    Error::damaged("it ends too soon")
}

fn too_scattered() -> Error {
    Error::unusable("is too scattered to stream: copy it with `qemu-img convert -O qcow2`")
}
