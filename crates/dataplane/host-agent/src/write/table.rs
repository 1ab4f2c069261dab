//! Fits the image's partition table to the disk, and adds the config drive at its end.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use gptman::{GPTHeader, GPTPartitionEntry};

use super::{Target, config_drive, target::MIB};
use crate::Error;

const MBR_ENTRIES: u64 = 446;
const MBR_PROTECTIVE: u8 = 0xee;
const MBR_EFI_SYSTEM: u8 = 0xef;
const MBR_FAT16: u8 = 0x0e;
// In the byte order of the disk.
const GPT_EFI_SYSTEM: [u8; 16] = 0x2873_2ac1_1ff8_d211_ba4b_00a0_c93e_c93b_u128.to_be_bytes();
const GPT_BASIC_DATA: [u8; 16] = 0xa2a0_d0eb_e5b9_3344_87c0_68b6_b726_99c7_u128.to_be_bytes();
const GPT_ENTRY: u32 = 128;

pub(super) struct Layout {
    /// Where the config drive starts, in bytes.
    pub config_drive: u64,
    pub boot: BootPartition,
}

/// The EFI system partition, as firmware names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootPartition {
    /// Its position in the partition table, from 1.
    pub number: u32,
    /// Its starting LBA.
    pub first_sector: u64,
    /// Its length, in the disk's logical sectors.
    pub sectors: u64,
    /// What tells it from the partitions of other disks.
    pub signature: Signature,
}

/// The partition signature in a UEFI hard drive device path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// The disk's MBR signature.
    Mbr(u32),
    /// The partition's unique GUID, in the byte order of the disk.
    Gpt([u8; 16]),
}

#[derive(Clone, Copy)]
struct MbrEntry {
    kind: u8,
    first_sector: u32,
    sectors: u32,
}

pub(super) fn extend(target: &mut Target) -> Result<Layout, Error> {
    if read(target, 510)? != [0x55, 0xaa] {
        return Err(Error::unusable("has no partition table: give an image of a whole disk"));
    }
    let entries =
        (0..4).map(|slot| MbrEntry::read(target, slot)).collect::<io::Result<Vec<_>>>()?;
    let used: Vec<_> = (0..).zip(&entries).filter(|(_, entry)| entry.kind != 0).collect();
    if used.iter().all(|(_, entry)| entry.kind != MBR_PROTECTIVE) {
        return extend_mbr(target, &entries);
    }
    // A hybrid MBR has other entries too, and stays as it is.
    if let [(slot, protective)] = used[..] {
        let sectors = u32::try_from(target.size() / target.sector_size() - 1).unwrap_or(u32::MAX);
        MbrEntry { sectors, ..*protective }.write(target, slot)?;
    }
    extend_gpt(target)
}

fn extend_gpt(target: &mut Target) -> Result<Layout, Error> {
    let sector = target.sector_size();
    let (mut header, mut entries) = read_gpt(target)?;
    let used = || (1..).zip(&entries).filter(|(_, entry)| entry.is_used());
    let (number, system) = used()
        .find(|(_, entry)| entry.partition_type_guid == GPT_EFI_SYSTEM)
        .ok_or_else(not_for_uefi)?;
    let boot = BootPartition {
        number,
        first_sector: system.starting_lba,
        sectors: system.ending_lba.saturating_sub(system.starting_lba).saturating_add(1),
        signature: Signature::Gpt(system.unique_partition_guid),
    };
    let taken = used().map(|(_, entry)| entry.ending_lba.saturating_add(1)).max().unwrap_or(0);

    let last = target.size() / sector - 1;
    let array = u64::from(header.number_of_partition_entries * GPT_ENTRY).div_ceil(sector);
    let start = place(target, taken, last.saturating_sub(array))?;
    let mut guid = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut guid)?;
    *entries.iter_mut().find(|entry| entry.is_unused()).ok_or_else(no_slot)? = GPTPartitionEntry {
        partition_type_guid: GPT_BASIC_DATA,
        unique_partition_guid: guid,
        starting_lba: start / sector,
        ending_lba: (start + config_drive::SIZE) / sector - 1,
        attribute_bits: 0,
        partition_name: config_drive::LABEL.into(),
    };

    if (taken..last).contains(&header.backup_lba) {
        target.write_at(header.backup_lba * sector, &vec![0; sector as usize])?;
    }
    header.backup_lba = last;
    header.last_usable_lba = last - array - 1;
    let backup = GPTHeader {
        primary_lba: last,
        backup_lba: 1,
        partition_entry_lba: last - array,
        ..header.clone()
    };
    for mut header in [header, backup] {
        header.write_into(target, sector, &entries).map_err(io::Error::other)?;
    }
    Ok(Layout { config_drive: start, boot })
}

