//! Tells the firmware to boot the disk that was written, before any other.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::{busybox, mount_new};
use crate::write::{BootPartition, Signature};

const VARIABLES: &str = "/sys/firmware/efi/efivars";
const GLOBAL: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and readable both before and after boot.
const ATTRIBUTES: [u8; 4] = 7_u32.to_le_bytes();
const TITLE: &str = "Hangar";
const LOADER: &str = r"\EFI\BOOT\BOOTX64.EFI";

pub(super) fn boot_first(partition: &BootPartition) -> Result<()> {
    let path = |name: &str| Path::new(VARIABLES).join(format!("{name}-{GLOBAL}"));
    let read = |name: &str| fs::read(path(name)).ok()?.get(ATTRIBUTES.len()..).map(<[u8]>::to_vec);
    let write = |name: &str, value: &[u8]| fs::write(path(name), [&ATTRIBUTES, value].concat());
    if !path("BootCurrent").exists() {
        busybox("modprobe efivarfs")?;
        mount_new("efivarfs", VARIABLES)?;
    }
    let name = |number: u16| format!("Boot{number:04X}");
    let order = read("BootOrder").unwrap_or_default();
    let order = order.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    let is_ours = |option: Vec<u8>| option.get(6..).is_some_and(|o| o.starts_with(&utf16(TITLE)));
    let own = (order.clone().find(|number| read(&name(*number)).is_some_and(is_ours)))
        .or_else(|| (0..=u16::MAX).find(|number| !path(&name(*number)).exists()))
        .context("no number is free")?;
    write(&name(own), &load_option(partition))?;
    let order = [own].into_iter().chain(order.filter(|number| *number != own));
    Ok(write("BootOrder", &order.flat_map(u16::to_le_bytes).collect::<Vec<_>>())?)
}

/// An active `EFI_LOAD_OPTION`, whose device path starts at the partition.
fn load_option(partition: &BootPartition) -> Vec<u8> {
    let (signature, scheme) = match partition.signature {
        Signature::Mbr(disk) => (u128::from(disk).to_le_bytes(), [1, 1]),
        Signature::Gpt(guid) => (guid, [2, 2]),
    };
    let drive: [&[u8]; 5] = [
        &partition.number.to_le_bytes(),
        &partition.first_sector.to_le_bytes(),
        &partition.sectors.to_le_bytes(),
        &signature,
        &scheme,
    ];
    let node =
        |kind: [u8; 2], data: &[u8]| [&kind, &(data.len() as u16 + 4).to_le_bytes(), data].concat();
    let path =
        [node([4, 1], &drive.concat()), node([4, 4], &utf16(LOADER)), node([0x7f, 0xff], &[])];
    let path = path.concat();
    [&1_u32.to_le_bytes()[..], &(path.len() as u16).to_le_bytes(), &utf16(TITLE), &path].concat()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}
