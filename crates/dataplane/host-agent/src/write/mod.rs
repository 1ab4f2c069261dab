//! From an image's URL to a disk that boots.
//!
//! ```text
//! download ─▶ checksum      (one thread)
//!     └─▶ decompress ─▶ raw or qcow2 ─▶ target, less its first MiB      (another)
//! then, if the checksum is right: partition table, config drive, and last the first MiB
//! ```

mod checksum;
mod config_drive;
mod decompress;
mod download;
mod qcow2;
mod table;
mod target;
#[cfg(test)]
pub(crate) mod tests;

use std::io::Read;

use hangar_crds::bare_metal_host::{Image, ImageFormat};
use hangar_host_protocol::ConfigDrive;
use url::Url;

use self::{checksum::Checksum, decompress::peek, qcow2::Qcow2};
pub use self::{
    checksum::ChecksumError,
    download::{Downloader, Progress},
    table::{BootPartition, Signature},
    target::Target,
};
use crate::Error;

/// Writes `image` and the config drive. Until it has succeeded, the disk does not boot.
pub fn install(
    downloader: &Downloader,
    image: &Image,
    drive: &ConfigDrive,
    target: &mut Target,
    progress: &Progress,
) -> Result<BootPartition, Error> {
    match write_image(downloader, image, target, progress) {
        Err(Error::Changed) => write_image(downloader, image, target, progress),
        outcome => outcome,
    }?;
    let layout = table::extend(target)?;
    let files = config_drive::format(drive, target.sector_size())?;
    target.copy(layout.config_drive, &mut files.as_slice())?;
    progress.check()?;
    target.commit()?;
    Ok(layout.boot)
}

fn write_image(
    downloader: &Downloader,
    image: &Image,
    target: &mut Target,
    progress: &Progress,
) -> Result<(), Error> {
    if !matches!(image.format, None | Some(ImageFormat::Raw | ImageFormat::Qcow2)) {
        return Err(Error::unusable("is neither raw nor qcow2: convert it with qemu-img"));
    }
    let url = http_url(&image.url).ok_or_else(|| Error::unusable("needs an http or https URL"))?;
    let checksum = Checksum::of(image, &url, |list| downloader.bytes(list, progress))?;
    target.wipe()?;

    let mut unfinished: Option<Qcow2> = None;
    loop {
        unfinished = downloader.stream(&url, &checksum, progress, |download| {
            let (start, mut content) = peek(decompress::open(download)?, qcow2::HEADER)?;
            let qcow2 = match unfinished.take() {
                None => identify(&start, image.format, target)?,
                known => known,
            };
            match qcow2 {
                Some(qcow2) => qcow2.pass(&mut content, target),
                None => target.copy(0, &mut content).map(|()| None),
            }
        })?;
        if unfinished.is_none() {
            return Ok(());
        }
    }
}

/// The qcow2 image that begins with `start`, or none if it is raw.
fn identify(
    start: &[u8],
    declared: Option<ImageFormat>,
    target: &Target,
) -> Result<Option<Qcow2>, Error> {
    match (start.starts_with(qcow2::MAGIC), declared) {
        (true, Some(ImageFormat::Raw)) => {
            Err(Error::unusable("is qcow2, not raw: correct image.format"))
        }
        (false, Some(ImageFormat::Qcow2)) => {
            Err(Error::unusable("is not qcow2: correct image.format or image.url"))
        }
        (true, _) => Qcow2::new(start, target.size()).map(Some),
        (false, _) => Ok(None),
    }
}

fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// Appends the next `length` bytes of the image to `buffer`, or as many as are left.
fn read_more(source: &mut impl Read, length: u64, buffer: &mut Vec<u8>) -> Result<usize, Error> {
    buffer.reserve(length as usize);
    source.take(length).read_to_end(buffer).map_err(Error::damaged)
}
