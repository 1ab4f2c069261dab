//! The file system in which cloud-init and Ignition look for their data.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use hangar_host_protocol::ConfigDrive;

pub(super) const SIZE: u64 = 32 << 20;
pub(super) const LABEL: &str = "config-2";

/// The partition's bytes. Those that stay zero take no memory.
pub(super) fn format(drive: &ConfigDrive, sector_size: u64) -> io::Result<Vec<u8>> {
    let mut volume = Cursor::new(vec![0; SIZE as usize]);
    let options = FormatVolumeOptions::new()
        .bytes_per_sector(sector_size as u16)
        .bytes_per_cluster(4096.max(sector_size as u32))
        .volume_label(*b"config-2   ");
    fatfs::format_volume(&mut volume, options)?;
    volume.set_position(0);

    let files = FileSystem::new(&mut volume, FsOptions::new())?;
    for (name, content) in [
        ("meta_data.json", Some(drive.meta_data.as_bytes())),
        ("network_data.json", drive.network_data.as_deref().map(str::as_bytes)),
        ("user_data", drive.user_data.as_deref()),
    ] {
        let latest = files.root_dir().create_dir("openstack")?.create_dir("latest")?;
        content.map_or(Ok(()), |content| latest.create_file(name)?.write_all(content))?;
    }
    files.unmount()?;
    Ok(volume.into_inner())
}
