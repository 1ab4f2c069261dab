//! Recognises formats that several servers use at once.

use std::{io, os::unix::fs::FileExt};

use crate::Target;

const KIB: usize = 1 << 10;
/// How much of the start of a disk or partition is read, which covers the farthest signature.
const SCANNED_BYTES: u64 = (2 << 20) + 4096;

const VMFS: &str = "a VMFS volume";
const OCFS2: &str = "an OCFS2 volume";

/// Where a signature is in a disk or partition, and what it shows.
const SIGNATURES: [(usize, &[u8], &str); 8] = [
    (64 * KIB, b"\x01\x16\x19\x70", "a GFS2 volume"),
    (1024 * KIB, b"\x0d\xd0\x01\xc0", VMFS),
    (2048 * KIB, b"\x5e\xf1\xab\x2f", VMFS),
    (KIB, b"OCFSV2", OCFS2),
    (2 * KIB, b"OCFSV2", OCFS2),
    (4 * KIB, b"OCFSV2", OCFS2),
    (8 * KIB, b"OCFSV2", OCFS2),
    (32, b"ORCLDISK", "an Oracle ASM disk"),
];

/// In the byte order of the disk.
const GPT_TYPES: [(u128, &str); 2] = [
    (0x90fc_af37_7def_964e_91c3_2d7a_e055_b174, "a GPFS volume"),
    (0x2ae0_31aa_0f40_db11_9590_000c_2911_d1b8, VMFS),
];
const MBR_VMFS: u8 = 0xfb;

/// In LVM's metadata. GFS2 is mostly on such a volume group, out of sight of its own signature.
const SHARED_GROUP: [&str; 3] =
    [r#"lock_type = "dlm""#, r#"lock_type = "sanlock""#, r#""CLUSTERED""#];

/// What the disk or one of its partitions is, if that is made to be shared.
pub(super) fn cluster_format(target: &Target) -> io::Result<Option<&'static str>> {
    let whole = 0..target.size();
    for range in [&whole].into_iter().chain(target.partitions()) {
        let length = range.end.min(whole.end).saturating_sub(range.start).min(SCANNED_BYTES);
        let mut start = vec![0; length as usize];
        target.file().read_exact_at(&mut start, range.start)?;
        let by_type = || partition_type(&start, target.sector_size() as usize);
        if let Some(format) = signature(&start).or_else(|| by_type().filter(|_| *range == whole)) {
            return Ok(Some(format));
        }
    }
    Ok(None)
}

fn signature(start: &[u8]) -> Option<&'static str> {
    let is_physical_volume = (0..4).any(|sector| has(start, sector * 512, b"LABELONE"));
    let is_in_shared_group = is_physical_volume && {
        let metadata = String::from_utf8_lossy(start.get(..1024 * KIB).unwrap_or(start));
        SHARED_GROUP.iter().any(|sign| metadata.contains(sign))
    };
    let found = SIGNATURES.iter().find(|(offset, magic, _)| has(start, *offset, magic));
    found
        .map(|(.., format)| *format)
        .or(is_in_shared_group.then_some("in a shared LVM volume group"))
}

/// Looks where tables have their entries, and trusts nothing in their headers.
fn partition_type(start: &[u8], sector: usize) -> Option<&'static str> {
    let any_entry = |first: usize, size: usize, count: usize, kind: &[u8]| {
        (0..count).any(|index| has(start, first + index * size, kind))
    };
    if has(start, sector, b"EFI PART") {
        let is_listed = |kind: &u128| any_entry(2 * sector, 128, 128, &kind.to_be_bytes());
        return GPT_TYPES.iter().find(|(kind, _)| is_listed(kind)).map(|(_, format)| *format);
    }
    (has(start, 510, &[0x55, 0xaa]) && any_entry(450, 16, 4, &[MBR_VMFS])).then_some(VMFS)
}

fn has(start: &[u8], offset: usize, magic: &[u8]) -> bool {
    start.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}