fn read_gpt(target: &mut Target) -> Result<(GPTHeader, Vec<GPTPartitionEntry>), Error> {
    let sector = target.sector_size();
    for other in [512, 4096] {
        if read(target, other)? == *b"EFI PART" && read(target, sector)? != *b"EFI PART" {
            return Err(Error::unusable(format!(
                "is for sectors of {other} bytes, and the disk's have {sector}: use another image"
            )));
        }
    }
    let unreadable = |cause| Error::damaged(format!("its GPT is unreadable: {cause}"));
    target.seek(SeekFrom::Start(sector))?;
    let header = GPTHeader::read_from(target).map_err(unreadable)?;
    // gptman does not check these.
    if header.primary_lba != 1
        || header.size_of_partition_entry != GPT_ENTRY
        || header.number_of_partition_entries > 4096
        || header.partition_entry_lba > target.size() / sector
    {
        return Err(Error::damaged("its GPT header is impossible"));
    }
    let entries = header.read_partitions(target, sector).map_err(unreadable)?;
    Ok((header, entries))
}

fn extend_mbr(target: &mut Target, entries: &[MbrEntry]) -> Result<Layout, Error> {
    let sector = target.sector_size();
    let find = |kind| (0..).zip(entries).find(|(_, entry)| entry.kind == kind);
    let (slot, system) = find(MBR_EFI_SYSTEM).ok_or_else(not_for_uefi)?;
    let boot = BootPartition {
        number: slot + 1,
        first_sector: system.first_sector.into(),
        sectors: system.sectors.into(),
        signature: Signature::Mbr(u32::from_le_bytes(read(target, 440)?)),
    };
    let used = entries.iter().filter(|entry| entry.kind != 0);
    let taken = used.map(|entry| u64::from(entry.first_sector) + u64::from(entry.sectors)).max();
    let start = place(target, taken.unwrap_or(0), (target.size() / sector).min(u32::MAX.into()))?;
    let first_sector = (start / sector) as u32;
    let sectors = (config_drive::SIZE / sector) as u32;
    MbrEntry { kind: MBR_FAT16, first_sector, sectors }
        .write(target, find(0).ok_or_else(no_slot)?.0)?;
    Ok(Layout { config_drive: start, boot })
}

/// The last place for the config drive between the sectors `taken` and `end`, in bytes.
fn place(target: &Target, taken: u64, end: u64) -> Result<u64, Error> {
    let taken = taken.saturating_mul(target.sector_size()).max(MIB);
    let start = (end * target.sector_size() / MIB * MIB).saturating_sub(config_drive::SIZE);
    let needed = taken.saturating_add(config_drive::SIZE + 2 * MIB);
    (start >= taken).then_some(start).ok_or(Error::TooLarge { needed, size: target.size() })
}

impl MbrEntry {
    fn read(target: &mut Target, slot: u32) -> io::Result<Self> {
        let at = MBR_ENTRIES + 16 * u64::from(slot);
        Ok(Self {
            kind: u8::from_le_bytes(read(target, at + 4)?),
            first_sector: u32::from_le_bytes(read(target, at + 8)?),
            sectors: u32::from_le_bytes(read(target, at + 12)?),
        })
    }

    /// Leaves the cylinders, heads and sectors, which nothing reads any more.
    fn write(self, target: &mut Target, slot: u32) -> io::Result<()> {
        let at = MBR_ENTRIES + 16 * u64::from(slot);
        target.write_at(at + 4, &[self.kind])?;
        target.write_at(at + 8, &self.first_sector.to_le_bytes())?;
        target.write_at(at + 12, &self.sectors.to_le_bytes())
    }
}

fn read<const N: usize>(target: &mut Target, offset: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    target.seek(SeekFrom::Start(offset))?;
    target.read_exact(&mut bytes).map(|()| bytes)
}

fn not_for_uefi() -> Error {
    Error::unusable("has no EFI system partition, so it would not boot: use one made for UEFI")
}

fn no_slot() -> Error {
    Error::unusable("has no free entry in its partition table for the config drive")
}
